package state

import (
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"
)

const hostDirName = "host"

// HostDir is the host gate's part of a state directory. Having its own keeps a
// host volume's name apart from the CSI ids.
func HostDir(stateDir string) string { return filepath.Join(stateDir, hostDirName) }

// HostConfig is one entry of the host gate's config.
type HostConfig struct {
	Name         string   `json:"name"`
	ID           string   `json:"id,omitempty"`
	Device       string   `json:"device"`
	DataDir      string   `json:"dataDir"`
	Manifest     string   `json:"manifest,omitempty"`
	MountOptions []string `json:"mountOptions,omitempty"`
	// Params are as mounter.ParseParams takes them.
	Params map[string]string `json:"params,omitempty"`
	Backup BackupConfig      `json:"backup,omitzero"`
	Client ClientConfig      `json:"client,omitzero"`
}

// BackupConfig is a volume's schedule of backups. It is zero if there is none.
type BackupConfig struct {
	Dir string `json:"dir"`
	// Every is a duration as the config spells it.
	Every  string       `json:"every,omitempty"`
	Keep   int          `json:"keep,omitempty"`
	Remote RemoteConfig `json:"remote,omitzero"`
}

// RemoteConfig is the store off the node that also gets its history. It names files and public keys, and holds no secret.
type RemoteConfig struct {
	URL             string        `json:"url"`
	Endpoint        string        `json:"endpoint,omitempty"`
	Region          string        `json:"region,omitempty"`
	CredentialsFile string        `json:"credentialsFile,omitempty"`
	Recipients      []string      `json:"recipients,omitempty"`
	Unencrypted     bool          `json:"unencrypted,omitempty"`
	KeepFor         time.Duration `json:"keepFor"`
}

// ClientConfig is how mountgate speaks to etcd's client port. It names files, and holds no secret.
type ClientConfig struct {
	User         string `json:"user,omitempty"`
	PasswordFile string `json:"passwordFile,omitempty"`
	Cert         string `json:"cert,omitempty"`
	Key          string `json:"key,omitempty"`
	CACert       string `json:"cacert,omitempty"`
}

// HostRecord is what the host gate adds to a volume's Record.
type HostRecord struct {
	Header
	// Config lets status, pause and release work without the config file.
	Config   HostConfig `json:"config"`
	Paused   bool       `json:"paused,omitempty"`
	Released bool       `json:"released,omitempty"`
	// Retired goes with Released: the member has left its cluster too.
	Retired bool `json:"retired,omitempty"`
	// MovedAt is when a move last changed Config's device, and OldDisks are those that have been left with data on them.
	MovedAt  Instant  `json:"movedAt,omitzero"`
	OldDisks []DiskAt `json:"oldDisks,omitempty"`
	// Moving is the command whose move of the data is unfinished.
	Moving string `json:"moving,omitempty"`
	// MovingTo is the filesystem and directory that adopt is moving the data to.
	MovingTo string `json:"movingTo,omitempty"`
	// Original is where adopt leaves the data that it copies.
	Original string `json:"original,omitempty"`
	// Failure is the last pass's error, if it was none of the gate's refusals.
	Failure string `json:"failure,omitempty"`
}

// DiskAt is a filesystem, and the path at which it was.
type DiskAt struct {
	Device string    `json:"device"`
	FSUUID uuid.UUID `json:"fsUUID,omitzero"`
}

// NoteOldDisk keeps the last few.
func (r *HostRecord) NoteOldDisk(old DiskAt) {
	const few = 8
	if old.FSUUID != uuid.Nil && !slices.Contains(r.OldDisks, old) {
		r.OldDisks = append(r.OldDisks[max(len(r.OldDisks)+1-few, 0):], old)
	}
}

// migrate takes the schedule out of the params, where the first records that had one kept it.
func (r *HostRecord) migrate() {
	c := &r.Config
	if dir := c.Params["backup.dir"]; dir != "" {
		keep, _ := strconv.Atoi(c.Params["backup.keep"]) // none is the default
		c.Backup = BackupConfig{Dir: dir, Every: c.Params["backup.every"], Keep: keep}
		maps.DeleteFunc(c.Params, func(key, _ string) bool { return strings.HasPrefix(key, "backup.") })
	}
}

// HostRecords is the host gate's store.
type HostRecords = Store[HostRecord, *HostRecord]

// HostRecordsIn opens the store in a HostDir.
func HostRecordsIn(hostDir string) HostRecords {
	return HostRecords{Dir: filepath.Join(hostDir, "configs")}
}
