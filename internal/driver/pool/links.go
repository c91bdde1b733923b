package pool

import (
	"crypto/sha256"
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"

	"github.com/mountgate/mountgate/internal/linux/durable"
)

// links gives each volume of a pool a device path that outlives the kernel's
// name for its device. A link is true only just after Attach.
type links struct{ dir, prefix string }

// Dir is the pools' part of a state directory.
func Dir(stateDir string) string { return filepath.Join(stateDir, "pool") }

func newLinks(stateDir, prefix string) links {
	return links{dir: filepath.Join(Dir(stateDir), "dev"), prefix: prefix}
}

const idBytes = 10

// ID derives a volume's id from its name, so that a repeated create finds
// its volume with no record, and no user's text becomes a path.
func (l links) ID(name string) string {
	sum := sha256.Sum256([]byte(name))
	return l.prefix + hex.EncodeToString(sum[:idBytes])
}

// Owns reports whether id has the form of this pool's ids.
func (l links) Owns(id string) bool {
	digits, ok := strings.CutPrefix(id, l.prefix)
	return ok && len(digits) == 2*idBytes && strings.Trim(digits, "0123456789abcdef") == ""
}

// DevicePath is the volume's stable device path.
func (l links) DevicePath(id string) string { return filepath.Join(l.dir, id) }

func (l links) target(id string) string {
	target, _ := os.Readlink(l.DevicePath(id))
	return target
}

func (l links) point(id, target string) error {
	if l.target(id) == target {
		return nil
	}
	if err := durable.MkdirAll(l.dir, 0o700); err != nil {
		return err
	}
	return durable.Symlink(target, l.DevicePath(id))
}
