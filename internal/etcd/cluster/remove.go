package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/retry"
)

// Why a member has not been removed, or may not have been.
var (
	ErrMembersChanged = errors.New("the cluster's members have changed meanwhile")
	ErrOutcomeUnknown = errors.New("the cluster's answer was lost")
)

// SameMembers reports whether two lists have the same voters and the same learners.
func SameMembers(a, b []etcddir.Peer) bool {
	roles := func(list []etcddir.Peer) map[uint64]bool {
		isLearner := map[uint64]bool{}
		for _, p := range list {
			isLearner[p.ID] = p.IsLearner
		}
		return isLearner
	}
	return maps.Equal(roles(a), roles(b))
}

// Remove takes a member out, if the list is still as it was seen, and the rest can still spare it. One that is out already is no error.
// Any error but ErrOutcomeUnknown means that the member is still in.
func (t Turn) Remove(ctx context.Context, id uint64, seen View) error {
	v, sent, expected := t.voters, false, seen.Peers()
	votes := slices.ContainsFunc(seen.Members, func(m Member) bool { return m.ID == id && m.Runs && !m.IsLearner })
	waitForTurn := func() {
		if votes && len(seen.Alarms) > 0 {
			retry.Sleep(ctx, time.Until(turnByClock(id, expected, time.Now())))
		}
	}
	err := v.changeAfter(ctx, waitForTurn, func(ctx context.Context, c *Client) error {
		var needed error
		if votes {
			needed = t.checkSpare(ctx, c, etcddir.CountVoters(expected)-1)
		}
		list, err := c.currentMembers(ctx) // last, so that it is fresh
		switch {
		case err != nil || !hasMember(list, id):
			return err
		case !SameMembers(list, expected):
			return ErrMembersChanged
		case needed != nil:
			return needed
		}
		sent = true
		_, err = c.MemberRemove(ctx, id)
		return err
	})
	if err == nil || !sent {
		return err
	}
	// A request may have been carried out although its answer was lost, or was not waited for.
	asking, stop := context.WithTimeout(context.WithoutCancel(ctx), time.Duration(len(v.URLs))*callWithin) // the first to be asked may hang
	defer stop()
	var list []etcddir.Peer
	askErr := v.change(asking, func(ctx context.Context, c *Client) (err error) {
		list, err = c.currentMembers(ctx)
		return err
	})
	if askErr != nil {
		return fmt.Errorf("%w (%s)", ErrOutcomeUnknown, askErr.Error())
	} else if !hasMember(list, id) {
		return nil
	}
	return err
}

// checkSpare belongs to each try, since the wait may be long. Meanwhile a member may have failed,
// or the alarm may have ended, and another node have taken the turn to stop its own.
func (t Turn) checkSpare(ctx context.Context, c *Client, votersLeft int) error {
	if err := t.take(ctx, etcdserverpb.NewLeaseClient(c.conn)); err != nil && !errors.Is(err, ErrNoLeases) {
		return err
	}
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	answers := make(chan error, len(t.voters.URLs))
	for _, url := range t.voters.URLs {
		go func() { answers <- Probe(ctx, t.voters.Settings, url).Err }()
	}
	serving := 0
	for range t.voters.URLs {
		if <-answers == nil {
			serving++
		}
		if serving > votersLeft/2 {
			return nil
		}
	}
	return fmt.Errorf("only %d of the %d voters that would be left serve, which is no quorum", serving, votersLeft)
}

func hasMember(list []etcddir.Peer, id uint64) bool {
	return slices.ContainsFunc(list, func(p etcddir.Peer) bool { return p.ID == id })
}

// currentMembers reads through the quorum first, because the list of etcd 3.4 is not linearizable.
func (c *Client) currentMembers(ctx context.Context) ([]etcddir.Peer, error) {
	if _, err := c.AlarmList(ctx); err != nil { // it goes through raft, and works under every alarm
		return nil, err
	}
	return c.members(ctx)
}
