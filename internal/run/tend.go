package run

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/status"
)

// What a keeper does while its etcd runs: members follow replicas.

// How often it looks at a cluster that is as it should be, and at one that is not.
const settledEvery, unsettledEvery = 10 * time.Second, 300 * time.Millisecond

// tend returns how long nothing needs doing.
func (k *keeper) tend(ctx context.Context) time.Duration {
	if k.mustStopForRestore(ctx) {
		k.trouble(k.Stop(ctx))
		return 0
	}
	settled, err := k.settle(ctx)
	if ctx.Err() == nil {
		k.trouble(err)
	}
	switch {
	case settled && err == nil:
		return settledEvery
	case k.now.served || err != nil:
		return time.Second
	}
	return unsettledEvery
}

func (k *keeper) settle(ctx context.Context) (settled bool, _ error) {
	if k.promote {
		if err := k.finishRejoin(ctx); err != nil {
			return false, fmt.Errorf("the new member does not vote yet: %w", err)
		}
		k.promote = false
	}
	o := k.overview(ctx, k.now.known)
	k.metrics.SetCluster(k.Name(), o)
	i := slices.IndexFunc(o.Members, func(m cluster.Member) bool { return m.ID != 0 && k.pod.nameOf(m.Peer) == k.Name() })
	if i < 0 || o.Members[i].Status.Err != nil {
		return false, nil //nolint:nilerr // it has yet to serve, which is no trouble
	}
	own := o.Members[i]
	if !k.now.served {
		k.now.served, k.now.exited, k.exits = true, hold{}, exitBackoff
		_ = k.judge(ctx) // which records the member, where no driver does
		k.now.files, k.now.known = k.finding.Files, k.finding.Record.Known()
	}
	if k.now.listed = slices.Equal(own.PeerURLs, k.settings.PeerURLs); !k.now.listed {
		return false, k.updateURL(ctx, o, own)
	}
	if own.Status.Leader != own.ID {
		return !slices.ContainsFunc(o.Members, k.isDroppedBy(k.pod.lastSeen())), nil
	}
	return k.shrink(ctx, o)
}

// overview asks the set's pods, and the peers that the record has. Any goroutine may call it.
func (k *keeper) overview(ctx context.Context, known record.Member) status.Overview {
	if k.pod.lastSeen().Name != "" {
		known.PeerURLs = nil // some may have been scaled away, and the members name the rest
	}
	return status.OverviewOf(ctx, k.pod.settings(), record.Member{PeerURLs: known.PeerURLs, ClusterID: k.here().ClusterID})
}

// here is the member in the data directory, or zero.
func (k *keeper) here() etcddir.Member {
	members, _ := etcddir.Find(k.settings.DataDir.Host) // the check reports that
	return *cmp.Or(members.At("."), &etcddir.Member{})
}

// updateURL follows a change of etcd's flag, as from http to https. Until then the pod is not ready, so a rollout waits.
func (k *keeper) updateURL(ctx context.Context, o status.Overview, own cluster.Member) error {
	ctx, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	voters := cluster.Voters{Settings: k.settings, ClusterID: o.ClusterID, URLs: o.Serving(0), Waiting: func(error) {}}
	if err := voters.SetPeerURLs(ctx, own.ID, k.settings.PeerURLs); err != nil {
		return fmt.Errorf("the member's peer URL could not be changed: %w", err)
	}
	k.tell(ctx, channel.Event{Reason: "PeerURLChanged", Message: "The member's peer URL is now " + k.settings.PeerURLs[0] + "."})
	return nil
}

func (k *keeper) isDroppedBy(set statefulset.Set) func(cluster.Member) bool {
	return func(m cluster.Member) bool { return set.Drops(k.pod.nameOf(m.Peer)) }
}

// shrink is the leader's job. A member is removed only because replicas says so just now, and never because its pod is gone.
func (k *keeper) shrink(ctx context.Context, o status.Overview) (done bool, _ error) {
	if !slices.ContainsFunc(o.Members, k.isDroppedBy(k.pod.lastSeen())) {
		return true, nil
	}
	set, err := k.pod.ask(ctx)
	var removed cluster.Member
	if err == nil {
		removed, done, err = procedure.Shrink(ctx, k.settings, o.View, k.isDroppedBy(set))
	}
	if removed.ID != 0 {
		k.tell(ctx, channel.Event{Reason: "MemberRemoved", Message: fmt.Sprintf("Removed member %s of pod %s, because replicas is %d.", removed.MemberID(), k.pod.nameOf(removed.Peer), set.Replicas)})
	}
	if err != nil {
		return false, fmt.Errorf("a member that was scaled away has yet to be removed: %w", err)
	}
	retry.Wake(k.wake)
	return done, nil
}
