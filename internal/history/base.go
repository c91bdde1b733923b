package history

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/history/store"
)

// Base is a snapshot that has been verified, and is open. It is mapped into memory, so the daemon opens none:
// a disk that hangs under a mapping stops the whole process.
type Base struct {
	etcddir.Database
	Position
	Tx *bolt.Tx

	file *os.File
}

// MaxSnapshot is eight times the largest database that etcd advises.
const MaxSnapshot = 64 << 30

// KeyBucket has etcd's writes.
var KeyBucket = []byte("key")

// PathOf reaches an open file, even one that has no name.
func PathOf(f *os.File) string { return fmt.Sprint("/proc/self/fd/", f.Fd()) }

// Close ends all that has been read from it.
func (b *Base) Close() {
	if b.Tx != nil {
		db := b.Tx.DB()
		_ = b.Tx.Rollback()
		db.Close()
	}
	b.file.Close()
}

// OpenBase verifies a snapshot, and that it is of the timeline.
func (r *Reader) OpenBase(ctx context.Context, t Timeline, f File) (*Base, error) {
	file, err := r.unpack(ctx, f)
	if err != nil {
		return nil, err
	}
	b := &Base{file: file}
	if err := r.check(ctx, b, t, f); err != nil {
		b.Close()
		return nil, cmp.Or(ctx.Err(), error(&FileError{f, err}))
	}
	r.noteRead(f)
	return b, nil
}

func (r *Reader) progress(step string, total int64) snapshot.Progress {
	return func(done, of int64) {
		if r.Progress != nil && total > 16<<20 {
			r.Progress(step, done, of)
		}
	}
}

func (r *Reader) unpack(ctx context.Context, f File) (*os.File, error) {
	if dir, isNear := r.Store.(store.Dir); isNear && f.Plain {
		file, err := os.Open(dir.Path(f.Name))
		if err != nil {
			return nil, &FileError{f, err}
		}
		return file, nil
	}
	file, err := r.WorkFile()
	if err != nil {
		return nil, err
	}
	r.fetching = r.progress("fetching the snapshot", f.Size)
	defer func() { r.fetching = nil }()
	err = r.Read(ctx, f, func(content io.Reader) error {
		size, err := io.Copy(workWriter{file}, io.LimitReader(content, MaxSnapshot))
		if size == MaxSnapshot {
			return fmt.Errorf("it unpacks to more than %d GiB", MaxSnapshot>>30)
		}
		return err
	})
	if err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

func (r *Reader) check(ctx context.Context, b *Base, t Timeline, f File) error {
	verified, err := snapshot.Verify(ctx, PathOf(b.file), r.progress("verifying the snapshot", f.Size))
	switch {
	case err != nil:
		return fmt.Errorf("it %w", err)
	case verified.Bare:
		return errors.New("it has no checksum, so it is cut short")
	case max(verified.Revision, 1) != f.Last:
		return fmt.Errorf("it has revision %d, so it has been swapped or renamed", verified.Revision)
	case verified.Version.After(etcddir.Newest):
		return fmt.Errorf("it is from etcd %s, which is newer than any that this mountgate knows; upgrade mountgate", verified.Version)
	}
	last, err := LastWriteIn(b.file)
	if err != nil {
		return err
	}
	b.Database, b.Position = verified.Database, Position{f.Last, last.Digest()}
	if t.ChangesWith(f.Last).Name != "" {
		// If those changes cannot be read, that is no fault of the snapshot's.
		if kept, err := r.LastWrite(ctx, t, f.Last); err == nil && isComparable(kept, last) && kept.Digest().Differs(b.Digest) {
			return ErrAnotherHistory
		}
	}
	if b.Compacted == f.Last { // which may have taken the last write away, and left the one before it
		b.Digest = ""
	}
	db, err := bolt.Open(PathOf(b.file), 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err == nil {
		b.Tx, err = db.Begin(false)
	}
	return err
}

// isComparable allows for a compaction, which in some releases of etcd takes a revision's deletes out of a snapshot.
func isComparable(kept, inSnapshot Write) bool {
	return kept.Deleted == inSnapshot.Deleted || !kept.Deleted
}

// LastWriteIn reads a few pages of a snapshot. The write is empty if compaction has left none of its revision.
func LastWriteIn(snapshot *os.File) (Write, error) {
	stored, deleted, err := etcddir.LastWrite(snapshot)
	w := Write{Stored: stored, Deleted: deleted}
	return w, cmp.Or(err, w.Decode())
}

// OpenNearest opens the first of the snapshots that can be used.
func (r *Reader) OpenNearest(ctx context.Context, t Timeline, bases []File) (*Base, error) {
	err := fmt.Errorf("timeline %s has no snapshot to begin from", t.ID)
	for i, f := range bases {
		var b *Base
		b, err = r.OpenBase(ctx, t, f)
		if _, isTheFiles := errors.AsType[*FileError](err); !isTheFiles && !errors.Is(err, ErrWrongKey) {
			return b, err
		} else if isTheFiles && r.Say != nil && i+1 < len(bases) {
			r.Say(err.Error() + ". An earlier snapshot, with more changes, gives the same result.")
		}
	}
	return nil, err
}

// Walk visits each write that the snapshot has. They have no times.
func (b *Base) Walk(ctx context.Context, visit func(*Write) error) error {
	return WalkDatabase(ctx, b.Tx, visit)
}

// WalkDatabase is Walk for any database of etcd's.
func WalkDatabase(ctx context.Context, tx *bolt.Tx, visit func(*Write) error) error {
	var w Write
	return tx.Bucket(KeyBucket).ForEach(func(key, stored []byte) error {
		var isKey bool
		w.Number, w.Sub, w.Deleted, isKey = etcddir.ParseWriteKey(key)
		if w.Stored = stored; !isKey || w.Decode() != nil {
			return fmt.Errorf("the snapshot has a write that cannot be read, under the key %.40x", key)
		}
		return cmp.Or(visit(&w), ctx.Err())
	})
}
