// Package pool makes volumes out of what a node has.
package pool

import (
	"context"
	"errors"
	"fmt"
)

// Why a pool cannot do what was asked.
var (
	ErrNotFound   = errors.New("the pool has no such volume")
	ErrExists     = errors.New("the volume exists with another size")
	ErrNoSpace    = errors.New("the pool has too little space")
	ErrOutOfRange = errors.New("the size is out of range")
)

// Pool is a source of volumes. Create and Delete take the volume's lock; the
// caller holds it for Attach, Detach and Grow.
type Pool interface {
	ID(name string) string
	Owns(id string) bool
	DevicePath(id string) string
	Get(id string) (Volume, error)
	List() ([]Volume, error)
	Capacity(Request) (total, largest int64, err error)
	Problem() string
	Create(ctx context.Context, id string, r Request) (Volume, error)
	Delete(ctx context.Context, id string) error
	Attach(id string) error
	Detach(id string) error
	Grow(id string, size int64) error
}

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
	// SolidState rules out rotational disks.
	SolidState bool
}

func (r Request) accepts(size int64) bool { return size >= r.Size && (r.Limit == 0 || size <= r.Limit) }

// matches judges a volume that exists already.
func (r Request) matches(v Volume) error {
	if !r.accepts(v.Size) {
		return fmt.Errorf("%w: it has %d bytes", ErrExists, v.Size)
	}
	return nil
}
