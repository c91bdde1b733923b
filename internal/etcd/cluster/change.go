package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/retry"
)

// Voters are the members through which the list is changed. Each change is tried until
// its context ends, because etcd refuses one for as long as a connection is young.
type Voters struct {
	Settings  etcd.Settings
	ClusterID string
	URLs      []string
	// Waiting is told why a change has been refused for now.
	Waiting func(error)
}

// Serving returns the members that serve, but for one.
func (v View) Serving(but uint64) (urls []string) {
	for _, m := range v.Members {
		if m.Status.Err == nil && m.ID != but {
			urls = append(urls, m.Status.URL)
		}
	}
	return urls
}

const retryEvery, callWithin = 200 * time.Millisecond, 5 * time.Second

// ErrGone means that the member has been removed meanwhile.
var ErrGone = errors.New("the cluster no longer lists it")

func (v Voters) change(ctx context.Context, call func(context.Context, *Client) error) error {
	return v.changeAfter(ctx, func() {}, call)
}

// changeAfter calls wait before each try.
func (v Voters) changeAfter(ctx context.Context, wait func(), call func(context.Context, *Client) error) (last error) {
	tries := 0
	retry.Until(ctx, retryEvery, retry.Forever, func() bool {
		wait()
		err := v.try(ctx, v.URLs[tries%len(v.URLs)], call)
		tries++
		if err == nil || errors.Is(err, ErrAuth) || errors.Is(err, ErrGone) || errors.Is(err, ErrMembersChanged) || errors.Is(err, ErrTurnTaken) {
			last = err
			return true
		} else if ctx.Err() == nil || last == nil {
			last = explainRefusal(err)
			v.Waiting(last)
		}
		return false
	})
	return last
}

func (v Voters) try(ctx context.Context, url string, call func(context.Context, *Client) error) error {
	ctx, stop := context.WithTimeout(ctx, callWithin)
	defer stop()
	return withClient(v.Settings, url, func(c *Client) error {
		// A long wait leaves time for a restore.
		if r, err := c.Status(ctx, url); err != nil {
			return err
		} else if hex(r.Header.ClusterId) != v.ClusterID {
			return fmt.Errorf("%q now answers as another cluster", url)
		}
		return call(ctx, c)
	})
}

func explainRefusal(err error) error {
	switch {
	case errors.Is(err, rpctypes.ErrUnhealthy):
		return errors.New("etcd changes no member until its voters have been connected for 5 s; before 3.6.17, it adds none while any voter is down")
	case errors.Is(err, rpctypes.ErrTooManyLearners):
		return errors.New("another learner has yet to be promoted")
	case errors.Is(err, rpctypes.ErrMemberLearnerNotReady):
		return errors.New("the new member has yet to start and catch up")
	}
	return err
}

// Disarm ends every alarm of those of the members that are out. etcd keeps them, and takes no write while one stands.
func (v Voters) Disarm(ctx context.Context, memberIDs ...string) error {
	return v.change(ctx, func(ctx context.Context, c *Client) error {
		alarms, err := c.AlarmList(ctx)
		if err != nil || len(alarms.Alarms) == 0 {
			return err
		}
		list, err := c.members(ctx)
		if err != nil {
			return err
		}
		for _, alarm := range alarms.Alarms {
			if hasMember(list, alarm.MemberID) || !slices.Contains(memberIDs, hex(alarm.MemberID)) {
				continue
			}
			if _, err := c.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
				return err
			}
		}
		return nil
	})
}

// AddLearner adds a member with these URLs, or takes over one that has been added with them and has not started.
func (v Voters) AddLearner(ctx context.Context, urls []string) (added etcddir.Peer, all []etcddir.Peer, _ error) {
	find := func() bool {
		i := slices.IndexFunc(all, func(p etcddir.Peer) bool { return p.At(urls) && p.Name == "" })
		if i >= 0 {
			added = all[i]
		}
		return i >= 0
	}
	err := v.change(ctx, func(ctx context.Context, c *Client) (err error) {
		if all, err = c.members(ctx); err != nil || find() {
			return err
		}
		r, err := c.MemberAddAsLearner(ctx, urls)
		if err != nil {
			return err
		} else if all = peersOf(r.Members); !find() {
			return ErrGone
		}
		return nil
	})
	return added, all, err
}

// Promote makes a voter of a learner, once that has caught up.
func (v Voters) Promote(ctx context.Context, id uint64) error {
	return v.change(ctx, func(ctx context.Context, c *Client) error {
		all, err := c.members(ctx)
		switch i := slices.IndexFunc(all, func(p etcddir.Peer) bool { return p.ID == id }); {
		case err != nil:
			return err
		case i < 0:
			return ErrGone
		case !all[i].IsLearner:
			return nil
		case !all[i].Started(): // it has the leader's log, but may not be able to apply it
			return rpctypes.ErrMemberLearnerNotReady
		}
		_, err = c.MemberPromote(ctx, id)
		return err
	})
}

// SetPeerURLs changes where the others look for a member.
func (v Voters) SetPeerURLs(ctx context.Context, id uint64, urls []string) error {
	return v.change(ctx, func(ctx context.Context, c *Client) error {
		_, err := c.MemberUpdate(ctx, id, urls)
		return err
	})
}

// MoveLeader must be given the leader's URL alone.
func (v Voters) MoveLeader(ctx context.Context, to uint64) error {
	return v.change(ctx, func(ctx context.Context, c *Client) error {
		_, err := c.MoveLeader(ctx, to)
		return err
	})
}
