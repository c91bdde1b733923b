// Package recovery is the host's site for a rejoin and a restore: a volume's disks, and what starts its etcd.
package recovery

import (
	"cmp"
	"context"
	"errors"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// site is the procedure.Site of a host volume, and of the one that has its WAL.
type site struct {
	volume.Situation
	command string
	member  procedure.Member
	// data is etcd's data directory. wal is nil unless that has a directory of its own.
	data, wal *part
	// stopped means that this run has stopped an etcd, and owesStart that it has stopped that or kubelet.
	stopped, owesStart bool
}

// Rejoin is procedure.Rejoin, for a host volume.
func Rejoin(options procedure.RejoinOptions) volume.Procedure {
	return onVolume(procedure.RejoinCommand, procedure.CannotRejoin, procedure.Rejoin(options))
}

// Restore is procedure.Restore, for a host volume.
func Restore(options procedure.RestoreOptions) volume.Procedure {
	return onVolume(procedure.RestoreCommand, procedure.CannotRestore, procedure.Restore(options))
}

func onVolume(command string, refusal mounter.Reason, plan procedure.Procedure) volume.Procedure {
	return func(ctx context.Context, situation volume.Situation) (*procedure.Plan, error) {
		s := &site{Situation: situation, command: command}
		if err := s.gather(ctx); err != nil {
			return nil, procedure.Refuse(s.Name, refusal, err)
		}
		return plan(ctx, s.member)
	}
}

// gather checks all that both commands need of this node.
func (s *site) gather(ctx context.Context) error {
	v := s.Volume
	settings, err := v.Launcher.Etcd()
	if err != nil && s.command == procedure.RestoreCommand {
		settings, err = v.Etcd(s.Record, false) // it needs no launcher, so how etcd last ran will do
	}
	switch unfinished := s.Unfinished.Command; {
	case s.Phase == volume.Released || s.Phase == volume.Paused:
		verb := map[volume.Phase]string{volume.Released: volume.AdoptCommand, volume.Paused: "resume"}[s.Phase]
		return procedure.Obstacle("the volume is "+string(s.Phase), "First run: "+words.Command(verb, s.Name))
	case unfinished != "" && unfinished != procedure.RejoinCommand && unfinished != procedure.RestoreCommand:
		return s.UnfinishedMove()
	case err != nil:
		return procedure.Obstacle("how etcd is started is not known: "+err.Error(), "Put its manifest or its unit in place")
	}
	rejoin := "run: " + words.Command(procedure.RejoinCommand, s.Name)
	s.member = procedure.Member{
		Name: s.Name, Site: s, Record: v.Record(), Settings: settings, Backups: v.Backups, Scratch: v.Scratch(),
		Recovery: s.Record.Recovery, Unfinished: s.Unfinished.Command, Dialog: s.Dialog, Time: s.Time,
		HowToRestore: "restore the cluster: " + words.Command(procedure.RestoreCommand, s.Name), HowToReadmit: rejoin, HowToRepeat: rejoin,
		HowToClean: words.Command("clean", s.Name), HowToSeeAll: "run: mountgate status --cluster",
	}
	if err := s.member.CheckSettings(); err != nil {
		return err
	} else if err := s.findParts(ctx); err != nil {
		return err
	}
	if s.member.Data = &s.data.Dir; s.wal != nil {
		s.member.WAL = &s.wal.Dir
	}
	for _, p := range s.gated() {
		r, err := p.volume.Record().Load(ctx)
		if err != nil {
			return err
		}
		m := &s.member
		m.Revision, m.Lost, m.Suspect = max(m.Revision, r.Revision), m.Lost || p.facts.Holds, m.Suspect || p.facts.Verdict != nil
		if known := r.Known(); r.Member != nil && m.Known.ClusterID == "" { // only the volume with the WAL knows the ids
			known.Version = cmp.Or(known.Version, m.Known.Version)
			m.Known = known
		}
	}
	return nil
}

// gated returns one part for each volume that has any, the data directory's first.
func (s *site) gated() []*part {
	if s.wal == nil || s.wal.volume == nil || s.wal.volume == s.data.volume {
		return []*part{s.data}
	}
	return []*part{s.data, s.wal}
}

func (s *site) Remark(ctx context.Context, change func(*record.Mark, etcddir.Place)) (errs error) {
	for _, p := range s.gated() {
		errs = errors.Join(errs, record.Update(ctx, p.volume.Record(), func(r *record.Record) { change(&r.Mark, p.dirs.Place) }))
	}
	return errs
}
