package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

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

// Remove takes a member out, if the list is still as it was seen. One that is out already is no error.
// Any error but ErrOutcomeUnknown means that the member is still in.
func (v Voters) Remove(ctx context.Context, id uint64, seen View) error {
	sent, expected := false, seen.Peers()
	waitForTurn := func() {
		if len(seen.Alarms) > 0 {
			retry.Sleep(ctx, time.Until(turnByClock(id, expected, time.Now())))
		}
	}
	err := v.changeAfter(ctx, waitForTurn, func(ctx context.Context, c *Client) error {
		list, err := c.currentMembers(ctx)
		if err != nil || !hasMember(list, id) {
			return err
		} else if !SameMembers(list, expected) {
			return ErrMembersChanged
		}
		sent = true
		_, err = c.MemberRemove(ctx, id)
		return err
	})
	if err == nil || !sent {
		return err
	}
	// A request may have been carried out although its answer was lost, or was not waited for.
	asking, stop := context.WithTimeout(context.WithoutCancel(ctx), callWithin)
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
