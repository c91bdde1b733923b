package mounter

import (
	"maps"
	"math"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/linux/filesystem"
)

// Params are the settings that StorageClasses, PV attributes and the host
// config share. The zero value is the default.
type Params struct {
	// FSType is "ext4" or "xfs". If empty, either is mounted and ext4 is made.
	FSType string
	Format FormatPolicy
	// FSUUID declares the filesystem that the disk must hold.
	FSUUID uuid.UUID
	// Subdir is the directory that targets show; "." is the root.
	Subdir string
	Owner  *Owner
}

// FormatPolicy says which disks may be formatted. Under none of them is a
// volume formatted on which this node has seen data.
type FormatPolicy string

// The format policies.
const (
	FormatBlank        FormatPolicy = "blank"        // all that is read is zero; the default
	FormatUnrecognized FormatPolicy = "unrecognized" // no signature and no spare header
	FormatNever        FormatPolicy = "never"
)

// Owner is the user and group that get the published directory.
type Owner struct{ UID, GID uint32 }

const maxParamLength = 255

// ParseParams reads parameters as people type them: keys and keywords in any
// letter case. It returns the entries that are not the gate's in rest.
func ParseParams(text map[string]string) (p Params, rest map[string]string, err error) {
	rest = map[string]string{}
	seen := map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(text)) {
		name, value := strings.ToLower(key), strings.TrimSpace(text[key])
		if !slices.Contains([]string{"fstype", "format", "fsuuid", "subdir", "owner"}, name) {
			rest[key] = text[key]
			continue
		}
		if other, twice := seen[name]; twice {
			return p, nil, invalidf("parameters: %s and %s are the same parameter; keep one", other, key)
		}
		seen[name] = key
		if len(value) > maxParamLength {
			return p, nil, invalidf("parameter %s: longer than the limit of %d bytes", key, maxParamLength)
		}
		if err := p.set(name, value); err != nil {
			return p, nil, err
		}
	}
	return p, rest, p.validate()
}

func (p *Params) set(name, value string) (err error) {
	if value == "" {
		return nil
	}
	switch name {
	case "fstype":
		p.FSType = strings.ToLower(value)
	case "format":
		p.Format = FormatPolicy(strings.ToLower(value))
	case "subdir":
		p.Subdir = filepath.Clean(value)
	case "fsuuid":
		if p.FSUUID, err = uuid.Parse(value); err != nil || p.FSUUID == uuid.Nil {
			return invalidf("fsUUID %q: give the UUID that blkid prints for the disk", value)
		}
	case "owner":
		user, group, _ := strings.Cut(value, ":")
		uid, uidErr := strconv.ParseUint(user, 10, 32)
		gid, gidErr := strconv.ParseUint(group, 10, 32)
		if uidErr != nil || gidErr != nil || uid == math.MaxUint32 || gid == math.MaxUint32 {
			return invalidf("owner %q: give numbers as uid:gid, such as 1000:1000", value)
		}
		p.Owner = &Owner{UID: uint32(uid), GID: uint32(gid)}
	}
	return nil
}

func (p Params) validate() error {
	switch {
	case !slices.Contains([]string{"", filesystem.Ext4, filesystem.XFS}, p.FSType):
		return invalidf("fsType %q: use ext4 or xfs", p.FSType)
	case !slices.Contains([]FormatPolicy{"", FormatBlank, FormatUnrecognized, FormatNever}, p.Format):
		return invalidf("format %q: use blank, unrecognized or never", p.Format)
	case p.Subdir != "" && (!filepath.IsLocal(p.Subdir) || strings.ContainsRune(p.Subdir, 0)):
		return invalidf(`subdir %q: give a relative path inside the volume, or "." for its root`, p.Subdir)
	}
	return nil
}
