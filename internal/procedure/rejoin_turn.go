package procedure

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/words"
)

// The rejoins of one cluster take turns: two members that stop at once can cost the quorum.

func (r *rejoiner) turn() cluster.Turn { return r.voters().TurnOf(r.ownURLs) }

// takeTurn renews the turn until done is called. The turn then lasts a few more seconds, for the
// next step to take over: that of mountgate run is in another process. done is never nil.
func (r *rejoiner) takeTurn(ctx context.Context) (done func(), _ error) {
	limited, stop := context.WithTimeout(ctx, settleWithin)
	defer stop()
	turn := r.turn()
	if err := turn.Take(limited); err != nil {
		return func() {}, err
	}
	renewing, done := context.WithCancel(ctx)
	go turn.Keep(renewing)
	return done, nil
}

// TakeTurn is for any other work that no rejoin may count on a member beside. It lasts until done is called.
func TakeTurn(ctx context.Context, voters cluster.Voters) (done func(), _ error) {
	limited, stop := context.WithTimeout(ctx, settleWithin)
	defer stop()
	turn := voters.TurnOf(voters.Settings.OwnPeerURLs())
	if err := turnRefusal(turn.Take(limited)); err != nil {
		return nil, err
	}
	renewing, end := context.WithCancel(ctx)
	go turn.Keep(renewing)
	return func() {
		end()
		turn.Release(ctx)
	}, nil
}

// turnRefusal is nil if the rejoin may go on. Under an alarm it does so with no turn, or the alarm could never be ended.
func turnRefusal(err error) error {
	switch {
	case err == nil, errors.Is(err, cluster.ErrNoLeases):
		return nil
	case errors.Is(err, cluster.ErrTurnTaken):
		return errAnotherRejoin
	}
	return Obstacle("the cluster cannot be asked whether another rejoin is under way: "+words.OneLine(err), "Fix this, and run this again")
}

var errAnotherRejoin = Obstacle(cluster.ErrTurnTaken.Error(), "Let it finish, and run this again")

// queue is what one command knows of the other rejoins, over all its plans.
type queue struct {
	// deadline ends its wait.
	deadline time.Time
	// members is the list as last seen, and changedAt when it was first seen so, unless it has never changed.
	members   []etcddir.Peer
	changedAt time.Time
}

// changeLasts is how long a change of members counts as the sign of a rejoin that has no turn to show.
const changeLasts = 30 * time.Second

func (q *queue) saw(view cluster.View) {
	members := view.Peers()
	// Under an alarm, the only sign of a rejoin that began before the first look is the voter that is missing.
	isMidway := q.members == nil && len(view.Alarms) > 0 && etcddir.CountVoters(members)%2 == 0
	if isMidway || q.members != nil && !cluster.SameMembers(q.members, members) {
		q.changedAt = time.Now()
	}
	q.members = members
}

// waitFor turns a refusal into a wait, if another rejoin is its likely cause.
func (r *rejoin) waitFor(ctx context.Context, refusal error) error {
	c := &r.cluster
	if c.view.Source.URL != "" {
		r.queue.saw(c.view)
	}
	if _, refused := errors.AsType[*obstacleError](refusal); !refused {
		return refusal
	}
	switch {
	case errors.Is(refusal, errAnotherRejoin), c.view.Source.URL != "" && c.turn().IsAnothers(ctx):
		return busy{r.refuse(errAnotherRejoin), cluster.ErrTurnTaken.Error(), r.queue.deadline}
	case time.Since(r.queue.changedAt) < changeLasts:
		return busy{r.refuse(refusal), "another node may be replacing its member", r.queue.deadline}
	}
	return refusal
}

// claim takes the turn, before etcd is stopped.
func (r *rejoin) claim(ctx context.Context) (err error) {
	c := &r.cluster
	r.keepsTurn, err = c.takeTurn(ctx)
	noTurns := errors.Is(err, cluster.ErrNoLeases)
	if err = turnRefusal(err); err == nil && c.entry.Status.MemberID != 0 {
		// The others may be counting on this member, so the guards must hold now that no other rejoin can begin.
		planned := c.entry.ID
		if _, err = c.surveyUntil(ctx, electionWithin); err == nil && c.entry.ID != planned {
			err = gate.ErrChanged
		} else if err == nil && noTurns && c.remove {
			// A member that leaves while it runs costs no quorum, and two removals take turns by the clock.
			err = c.removeEntry(ctx)
			r.hasLeft = err == nil
		}
	}
	if err != nil {
		r.endTurn(ctx)
	}
	return r.waitFor(ctx, err)
}

func (r *rejoin) endTurn(ctx context.Context) {
	if r.keepsTurn != nil {
		r.keepsTurn()
		r.keepsTurn = nil
		r.cluster.turn().Release(ctx)
	}
}

// busy is a refusal that ends by itself. A procedure that returns it has changed nothing, and is planned again.
type busy struct {
	refusal  error
	why      string
	deadline time.Time
}

func (b busy) Error() string { return b.refusal.Error() }
func (b busy) Unwrap() error { return b.refusal }

// WhileBusy repeats work while another rejoin is in its way. work takes any lock for itself, so that the gate goes on working during the wait.
func WhileBusy(ctx context.Context, say func(string), work func() error) error {
	said := ""
	isBusy := func(err error) bool {
		b, is := errors.AsType[busy](err)
		if !is || time.Now().After(b.deadline) {
			return false
		} else if said != b.why {
			said = b.why
			say("Waiting: " + b.why + ".")
		}
		retry.Sleep(ctx, rand.N(600*time.Millisecond)) // two that gave way to each other must not meet again
		return true
	}
	return retry.While(ctx, 300*time.Millisecond, retry.Forever, isBusy, work)
}
