package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// A Procedure is a command that changes where a host volume's data lies. It only plans, as a
// procedure.Procedure does: Run gives every one the same order of checking, asking and acting.
type Procedure func(context.Context, Situation) (*procedure.Plan, error)

// The commands that move a volume's data, beside rejoin and restore.
const (
	AdoptCommand   = "adopt"
	ReleaseCommand = "release"
	SetupCommand   = "setup"
	MoveCommand    = "move"
	RetireCommand  = "retire"
)

// Situation is what a procedure plans from.
type Situation struct {
	Volume *Volume
	Facts
	Phase Phase
	// Unfinished is the intent of an interrupted run, or zero.
	Unfinished procedure.Intent
	// Time names what this run sets aside.
	Time   string
	Dialog dialog.Dialog
	// Agreed means that the operator has.
	Agreed bool
}

func intentOf(rec *state.HostRecord) procedure.Intent {
	if rec.Moving == "" {
		return procedure.Intent{}
	}
	id, subdir, _ := strings.Cut(rec.MovingTo, "/")
	fsUUID, _ := uuid.Parse(id) // release has none
	return procedure.Intent{Command: rec.Moving, FSUUID: fsUUID, Subdir: subdir, Original: rec.Original}
}

func recordIntent(i procedure.Intent, rec *state.HostRecord) {
	rec.Moving, rec.MovingTo, rec.Released = i.Command, "", false
	if i.FSUUID != uuid.Nil {
		rec.MovingTo, rec.Original = i.FSUUID.String()+"/"+i.Subdir, i.Original
	}
}

// Run carries out a procedure, and then makes a pass, so that it needs no daemon.
func (v *Volume) Run(ctx context.Context, planner Procedure, d dialog.Dialog) error {
	confirm, agreed := d.Confirm, false
	d.Confirm = func(plan string) error {
		err := confirm(plan)
		agreed = err == nil
		return err
	}
	err := v.run(ctx, planner, d)
	if err != nil && agreed && !errors.Is(err, ErrBusy) && v.Unfinished(context.WithoutCancel(ctx)) != "" {
		return outcome.Unfinished.Mark(err)
	}
	return err
}

// Unfinished names the command that has begun on the volume and has not finished, or is "".
func (v *Volume) Unfinished(ctx context.Context) string {
	rec, _ := v.Load() // a pass reports either error
	r, _ := v.Record().Load(ctx)
	return cmp.Or(append(underway(r.Recovery), rec.Moving)...)
}

func underway(r record.Recovery) (commands []string) {
	for command, is := range map[string]bool{procedure.RejoinCommand: r.Rejoin.Underway(), procedure.RestoreCommand: r.Restore != record.Restore{}, SetupCommand: r.Setup.Begun, MoveCommand: r.Move.Underway()} {
		if is {
			commands = append(commands, command)
		}
	}
	slices.Sort(commands)
	return commands
}

func (v *Volume) run(ctx context.Context, planner Procedure, d dialog.Dialog) error {
	s := Situation{Volume: v, Dialog: d, Time: procedure.TimeInNames()}
	v.peers = &gate.PeerCache{}
	var agreed *procedure.Plan
	err := procedure.WhileBusy(ctx, d.Say, func() (err error) {
		agreed, err = s.planOnceStopped(ctx, planner)
		return err
	})
	if err != nil {
		return err
	}
	if err := d.Confirm(strings.Join(agreed.Text, "\n")); err != nil {
		return err
	}
	if agreed.End != nil {
		unlock, err := v.LockProcedure(ctx)
		if err != nil {
			return err
		}
		defer unlock()
	}
	var begun *procedure.Plan
	attempt := func(rec *state.HostRecord) error {
		s.Agreed = true
		plan, err := s.plan(ctx, planner, rec)
		if err != nil {
			return err
		} else if !slices.Equal(plan.Text, agreed.Text) {
			return gate.ErrChanged
		} else if err := procedure.RunAll(ctx, plan.Claim); err != nil {
			return err
		}
		if begun = plan; plan.OnlyEnds() {
			return nil
		}
		return v.carryOut(ctx, plan, rec)
	}
	err = procedure.WhileBusy(ctx, d.Say, func() error { return v.Locked(ctx, attempt) })
	if begun == nil {
		return err
	} else if begun.End != nil {
		return begun.End(ctx, err)
	}
	// After a failure too: the hold must end, unless the volume is Moving.
	_, passErr := v.Pass(context.WithoutCancel(ctx), UntilDone)
	return cmp.Or(err, passErr)
}

func (s Situation) plan(ctx context.Context, planner Procedure, rec *state.HostRecord) (*procedure.Plan, error) {
	s.Facts = s.Volume.Look(ctx, rec)
	if s.Unsure != nil {
		return nil, s.Unsure
	}
	s.Phase, s.Unfinished = Next(rec, s.Facts).Phase, intentOf(rec)
	return planner(ctx, s)
}

// planOnceStopped waits for this member, unless kubelet would only start it again.
func (s Situation) planOnceStopped(ctx context.Context, planner Procedure) (plan *procedure.Plan, err error) {
	var say sync.Once
	mayStop := func(err error) bool {
		running, is := errors.AsType[StillRunning](err)
		if !is || s.Dialog.Wait <= 0 || s.Volume.Launcher.HowToStop() != "" {
			return false
		}
		say.Do(func() {
			s.Dialog.Say(fmt.Sprintf("Waiting up to %s for etcd to stop: %s.", s.Dialog.Wait, running.Found))
		})
		return true
	}
	err = retry.While(ctx, 100*time.Millisecond, s.Dialog.Wait, mayStop, func() error {
		return s.Volume.Locked(ctx, func(rec *state.HostRecord) (err error) {
			plan, err = s.plan(ctx, planner, rec)
			return err
		})
	})
	return plan, err
}

func (v *Volume) carryOut(ctx context.Context, plan *procedure.Plan, rec *state.HostRecord) error {
	if plan.Intent != (procedure.Intent{}) {
		if err := v.begin(ctx, plan, rec); err != nil {
			return err
		}
	}
	err := procedure.RunAll(ctx, plan.Steps...)
	if err == nil {
		rec.Moving, rec.MovingTo, rec.Failure = "", "", ""
		rec.Released, rec.Paused = plan.Releases, rec.Paused && !plan.Releases
		if rec.Retired = rec.Retired && rec.Released; plan.Record != nil {
			plan.Record(rec)
		}
		err = v.Save(rec)
	}
	if err != nil && plan.Intent != (procedure.Intent{}) {
		r, loadErr := v.Record().Load(ctx)
		return fmt.Errorf("%w\nNothing is lost, and etcd is held down. %s", errors.Join(err, loadErr), HowToFinish(finisher(plan.Intent.Command, r.Recovery.Setup), v.Config.Name))
	}
	return err
}

// begin holds etcd down until the record does.
func (v *Volume) begin(ctx context.Context, plan *procedure.Plan, rec *state.HostRecord) error {
	lift, err := v.Launcher.Hold(ctx)
	if err != nil {
		return err
	}
	defer lift()
	if err := procedure.RunAll(ctx, plan.Prepare...); err != nil {
		return err
	}
	recordIntent(plan.Intent, rec)
	return v.Save(rec)
}

// LockProcedure keeps other procedures off the member. It fails with ErrBusy.
func (v *Volume) LockProcedure(ctx context.Context) (unlock func(), _ error) {
	unlock, err := v.Record().LockProcedure(ctx, 2*time.Second) // the daemon takes it for a moment
	if state.IsLocked(err) {
		return nil, ErrBusy
	}
	return unlock, err
}

// ErrBusy refuses a second procedure.
var ErrBusy = outcome.Refused.Errorf("another command is at work on this volume, maybe in the daemon; see: mountgate status")

// StillRunning is the refusal that waiting may fix.
type StillRunning struct{ *mounter.Refusal }

func (r StillRunning) Unwrap() error { return r.Refusal }

// finisher is the command that finishes an intent: a setup's moves are only a part of it.
func finisher(intent string, setup record.Setup) string {
	if setup.Begun && (intent == AdoptCommand || intent == ReleaseCommand && setup.GoesBack) {
		return SetupCommand
	}
	return intent
}

// MovesWithinDisk reports whether the intent is to move a disk's root into a subdirectory.
// A host volume never shows the root, where its manifests are kept.
func MovesWithinDisk(i procedure.Intent) bool { return i.Command == AdoptCommand && i.Original == "" }

// stopGrace is how long etcd has to hand its leadership over and leave.
const stopGrace = 8 * time.Second

// StopEtcd asks the launcher, and then signals what still runs, until it is down.
func (s Situation) StopEtcd(ctx context.Context, processes func() []int, checkDown procedure.Action) (wasUp bool, _ error) {
	if wasUp = len(processes()) > 0; wasUp {
		s.Dialog.Say("Stopping etcd.")
	}
	wasUp = s.Volume.Launcher.Stop(ctx) || wasUp
	return wasUp, etcd.Terminate(ctx, processes, stopGrace, func() error { return checkDown(ctx) })
}
