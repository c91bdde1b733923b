package recovery

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// How a rejoin or a restore stops etcd, and starts it again.

// processes lists this member's etcds. One whose files have been deleted still holds its lock.
func (s *site) processes() (pids []int) {
	holders, _ := etcddir.HoldersOn(s.data.facts.Report.Device) // CheckStopped has the last word
	for _, pid := range holders {
		if running, err := etcd.FromProcess(pid); err == nil && running.Name == s.member.Settings.Name {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (s *site) Runs() bool { return len(s.processes()) > 0 }

// Stop freezes first, because kubelet may ignore the withdrawn manifest and start it again.
func (s *site) Stop(ctx context.Context) (err error) {
	if !s.data.IsBlank() {
		if err := s.data.dirs.Freeze(); err != nil {
			return err
		}
	}
	if s.stopped, err = s.StopEtcd(ctx, s.processes, s.member.CheckStopped); s.stopped {
		s.oweStart(ctx, true)
	}
	return err
}

func (s *site) CanJoin(roster etcd.Roster) error { return s.Volume.Launcher.CanJoin(roster) }

func (s *site) Join(ctx context.Context, roster etcd.Roster) error {
	return s.Volume.Launcher.Join(ctx, roster)
}

func (s *site) Joined(ctx context.Context) error {
	return procedure.RunAll(ctx, s.Volume.Launcher.Joined, s.pass)
}

// Ready may stop kubelet.
func (s *site) Ready(ctx context.Context, restored bool) error {
	s.oweStart(ctx, true)
	return s.Volume.Launcher.Ready(ctx, restored)
}

// oweStart is for the daemon, in case this process is killed. A record that cannot be saved must not keep etcd down.
func (s *site) oweStart(ctx context.Context, owed bool) {
	s.owesStart = owed
	_ = record.Update(ctx, s.member.Record, func(r *record.Record) { r.Recovery.OwesStart = owed })
}

func (s *site) pass(ctx context.Context) (errs error) {
	for _, p := range slices.Backward(s.gated()) {
		_, err := p.volume.Pass(ctx, volume.UntilDone)
		errs = errors.Join(errs, err)
	}
	return errs
}

func (s *site) Start(ctx context.Context, failure error) (byHand string, err error) {
	defer s.oweStart(ctx, false)
	if failure != nil {
		if s.pass(ctx) == nil && s.stopped {
			_ = s.Ready(ctx, false)
		}
		if s.owesStart || s.Record.Recovery.OwesStart { // a unit waits for the gate again
			s.Volume.Launcher.Start(ctx)
		}
		return "", failure
	}
	for _, p := range s.gated() {
		err = errors.Join(err, p.volume.Node.AcknowledgeRollback(ctx, p.volume.Config.Name))
	}
	notListedYet := func(err error) bool { return mounter.RefusedFor(err, verdict.Missing) }
	err = errors.Join(err, retry.While(ctx, 200*time.Millisecond, 15*time.Second, notListedYet, func() error { return s.pass(ctx) }))
	if byHand = s.Volume.Launcher.Start(ctx); err != nil {
		err = fmt.Errorf("%w\n%s", err, volume.HowToFinish(s.command, s.Name))
	}
	return byHand, err
}
