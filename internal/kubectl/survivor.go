package kubectl

import (
	"context"
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/words"
)

// snapshotOfSurvivor saves all that the furthest of them has. The request is zero if a backup or the history has more: kept is their revision.
func (s *session) snapshotOfSurvivor(ctx context.Context, survivors []Pod, kept int64) (request statefulset.Restore, source Pod, err error) {
	var saved statefulset.Survivor
	source, err = furthest(survivors, func(p Pod) (statefulset.Survivor, error) {
		return call[statefulset.Survivor](ctx, &s.client, p, statefulset.CallSurvivor, false)
	})
	if err == nil {
		s.say("Saving a snapshot of " + source.Name + ", which has its data.")
		saved, err = call[statefulset.Survivor](ctx, &s.client, source, statefulset.CallSurvivor, true)
	}
	switch {
	case err != nil && (slices.ContainsFunc(survivors, canVote) || newestMember(survivors).Status.Revision > kept):
		return request, source, fmt.Errorf("%w. Run this again. Or, to give its data up, add --at with a moment of the history, or --backup latest", err)
	case err != nil:
		s.say("No member's own data can be used: " + words.OneLine(err))
	case saved.Revision < kept:
		s.discard(ctx, source, true)
	default:
		request = saved.Restore(source.Name)
	}
	return request, source, nil
}

// furthest returns the one that would win an election in the newest cluster. Its revision may be lower than another's, with the rest in its WAL.
func furthest(survivors []Pod, ask func(Pod) (statefulset.Survivor, error)) (winner Pod, _ error) {
	var end statefulset.WALEnd
	for _, p := range survivors {
		if p.Status.ClusterID != newestMember(survivors).Status.ClusterID {
			continue
		}
		if found, err := ask(p); err != nil {
			return p, err
		} else if found.End.Compare(end) > 0 {
			winner, end = p, found.End
		}
	}
	return winner, nil
}
