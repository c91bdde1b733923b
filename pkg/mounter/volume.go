package mounter

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// ErrInvalid is matched by every error about bad input. Nothing was changed.
var ErrInvalid = errors.New("invalid")

// Limits on input, in bytes.
const (
	MaxIDLength   = 1024
	MaxPathLength = 4095
)

// Volume says which disk is wanted and where to stage it.
type Volume struct {
	// ID is opaque text that names the volume on this node.
	ID string
	// Identity is the name that is hashed into the filesystem's UUID, where ID
	// is not unique among nodes. The default is ID.
	Identity string
	// Devices are the paths at which the disk may appear, the likeliest first.
	Devices []string
	// Serials, if any, are the spellings of the hardware serial that the disk
	// must have if it has one.
	Serials []string
	// Attach, if set, runs under the volume's lock before the disk is looked for.
	Attach func() error
	// Staging is the directory on which the whole filesystem is mounted.
	Staging    string
	MountFlags []string
	// HadData means that another node has seen data on it. This node then formats no disk for it, until Forget.
	HadData bool
	// ReadOnly volumes are never formatted, repaired or probed with a write.
	ReadOnly bool
	Layout   Layout
	Params
}

// Layout says which directory of a disk is shown when nothing else decides it.
type Layout int

// The layouts.
const (
	// LayoutDefault shows data/ on a disk that the gate formatted, and the root of any other.
	LayoutDefault Layout = iota
	// LayoutRoot shows the root, as most other drivers would on the same disk.
	LayoutRoot
	// LayoutSubdir never shows the root, which leaves it to the caller.
	LayoutSubdir
)

// Target says where and how to publish a volume.
type Target struct {
	Path     string
	ReadOnly bool
	// Exclusive refuses to share the volume with another target.
	Exclusive bool
	// Group, if set, is given access, unless the volume has an Owner.
	Group *uint32
}

func invalidf(format string, args ...any) error {
	return fmt.Errorf("%w %w", ErrInvalid, fmt.Errorf(format, args...))
}

func checkID(id string) error {
	switch {
	case id == "":
		return invalidf("volume id: it is missing")
	case len(id) > MaxIDLength:
		return invalidf("volume id: %d bytes are more than the limit of %d", len(id), MaxIDLength)
	case !utf8.ValidString(id):
		return invalidf("volume id %q: it is not UTF-8", id)
	}
	return nil
}

func checkPath(what, path string) error {
	switch {
	case path == "":
		return invalidf("request: %s is missing", what)
	case len(path) > MaxPathLength:
		return invalidf("path: %s is longer than the limit of %d bytes", what, MaxPathLength)
	case !filepath.IsAbs(path) || filepath.Clean(path) == "/":
		return invalidf("path %q: %s must be an absolute path below /", path, what)
	case strings.ContainsRune(path, 0) || !utf8.ValidString(path):
		return invalidf("path %q: %s is not text", path, what)
	}
	return nil
}

// request is a Volume that has been checked, with its flags parsed.
type request struct {
	Volume
	flags      kmount.Options
	publishing bool
}

// Validate reports the first thing that is wrong with v, and touches nothing.
func (v Volume) Validate() error {
	_, err := v.parse()
	return err
}

func (v Volume) parse() (*request, error) {
	if err := checkID(v.ID); err != nil {
		return nil, err
	}
	if err := checkPath("the staging path", v.Staging); err != nil {
		return nil, err
	}
	for _, device := range v.Devices {
		if err := checkPath("the device path", device); err != nil {
			return nil, err
		}
	}
	if err := v.validate(); err != nil {
		return nil, err
	}
	flags, err := kmount.ParseOptions(v.MountFlags)
	if err != nil {
		return nil, invalidf("mount flags: %w", err)
	}
	v.Staging = filepath.Clean(v.Staging)
	v.ReadOnly = v.ReadOnly || flags.ReadOnly()
	return &request{Volume: v, flags: flags.WithReadOnly(v.ReadOnly)}, nil
}

var errNoDevice = invalidf("request: no device path was given; set devicePath in the publish context or in the volume's attributes")

// digest stands for the mount flags in the record, which must not show them.
func (r *request) digest() string {
	if len(r.MountFlags) == 0 {
		return ""
	}
	sum := sha256.Sum256([]byte(strings.Join(slices.Sorted(slices.Values(r.MountFlags)), "\x00")))
	return hex.EncodeToString(sum[:8])
}

// uuidPrefix is 60 bits of the identity's hash. The other 62 free bits are random.
func (v Volume) uuidPrefix() [8]byte {
	sum := sha256.Sum256([]byte("mountgate\x00" + cmp.Or(v.Identity, v.ID)))
	sum[6] = sum[6]&0x0F | filesystem.UUIDVersion<<4
	return [8]byte(sum[:8])
}

func (v Volume) newUUID() uuid.UUID {
	id, prefix := uuid.New(), v.uuidPrefix()
	copy(id[:], prefix[:])
	return id
}

// Made reports whether a gate, on any node, made the filesystem for this volume.
func (v Volume) Made(fsUUID uuid.UUID) bool { return [8]byte(fsUUID[:8]) == v.uuidPrefix() }
