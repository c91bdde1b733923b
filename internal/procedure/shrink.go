package procedure

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// Taking the members that are no longer wanted out of a cluster, one at a time.

// shrinkStep is what comes next. With neither set, every member is wanted.
type shrinkStep struct{ remove, leader cluster.Member }

// decideShrink never costs the quorum. A learner goes first, then those that do not serve, and the leader hands over before it goes.
func decideShrink(view cluster.View, unwanted func(cluster.Member) bool) (step shrinkStep, _ error) {
	var heir cluster.Member
	leader := view.Leader().ID
	for _, m := range view.Members {
		switch serves := m.Status.Err == nil && !m.LacksData; {
		case !unwanted(m) && serves:
			heir = m
		case unwanted(m) && (step.remove.ID == 0 || !serves && !step.remove.IsLearner || step.remove.ID == leader):
			step.remove = m
		}
	}
	left := slices.DeleteFunc(view.Peers(), func(p etcddir.Peer) bool { return p.ID == step.remove.ID })
	voters, serving := etcddir.CountVoters(left), len(view.Serving(step.remove.ID))
	// A new member starts only if the list is still the one that it was given.
	joining := slices.IndexFunc(left, func(p etcddir.Peer) bool { return p.IsLearner && !p.Started() })
	switch {
	case step.remove.ID == 0:
	case joining >= 0 && !step.remove.IsLearner:
		return shrinkStep{}, Obstacle("member "+left[joining].MemberID()+" has been added, and has yet to start", "Let its rejoin finish. If its node is gone for good, retire that member first")
	case heir.ID == 0:
		return shrinkStep{}, Obstacle("none of the members that are to stay serves", "Start one of them first")
	case serving <= voters/2:
		return shrinkStep{}, Obstacle(fmt.Sprintf("only %d of the %d voters that would be left serve, which is no quorum", serving, voters), howToGetAQuorum(view, step.remove.ID))
	case step.remove.ID == leader:
		return shrinkStep{leader: heir}, nil
	}
	return step, nil
}

// CheckRemoval returns why Shrink would not take one member out.
func CheckRemoval(view cluster.View, id uint64) error {
	_, err := decideShrink(view, func(m cluster.Member) bool { return m.ID == id })
	return err
}

// Shrink takes one step. It returns the member that it has removed, if any, and whether all that are left are wanted.
func Shrink(ctx context.Context, s etcd.Settings, view cluster.View, unwanted func(cluster.Member) bool) (removed cluster.Member, done bool, _ error) {
	step, err := decideShrink(view, unwanted)
	if err != nil || step.remove.ID == 0 && step.leader.ID == 0 {
		return removed, err == nil, err
	}
	ctx, stop := context.WithTimeout(ctx, settleWithin)
	defer stop()
	voters := cluster.Voters{Settings: s, ClusterID: view.ClusterID, URLs: view.Serving(step.remove.ID), Waiting: func(error) {}}
	if step.leader.ID != 0 {
		voters.URLs = []string{view.Leader().Status.URL}
		return removed, false, voters.MoveLeader(ctx, step.leader.ID)
	}
	// A rejoin that has the turn may be counting on a voter. A learner's own may never give it back.
	if !step.remove.IsLearner {
		done, err := TakeTurn(ctx, voters)
		if err != nil {
			return removed, false, err
		}
		defer done()
	}
	if err := voters.TurnOf(s.OwnPeerURLs()).Remove(ctx, step.remove.ID, view); errors.Is(err, cluster.ErrOutcomeUnknown) {
		return removed, false, err
	} else if err != nil {
		return removed, false, removalRefusal(step.remove.MemberID(), err)
	}
	return step.remove, false, voters.Disarm(ctx, step.remove.MemberID())
}
