package recovery

import (
	"context"
	"errors"
	"slices"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What the daemon does by itself for a rejoin or a restore.

// RejoinAutomatically is onLoss: rejoin. It leaves in status why it has not gone ahead.
func RejoinAutomatically(ctx context.Context, v *volume.Volume, automatic *procedure.Automatic) error {
	name := v.Config.Name
	log := dialog.Unattended(func(line string) { klog.InfoS("Rejoin: "+line, "volume", name) })
	end := func(audit.Ending) {}
	log.Confirm = func(plan string) error {
		end = v.Log.Begin(name, procedure.RejoinCommand, audit.Gate, "the rejoin of onLoss: rejoin")
		klog.InfoS("Rejoining automatically", "volume", name, "plan", plan)
		return nil
	}
	err := v.Run(ctx, onVolume(procedure.RejoinCommand, procedure.CannotRejoin, automatic.Rejoin()), log)
	end(audit.Ending{Outcome: outcome.Of(err, outcome.Failed), Result: outcome.ProblemOf(err).Message})
	if err == nil || errors.Is(err, procedure.ErrNotLost) || ctx.Err() != nil {
		return nil //nolint:nilerr // nothing is lost, or the daemon is ending
	} else if errors.Is(err, procedure.ErrOvertaken) {
		return noteIfIdle(ctx, v, func(r *record.Recovery) { r.Rejoin, r.Obstacle = record.Rejoin{}, nil })
	}
	w := mounter.Warning{Reason: procedure.RejoinWaits, Found: err.Error(), Next: "It is retried automatically"}
	if refusal, refused := errors.AsType[*mounter.Refusal](err); refused {
		w.Found, w.Next = refusal.Found, refusal.Next
	}
	if w.Found = "the member has not been replaced yet: " + w.Found; mounter.RefusedFor(err, procedure.RejoinRepeated) {
		w.Reason = procedure.RejoinRepeated
	}
	return errors.Join(err, noteIfIdle(ctx, v, func(r *record.Recovery) { r.Obstacle = &w }))
}

// noteIfIdle changes the record, unless a procedure is at work.
func noteIfIdle(ctx context.Context, v *volume.Volume, change func(*record.Recovery)) error {
	unlock, err := v.Record().LockProcedure(ctx, 0)
	if err != nil {
		return nil // that keeps the record up to date
	}
	defer unlock()
	return record.Update(ctx, v.Record(), func(r *record.Record) { change(&r.Recovery) })
}

// StartIfOwed starts what a command has stopped, if that command is gone. The gate still decides whether etcd may run.
func StartIfOwed(ctx context.Context, v *volume.Volume) error {
	r, err := v.Record().Load(ctx)
	if phase, _ := v.Recorded(); !r.Recovery.OwesStart || phase == volume.Paused {
		return err
	}
	owed := false
	if err = noteIfIdle(ctx, v, func(r *record.Recovery) { owed = r.OwesStart }); !owed {
		return err
	}
	v.Launcher.Start(ctx)
	return noteIfIdle(ctx, v, func(r *record.Recovery) { r.OwesStart = false })
}

// FollowRestore wakes a node that was restored long before its peers. With no quorum its control plane
// has kept failing, and kubelet would wait up to five minutes. It reports whether it has done so.
func FollowRestore(ctx context.Context, v *volume.Volume) (woken bool, err error) {
	r, err := v.Record().Load(ctx)
	if !r.Recovery.AwaitsQuorum {
		return false, err
	}
	report, _ := v.Status(ctx) // the daemon's own pass reports the error
	settings, err := v.Launcher.Etcd()
	if err != nil || report.State != mounter.StateOpen {
		return false, err
	}
	if report.Members.Running() == nil {
		answers, _ := settings.Ask(ctx, r.Known().PeerURLs)
		if woken = !r.Recovery.Woken && slices.ContainsFunc(answers, func(a etcd.Answer) bool { return a.ClusterID == r.Known().ClusterID }); woken {
			err = noteIfIdle(ctx, v, func(r *record.Recovery) { r.Woken = true })
		}
	} else if woken = cluster.Probe(ctx, settings, settings.OwnClientURLs()[0]).Err == nil; woken {
		err = noteIfIdle(ctx, v, func(r *record.Recovery) { r.AwaitsQuorum = false })
	}
	if woken {
		v.Launcher.Wake(ctx)
	}
	return woken, err
}
