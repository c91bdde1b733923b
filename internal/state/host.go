package state

import "path/filepath"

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
}

// HostRecord is what the host gate adds to a volume's Record.
type HostRecord struct {
	Header
	// Config lets status, pause and release work without the config file.
	Config   HostConfig `json:"config"`
	Paused   bool       `json:"paused,omitempty"`
	Released bool       `json:"released,omitempty"`
	// Moving is the command whose move of the data is unfinished.
	Moving string `json:"moving,omitempty"`
	// MovingTo is the filesystem and directory that adopt is moving the data to.
	MovingTo string `json:"movingTo,omitempty"`
	// Original is where adopt leaves the data that it copies.
	Original string `json:"original,omitempty"`
	// Failure is the last pass's error, if it was none of the gate's refusals.
	Failure string `json:"failure,omitempty"`
}

// HostRecords is the host gate's store.
type HostRecords = Store[HostRecord, *HostRecord]

// HostRecordsIn opens the store in a HostDir.
func HostRecordsIn(hostDir string) HostRecords {
	return HostRecords{Dir: filepath.Join(hostDir, "configs")}
}
