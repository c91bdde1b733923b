package kubectl

import (
	"context"
	"errors"
	"fmt"

	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/statefulset"
)

// snapshotOfSurvivor saves all that the furthest of them has. The request is zero if a backup or the history has more.
// Only that snapshot shows how much a survivor has, so one that cannot be saved is never passed over.
func (s *session) snapshotOfSurvivor(ctx context.Context, r Report) (request statefulset.Restore, source Pod, err error) {
	var saved statefulset.Survivor
	source, err = furthest(r.wanted(hasData), func(p Pod) (statefulset.Survivor, error) {
		return call[statefulset.Survivor](ctx, &s.client, p, statefulset.CallSurvivor, "")
	})
	name := s.toRestore(source)
	if err == nil {
		s.say("Saving a snapshot of " + source.Name + ", which has its data.")
		saved, err = call[statefulset.Survivor](ctx, &s.client, source, statefulset.CallSurvivor, name)
		if kept, _ := r.newestKept(); err == nil && saved.Revision >= kept {
			return saved.Restore(source.Name, name), source, nil
		}
		s.discard(ctx, source, name)
	}
	if ctx.Err() != nil {
		err = errors.New("it was interrupted, and nothing was changed")
	} else if err != nil {
		err = fmt.Errorf("%w. Once that is fixed, run this again. Or, to give its data up, add --backup latest, or --at with a moment from: %s", err, r.command("history list"))
	}
	return request, source, err
}

// furthest returns the one that would win an election in the newest cluster. Its revision may be lower than another's, with the rest in its WAL.
func furthest(survivors []Pod, ask func(Pod) (statefulset.Survivor, error)) (winner Pod, _ error) {
	var end raftlog.Position
	cluster := newestMember(survivors).Status.ClusterID
	for _, p := range survivors {
		if p.Status.ClusterID != cluster {
			continue
		}
		if found, err := ask(p); err != nil {
			return p, err
		} else if found.End.Outranks(end) {
			winner, end = p, found.End
		}
	}
	return winner, nil
}
