package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Giving the site a new member: before etcd starts, and then beside it.

// join takes an entry that the peers have added.
func (w *waiter) join(ctx context.Context, entry verdict.Listing) (err error) {
	w.joins, err = etcd.RosterOf(entry.By.Members, entry.ID, w.settings.Name)
	if w.promote = entry.IsLearner && (w.onLoss == record.AutoRejoin || w.pod != nil); err != nil || !w.promote {
		return err
	}
	return record.Update(ctx, w.record, func(r *record.Record) {
		r.Recovery.Rejoin.ClusterID, r.Recovery.Rejoin.Added = entry.By.ClusterID, entry.MemberID()
	})
}

// repair replaces the member if the policy and the guards allow.
func (w *waiter) repair(ctx context.Context, refusal *mounter.Refusal) hold {
	f, held := w.finding, hold{Reason: string(refusal.Reason), Found: refusal.Found, Next: refusal.Next}
	switch {
	case w.onLoss != record.AutoRejoin && !f.Record.Recovery.Rejoin.Asked || !slices.Contains(verdict.Losses, refusal.Reason):
		return held
	case !w.automatic.IsDue(f.Record.Recovery):
		held.Next = fmt.Sprint("It is replaced once that has lasted ", w.automatic.After)
		return held
	case f.Frozen && w.record.reply.ID == "":
		held.Next = "It cannot be replaced yet: " + frozenByTheNode
		return held
	}
	err := w.rejoin(ctx, w.automatic.Rejoin(), channel.Event{Reason: held.Reason, Message: held.Found + ". The member is being replaced.", Warning: true})
	switch obstacle, is := errors.AsType[*mounter.Refusal](err); {
	case err == nil:
		return hold{}
	case !is:
		held.Next = "It cannot be replaced yet: " + words.OneLine(err)
	case w.peers.AllSilent():
		held.Next = "It cannot be replaced yet: " + obstacle.Found + ". " + refusal.Next
	default:
		held.Next = "It cannot be replaced yet: " + obstacle.Found + ". " + obstacle.Next
	}
	return held
}

// add gives a StatefulSet's cluster a member that it lacks. That is no loss, so neither the policy nor the hourly limit has a say.
func (w *waiter) add(ctx context.Context, options procedure.RejoinOptions) hold {
	options.Timeout = addWithin
	err := w.rejoin(ctx, procedure.Rejoin(options), channel.Event{Reason: "Joining", Message: "This member is being added to its cluster. Any data that is here is set aside."})
	switch obstacle, is := errors.AsType[*mounter.Refusal](err); {
	case err == nil:
		return hold{}
	case is && w.isOfAnotherCluster() && options.ClusterID == "":
		return hold{Reason: string(verdict.Foreign), Found: obstacle.Found, Next: "To set its data aside and join them, run: " + w.pod.command("rejoin", w.Name(), "--cluster-id", w.peers.Leader().ClusterID)}
	case is && obstacle.Next == w.howToMakeRoom():
		return hold{Reason: string(procedure.CannotRejoin), Found: obstacle.Found, Next: obstacle.Next}
	case is:
		return waitFor("it has yet to be added to its cluster: " + obstacle.Found)
	}
	return waitFor("it has yet to be added to its cluster: " + words.OneLine(err))
}

func (w *waiter) isOfAnotherCluster() bool {
	known := w.finding.Record.Known().ClusterID
	return known != "" && known != w.peers.Leader().ClusterID
}

// addWithin bounds one try. The next goes on from there.
const addWithin = 30 * time.Second

// rejoin carries out all of a plan that comes before etcd's start. The event is told once the guards have passed.
func (w *waiter) rejoin(ctx context.Context, planner procedure.Procedure, begun channel.Event) error {
	ctx, stop := context.WithCancel(ctx) // which ends the renewal of its turn
	defer stop()
	plan, err := planner(ctx, w.member(ctx, w.finding.Record, w.refusal() != nil, ""))
	if err != nil {
		return err
	}
	tell := func(ctx context.Context) error {
		w.tell(ctx, begun)
		return nil
	}
	if err := procedure.RunAll(ctx, slices.Concat([]procedure.Action{plan.Claim, tell}, plan.Prepare, plan.Steps)...); err != nil {
		return plan.End(ctx, err)
	}
	w.promote = true // the rest of End is finishRejoin's
	return nil
}

// Promote runs beside a new member's etcd, which is its parent. It ends once that votes, or has exited.
func (c Command) Promote(ctx context.Context) error {
	s, err := c.site()
	if err != nil {
		return err
	}
	etcdPID, log := os.Getppid(), onChange(func(line string) { say("the new member does not vote yet: " + line) })
	retry.Until(ctx, checkEvery, retry.Forever, func() bool {
		if os.Getppid() != etcdPID {
			return true
		}
		err := s.finishRejoin(ctx)
		log(err)
		return err == nil
	})
	return nil
}

func (s *site) finishRejoin(ctx context.Context) error {
	r, err := s.record.Load(ctx)
	if err != nil || !r.Recovery.Rejoin.Underway() {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	m := s.member(ctx, r, false, "Rejoined")
	if found, err := m.Local(); err != nil || found.MemberID != r.Recovery.Rejoin.Added || !found.Running {
		return cmp.Or(err, errors.New("its etcd has yet to start"))
	}
	plan, err := new(procedure.Automatic).Rejoin()(ctx, m)
	if err != nil {
		return err
	} else if !plan.OnlyEnds() {
		return errors.New("the cluster does not list it")
	}
	return plan.End(ctx, nil)
}
