package record

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"reflect"
	"time"

	"github.com/mountgate/mountgate/internal/state"
)

// Dir has the records of a node's host volumes, or of its CSI volumes.
type Dir struct {
	// StateDir is that of the mounter which serves them.
	StateDir string
	// ReadOnly has no change made.
	ReadOnly bool
}

// File is the Store of one volume of a Dir.
type File struct {
	dir   Dir
	id    string
	files state.Store[Record, *Record]
}

// Of returns a volume's.
func (d Dir) Of(id string) File {
	return File{d, id, state.Store[Record, *Record]{Dir: filepath.Join(d.StateDir, "records")}}
}

// Load reads format 1 too, and writes nothing.
func (f File) Load(context.Context) (Record, error) {
	r, err := f.files.Load(f.id)
	if errors.Is(err, fs.ErrNotExist) {
		old, oldErr := f.loadFormat1()
		// Another process may have migrated it meanwhile.
		if r, err = f.files.Load(f.id); errors.Is(err, fs.ErrNotExist) && !reflect.DeepEqual(old, Record{}) {
			return old, oldErr
		} else if errors.Is(err, fs.ErrNotExist) {
			return *r, oldErr
		}
	}
	if errors.Is(err, state.ErrDamaged) {
		r.Member, r.Rebuilt, err = &Member{}, true, nil // it may have told of one
	}
	return *r, err
}

// lockTimeout is far longer than a change takes, which is one flush.
const lockTimeout = time.Minute

// Change also migrates format 1. It makes no file for a record that is zero.
func (f File) Change(ctx context.Context, change func(*Record) error) error {
	if f.dir.ReadOnly {
		return nil
	}
	unlock, err := state.WaitForLock(ctx, lockTimeout, f.files.LockFile, f.id)
	if err != nil {
		return err
	}
	defer unlock()
	r, err := f.Load(ctx)
	if err != nil {
		return err
	} else if err := change(&r); err != nil {
		return err
	}
	r.Header = state.Header{ID: f.id}
	if reflect.DeepEqual(r, Record{Header: r.Header}) {
		return f.Delete()
	} else if err := f.files.Save(&r); err != nil {
		return err
	}
	return f.deleteFormat1()
}

// Delete forgets the member.
func (f File) Delete() error {
	if err := f.deleteFormat1(); err != nil {
		return err
	}
	return f.files.Delete(f.id)
}

// LockProcedure keeps a second setup, rejoin or restore off the member, and no change of the record. It fails with state.ErrLocked.
func (f File) LockProcedure(ctx context.Context, timeout time.Duration) (unlock func(), err error) {
	return state.WaitForLock(ctx, timeout, f.files.LockFile, "procedure\x00"+f.id)
}
