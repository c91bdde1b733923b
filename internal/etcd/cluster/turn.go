package cluster

import (
	"context"
	"errors"
	"hash/crc32"
	"slices"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/retry"
)

// Turn is one node's right to replace its member while no other node does. It is a lease with no key, so it
// changes no revision, and expires if its holder dies. The id's high half marks it, and the low half names the node.
type Turn struct {
	voters Voters
	id     int64
}

const (
	turnMark       = 0x6d677465
	turnTTL        = 10 // seconds
	renewTurnEvery = 2 * time.Second
)

// Why a turn has not been taken.
var (
	ErrTurnTaken = errors.New("another member's rejoin, removal or defragmentation is under way")
	ErrNoLeases  = errors.New("the cluster has an alarm, and grants no lease")
)

// TurnOf returns the turn of the node with these peer URLs. A run that follows a killed one thus need not wait.
func (v Voters) TurnOf(peerURLs []string) Turn {
	node := crc32.ChecksumIEEE([]byte(strings.Join(slices.Sorted(slices.Values(peerURLs)), ",")))
	return Turn{v, turnMark<<32 | int64(node)}
}

// Take gets or renews the turn. A member lists every lease that was granted before the one it has just
// granted, so of two nodes that try at once, at least one sees the other, and gives way.
func (t Turn) Take(ctx context.Context) (refusal error) {
	err := t.voters.change(ctx, func(ctx context.Context, c *Client) error {
		err := t.take(ctx, etcdserverpb.NewLeaseClient(c.conn))
		if errors.Is(err, ErrNoLeases) {
			refusal, err = err, nil
		}
		return err
	})
	return errors.Join(err, refusal)
}

func (t Turn) take(ctx context.Context, leases etcdserverpb.LeaseClient) error {
	err := t.checkFree(ctx, leases)
	if err == nil {
		_, err = leases.LeaseGrant(ctx, &etcdserverpb.LeaseGrantRequest{ID: t.id, TTL: turnTTL})
	}
	switch known := rpctypes.Error(err); {
	case errors.Is(known, rpctypes.ErrNoSpace), errors.Is(known, rpctypes.ErrCorrupt):
		return ErrNoLeases
	case errors.Is(known, rpctypes.ErrLeaseExist):
		err = t.renew(ctx, leases)
	}
	if err == nil {
		err = t.checkFree(ctx, leases)
	}
	if errors.Is(err, ErrTurnTaken) {
		_, _ = leases.LeaseRevoke(ctx, &etcdserverpb.LeaseRevokeRequest{ID: t.id}) // there may be none
	}
	return err
}

// checkFree goes by the time that a lease has left: under CORRUPT, an expired one stays listed.
func (t Turn) checkFree(ctx context.Context, leases etcdserverpb.LeaseClient) error {
	all, err := leases.LeaseLeases(ctx, &etcdserverpb.LeaseLeasesRequest{})
	if err != nil {
		return err
	}
	for _, lease := range all.Leases {
		if lease.ID>>32 != turnMark || lease.ID == t.id {
			continue
		}
		left, err := leases.LeaseTimeToLive(ctx, &etcdserverpb.LeaseTimeToLiveRequest{ID: lease.ID})
		if err != nil {
			return err
		} else if left.TTL > 0 {
			return ErrTurnTaken
		}
	}
	return nil
}

func (t Turn) renew(ctx context.Context, leases etcdserverpb.LeaseClient) error {
	stream, err := leases.LeaseKeepAlive(ctx)
	if err != nil {
		return err
	}
	_ = stream.Send(&etcdserverpb.LeaseKeepAliveRequest{ID: t.id}) // Recv has the cause
	answer, err := stream.Recv()
	if err == nil && answer.TTL <= 0 {
		return rpctypes.ErrLeaseNotFound
	}
	return err
}

// turnByClock returns when a member may next be removed under an alarm, when no lease is to be had. etcd has no removal
// that depends on the list, so two that read it at the same moment would both go ahead. Each member gets its own second.
func turnByClock(id uint64, list []etcddir.Peer, now time.Time) time.Time {
	var own, round time.Duration
	for _, p := range list {
		if round += time.Second; p.ID < id {
			own += time.Second
		}
	}
	return now.Add(-own).Truncate(round).Add(round + own)
}

// IsAnothers reports whether another node is known to have its turn.
func (t Turn) IsAnothers(ctx context.Context) bool {
	return errors.Is(t.once(ctx, t.checkFree), ErrTurnTaken)
}

// Keep renews the turn until ctx ends. It does not bring back one that has been released.
func (t Turn) Keep(ctx context.Context) {
	retry.Every(ctx, renewTurnEvery, func() { _ = t.once(ctx, t.renew) })
}

// Release ends the turn, even if ctx has ended. If that fails, the lease expires.
func (t Turn) Release(ctx context.Context) {
	_ = t.once(context.WithoutCancel(ctx), func(ctx context.Context, leases etcdserverpb.LeaseClient) error {
		_, err := leases.LeaseRevoke(ctx, &etcdserverpb.LeaseRevokeRequest{ID: t.id})
		return err
	})
}

// once makes a call through one voter after another, until one has answered it.
func (t Turn) once(ctx context.Context, call func(context.Context, etcdserverpb.LeaseClient) error) (err error) {
	for _, url := range t.voters.URLs {
		limited, stop := context.WithTimeout(ctx, renewTurnEvery)
		err = t.voters.try(limited, url, func(ctx context.Context, c *Client) error { return call(ctx, etcdserverpb.NewLeaseClient(c.conn)) })
		if stop(); err == nil || errors.Is(err, ErrTurnTaken) || errors.Is(err, rpctypes.ErrLeaseNotFound) {
			break
		}
	}
	return err
}
