package replay

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"

	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/moment/summary"
)

// Export makes an ordinary snapshot of a moment, and gives it its name only once it is whole.
// It is compacted as far as etcd was then, or with compact as far as can be, which is all that a restore needs.
func Export(ctx context.Context, r *history.Reader, m history.Moment, path string, compact bool) (summary.Export, error) {
	dir, unfinished := filepath.Dir(path), "."+filepath.Base(path)+store.Partial+"-"
	for _, killed := range paths.WithPrefix(dir + "/" + unfinished) {
		_ = os.Remove(killed)
	}
	f, err := os.CreateTemp(dir, unfinished+"*")
	if err != nil {
		return summary.Export{}, history.WorkDirError{Dir: dir, Cause: err}
	}
	defer func() { _ = os.Remove(f.Name()) }()
	defer f.Close()
	made, err := job{r, m, m.Timeline.Bases(m.Number), compact}.run(ctx, f)
	if made.Path = path; err != nil {
		return made, history.WithWayRound(err)
	} else if err := f.Sync(); err != nil {
		return made, history.NotWritten(f, err)
	}
	return made, durable.Rename(f.Name(), path)
}

// Trial restores a revision whose hash is on record, from one snapshot, and keeps nothing.
func Trial(ctx context.Context, r *history.Reader, t history.Timeline, base history.File, revision int64) (summary.Export, error) {
	f, err := r.WorkFile()
	if err != nil {
		return summary.Export{}, err
	}
	defer f.Close()
	return job{r, history.Moment{Timeline: t, Revision: history.Revision{Number: revision}}, []history.File{base}, false}.run(ctx, f)
}

type job struct {
	*history.Reader
	moment history.Moment
	// bases are tried in turn.
	bases   []history.File
	compact bool
}

func (j job) run(ctx context.Context, file *os.File) (made summary.Export, _ error) {
	defer j.Close()
	t, last := j.moment.Timeline, j.moment.Number
	base, err := j.OpenNearest(ctx, t, j.bases)
	if err != nil {
		return made, err
	}
	defer base.Close()
	compacted := max(base.Compacted, j.moment.Compacted)
	want, err := j.checksum(ctx, base)
	if want.Revision != 0 {
		compacted = want.Compacted
	}
	if j.compact && last > 1 {
		compacted = last
	}
	writes := sourceOf(ctx, j.Reader, t, base, last)
	if err == nil {
		made, err = build(file, base, writes, compacted)
	}
	if made.Moment, made.HashChecked = j.Describe(j.moment), want.Revision != 0; err == nil && made.HashChecked {
		err = compareFile(ctx, file, want)
	}
	return made, err
}

// checksum returns the newest that etcd has given of this revision, or a zero one. Compaction must not have gone further since.
func (j job) checksum(ctx context.Context, base *history.Base) (want history.Checksum, err error) {
	var newest history.File
	for _, f := range j.moment.Timeline.Of(history.Hash) {
		if f.Last == j.moment.Number {
			newest = f
		}
	}
	if newest.Name == "" || j.compact {
		return want, nil
	}
	want, err = j.Checksum(ctx, newest)
	// It is only a second check. One from before the recipients have changed may be for another key than the snapshot.
	if _, isDamaged := errors.AsType[*history.FileError](err); isDamaged || errors.Is(err, history.ErrWrongKey) || err == nil && want.Compacted < base.Compacted {
		return history.Checksum{}, nil
	}
	return want, err
}

func build(file *os.File, base *history.Base, writes source, compacted int64) (made summary.Export, _ error) {
	x, err := indexOf(writes, base.Position.Revision, compacted)
	if err != nil {
		return made, err
	}
	d, err := newDatabase(file, base, compacted)
	if err != nil {
		return made, history.NotWritten(file, err)
	}
	defer d.close()
	err = x.walk(writes, "replaying", func(w *history.Write, isLive bool) error {
		err := d.add(w)
		if err == nil && isLive && w.KV.Lease != 0 {
			err = d.grant(w.KV.Lease, w.TTL)
		}
		return history.NotWritten(file, err)
	})
	if made.Keys = x.keys; err != nil {
		return made, err
	}
	made.Bytes, err = d.finish()
	return made, history.NotWritten(file, err)
}

func compareFile(ctx context.Context, file *os.File, want history.Checksum) error {
	db, err := bolt.Open(history.PathOf(file), 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return err
	}
	defer db.Close()
	return db.View(func(tx *bolt.Tx) error {
		writes := func(_ string, visit func(*history.Write) error) error { return history.WalkDatabase(ctx, tx, visit) }
		return compare(writes, want.Revision, want)
	})
}
