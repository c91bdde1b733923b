package replay

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/moment/summary"
)

// Verified is what Verify has found of one timeline.
type Verified struct {
	summary.Timeline
	// Hashes counts those of etcd's that a replay has given too.
	Hashes int `json:"hashesChecked"`
	// Restored is the revision that was restored in the end, or 0.
	Restored int64    `json:"restoredRevision,omitempty"`
	Damage   []string `json:"damage,omitempty"`
	// Unopened counts the files that none of the keys opens.
	Unopened int `json:"unopened,omitempty"`
}

type verifier struct {
	*history.Reader
	t     history.Timeline
	found Verified
	// stop is an error that says nothing of the files.
	stop error
	// blamed has the files that are among the damage.
	blamed []string
}

// Verify reads each file of a timeline, replays every change, compares every hash, and restores its end.
func Verify(ctx context.Context, r *history.Reader, t history.Timeline) (Verified, error) {
	v := &verifier{Reader: r, t: t, found: Verified{Timeline: t.Summary()}}
	snapshots := t.Of(history.Snapshot)
	for i, f := range snapshots {
		last := t.SpanOf(f.Last).Last
		if i+1 < len(snapshots) {
			last = min(last, snapshots[i+1].Last)
		}
		if v.stop == nil {
			v.note(ctx, v.replay(ctx, f, last))
		}
	}
	for _, f := range t.Files {
		if v.stop == nil && !f.Plain && !r.HasRead(f) && !slices.Contains(v.blamed, f.Name) {
			err := r.Read(ctx, f, func(io.Reader) error { return nil })
			if v.note(ctx, err); errors.Is(err, history.ErrWrongKey) {
				v.found.Unopened++
			}
		}
	}
	if f := t.Stranded(); f.Name != "" {
		v.found.Damage = append(v.found.Damage, fmt.Sprintf("no snapshot leads to %s, so a file before it is missing", f.Name))
	}
	if end := v.found.Window().Last; v.stop == nil && end > 0 && len(v.found.Damage) == 0 {
		_, err := Trial(ctx, r, t, t.Bases(end)[0], end)
		if v.note(ctx, err); err == nil {
			v.found.Restored = end
		}
	}
	return v.found, v.stop
}

func (v *verifier) note(ctx context.Context, err error) {
	damaged, _ := errors.AsType[*history.FileError](err)
	_, isLocal := errors.AsType[history.WorkDirError](err)
	_, isTheServers := errors.AsType[store.ServerError](err)
	switch {
	case err == nil, damaged != nil && slices.Contains(v.blamed, damaged.Name):
	case ctx.Err() != nil, errors.Is(err, history.ErrNoKey), isLocal, isTheServers:
		v.stop = err
	case damaged != nil && errors.Is(err, fs.ErrNotExist): // a node has merged or pruned it since it was listed
	case errors.Is(err, history.ErrWrongKey):
	default:
		if v.found.Damage = append(v.found.Damage, err.Error()); damaged != nil {
			v.blamed = append(v.blamed, damaged.Name)
		}
	}
}

// replay goes from one snapshot to the next.
func (v *verifier) replay(ctx context.Context, from history.File, last int64) error {
	defer v.Close()
	base, err := v.OpenBase(ctx, v.t, from)
	if err != nil {
		return err
	}
	defer base.Close()
	for _, f := range v.t.Of(history.Hash) {
		if f.Last < from.Last || f.Last > last || v.HasRead(f) {
			continue
		}
		want, err := v.Checksum(ctx, f)
		if err == nil && want.Compacted >= base.Compacted {
			if err = compare(sourceOf(ctx, v.Reader, v.t, base, f.Last), from.Last, want); err == nil {
				v.found.Hashes++
			}
		}
		v.note(ctx, err)
	}
	_, err = indexOf(sourceOf(ctx, v.Reader, v.t, base, last), from.Last, 0)
	return err
}
