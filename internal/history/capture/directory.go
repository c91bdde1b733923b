package capture

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/retry"
)

// tendEvery is how often a store is listed, merged and pruned.
const tendEvery = time.Minute

// tendDirectory also has each new snapshot proved.
func (r *Recorder) tendDirectory(ctx context.Context) {
	trials := &prover{Recorder: r}
	for ctx.Err() == nil {
		dir, err := r.directory(ctx)
		if err == nil {
			err = r.tidy(ctx, dir)
			trials.proveIfDue(ctx)
		}
		r.note(tidying, err)
		if errors.Is(err, errNotYet) {
			retry.SleepOrWake(ctx, brief, r.wakeLocal)
		} else {
			retry.SleepOrWake(ctx, tendEvery, r.wakeLocal)
		}
	}
}

func (r *Recorder) tidy(ctx context.Context, dir *history.Reader) (errs error) {
	current := dir.Timeline(r.now().timeline)
	if current.ID == "" { // etcd has yet to serve, and an operator wants to know what there is
		if len(dir.Timelines) > 0 {
			newest := slices.MaxFunc(dir.Timelines, func(a, b history.Timeline) int { return a.End().Compare(b.End()) })
			r.change(func(s *state) { show(&s.local, newest) })
		}
		return nil
	}
	r.change(func(s *state) { show(&s.local, current) })
	r.Backups.NoteContinued(ctx, func(b backup.Backup) (names []string) {
		for _, f := range current.LeadingTo(history.FileOf(b)) {
			names = append(names, f.Name)
		}
		return names
	})
	for _, t := range dir.Timelines {
		errs = errors.Join(errs, merge(ctx, dir, t, t, history.Writer{Store: dir.Store, Folder: t.Folder}))
	}
	schedule := r.Backups.Schedule
	isKept := history.Among(r.Backups.Earlier(current.Cluster))
	expired := expiredLocally(dir.Catalog, current, isKept, time.Duration(schedule.Keep)*schedule.Every, time.Now())
	return cmp.Or(errs, remove(ctx, dir.Store, append(expired, leftovers(dir.Catalog)...)))
}
