package volume

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What the daemon does by itself for a rejoin or a restore.

// A member that is lost again this soon has a cause that another rejoin would not cure.
const repeatedWithin = time.Hour

func (r *recovery) isRepeated(lostAt time.Time) bool {
	return !r.Rejoin.underway() && lostAt.Sub(r.Unasked).Abs() < repeatedWithin
}

// OwesRejoin reports whether a rejoin of this node's own has yet to be finished.
func (v *Volume) OwesRejoin() bool {
	r, _ := v.recoveries.Load(v.Config.Name)
	return r.Rejoin.underway()
}

var errNotLost = errors.New("the member is not lost")

// RejoinUnasked is onLoss: rejoin, for a loss that began at lostAt. It leaves in status why it has not gone ahead.
func (v *Volume) RejoinUnasked(ctx context.Context, lostAt time.Time) error {
	name := v.Config.Name
	if r, _ := v.recoveries.Load(name); r.isRepeated(lostAt) {
		v.noteRecovery(name, func(r *recovery) {
			r.Obstacle = &mounter.Warning{
				Reason: RejoinRepeated, Found: "the member is lost again, within an hour of its rejoin at " + r.Unasked.Format(time.DateTime),
				Next: "Find what destroys its data. Then run: " + words.Command(rejoinCommand, name),
			}
		})
		return nil
	}
	say := func(line string) { klog.InfoS("Rejoin: "+line, "volume", name) }
	dialog := Dialog{Say: say, Progress: func(string, int64, int64) {}, Conclude: func(lines ...string) { say(lines[0]) }}
	dialog.Confirm = func(plan string) error {
		klog.InfoS("Rejoining unasked", "volume", name, "plan", plan)
		return nil
	}
	err := v.Run(ctx, rejoinIfLost, dialog)
	switch {
	case errors.Is(err, errNotLost), ctx.Err() != nil:
		return nil //nolint:nilerr // nothing is lost, or the daemon is ending
	case errors.Is(err, errOvertaken):
		v.noteRecovery(name, func(r *recovery) { r.Rejoin, r.Obstacle = rejoining{}, nil })
		return nil
	case err != nil:
		w := mounter.Warning{Reason: RejoinWaits, Found: "the member has not been replaced yet: " + err.Error(), Next: "It is tried again"}
		if refusal, refused := errors.AsType[*mounter.Refusal](err); refused {
			w.Found, w.Next = "the member has not been replaced yet: "+refusal.Found, refusal.Next
		}
		v.noteRecovery(name, func(r *recovery) { r.Obstacle = &w })
	}
	return err
}

// rejoinIfLost looks again under the lock: the data may have been put back.
func rejoinIfLost(ctx context.Context, s Situation) (*Plan, error) {
	if s.Unfinished.Command == restoreCommand || s.Phase == Paused || !s.OwesRejoin() && !s.Holds && !s.logIsLost(ctx) {
		return nil, errNotLost
	}
	if s.Running && !s.OwesRejoin() {
		return nil, fmt.Errorf("etcd still runs on what it had, and is not stopped unasked; to replace it now, run: %s", words.Command(rejoinCommand, s.Name))
	}
	return Rejoin(RejoinOptions{Timeout: 10 * time.Minute, unasked: true})(ctx, s)
}

// Home returns the volume that has the data directory of this volume's etcd.
func (v *Volume) Home() *Volume {
	settings, _ := v.Launcher.Etcd()
	if home := v.Launcher.VolumeOf(settings.DataDir); home != nil {
		return home
	}
	return v
}

// logIsLost reports whether the log lies on another volume, which is to be rejoined.
func (s Situation) logIsLost(ctx context.Context) bool {
	settings, _ := s.Launcher.Etcd()
	other := s.Launcher.VolumeOf(settings.WALDir)
	if other == nil || other.Config.Name == s.Name || other.OnLoss != Replace {
		return false
	}
	report, _ := other.Status(ctx)
	return report.Refusal != nil && slices.Contains(Verdicts, report.Refusal.Reason)
}

// FollowRestore wakes a node that was restored long before its peers. With no quorum its control plane
// has kept failing, and kubelet would wait up to five minutes. It reports whether it has done so.
func (v *Volume) FollowRestore(ctx context.Context) (woken bool) {
	r, _ := v.recoveries.Load(v.Config.Name)
	if r.OwesStart {
		v.startForKilled(ctx)
	}
	if !r.AwaitsQuorum {
		return false
	}
	report, _ := v.Status(ctx)
	settings, err := v.Launcher.Etcd()
	m, _ := v.marks.Load(v.Config.Name)
	if err != nil || report.State != mounter.StateOpen || m.Member == nil {
		return false
	}
	if report.Members.Running() == nil {
		answers, _ := settings.Ask(ctx, m.Member.PeerURLs)
		if woken = !r.Woken && slices.ContainsFunc(answers, func(a etcd.Answer) bool { return a.ClusterID == m.Member.ClusterID }); woken {
			v.noteRecovery(v.Config.Name, func(r *recovery) { r.Woken = true })
		}
	} else if woken = cluster.Probe(ctx, settings, settings.OwnClientURLs()[0]).Err == nil; woken {
		v.noteRecovery(v.Config.Name, func(r *recovery) { r.AwaitsQuorum = false })
	}
	if woken {
		v.Launcher.Wake(ctx)
	}
	return woken
}
