// Package pool makes volumes out of what a node has.
package pool

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"strings"
)

// Why a pool cannot do what was asked.
var (
	ErrNotFound   = errors.New("the pool has no such volume")
	ErrExists     = errors.New("the volume exists with another size")
	ErrNoSpace    = errors.New("the pool has too little space")
	ErrOutOfRange = errors.New("the size is out of range")
)

// Volume is a pool's volume.
type Volume struct {
	ID   string
	Size int64
}

// Request describes a volume to create.
type Request struct {
	Size   int64 // at least this, or the pool's default if zero
	Limit  int64 // at most this, unless zero
	FSType string
}

func (r Request) accepts(size int64) bool { return size >= r.Size && (r.Limit == 0 || size <= r.Limit) }

const idBytes = 10

// idFor derives an id from the caller's name, so that a repeated create finds
// its volume with no record, and no user's text becomes a path.
func idFor(prefix, name string) string {
	sum := sha256.Sum256([]byte(name))
	return prefix + hex.EncodeToString(sum[:idBytes])
}

func hasForm(prefix, id string) bool {
	digits, ok := strings.CutPrefix(id, prefix)
	return ok && len(digits) == 2*idBytes && strings.Trim(digits, "0123456789abcdef") == ""
}
