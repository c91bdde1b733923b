package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// A Procedure is a command that changes where a member's data lies. It only
// plans: Run gives every procedure the same order of checking, asking and acting.
//
// A new one is a file of this package, with a function that returns a Procedure.
// It checks all that can fail, and changes nothing. It is called again after the
// question, and once more after any interruption, when Situation has its intent.
type Procedure func(context.Context, Situation) (*Plan, error)

// Situation is what a procedure plans from.
type Situation struct {
	*Volume
	Facts
	Phase Phase
	// Unfinished is the intent of an interrupted run, or zero.
	Unfinished Intent
	// Time names what this run sets aside.
	Time   string
	Dialog Dialog
	agreed bool
	// stops means that the plan will stop etcd, which may therefore still run.
	stops bool
}

// journalOf says how a filesystem may be looked into. After a crash only a replay
// shows it whole, but nothing is written to another's before the operator has agreed.
func (s Situation) journalOf(fsUUID uuid.UUID) kmount.Journal {
	if s.agreed || fsUUID == s.Report.FSUUID || s.Request.Made(fsUUID) {
		return kmount.ReplayJournal
	}
	return kmount.SkipJournal
}

// Plan is what a procedure will do. Every step can be repeated.
type Plan struct {
	// Text is what the operator agrees to.
	Text []string
	// Claim comes first, while etcd still runs. Like the procedure itself, it may return busy.
	Claim Action
	// Prepare runs with etcd held down, and changes nothing that etcd would see.
	// If it fails or is interrupted, etcd goes on as before.
	Prepare []Action
	// Intent, if set, is recorded next. From then on the volume is Moving, and
	// etcd stays down until a run has finished. A plan without one holds nothing.
	Intent Intent
	Steps  []Action
	// Verify comes last, and fails the run if etcd must not start yet.
	Verify Action
	// Releases means that the gate serves the volume no more.
	Releases bool
	// End, if set, takes the place of the pass that ends a run, and runs with the volume
	// unlocked. It is given the run's error. Two such runs never overlap.
	End func(ctx context.Context, failure error) error
}

// onlyEnds reports whether all the work is End's. The record then stays as it is: End may have an intent to finish.
func (p *Plan) onlyEnds() bool { return p.End != nil && len(p.Steps) == 0 && p.Verify == nil }

// Action is one repeatable step of a plan.
type Action func(context.Context) error

// Intent is what an unfinished procedure has on record.
type Intent struct {
	Command string // the one that finishes it
	// The data is on its way to this directory of this filesystem. With no FSUUID, only Command is recorded.
	FSUUID uuid.UUID
	Subdir string
	// Original is where the source of a copy is set aside.
	Original string
}

func intentOf(rec *state.HostRecord) Intent {
	if rec.Moving == "" {
		return Intent{}
	}
	id, subdir, _ := strings.Cut(rec.MovingTo, "/")
	fsUUID, _ := uuid.Parse(id) // release has none
	return Intent{Command: rec.Moving, FSUUID: fsUUID, Subdir: subdir, Original: rec.Original}
}

func (i Intent) writeTo(rec *state.HostRecord) {
	rec.Moving, rec.MovingTo, rec.Released = i.Command, "", false
	if i.FSUUID != uuid.Nil {
		rec.MovingTo, rec.Original = i.FSUUID.String()+"/"+i.Subdir, i.Original
	}
}

// Dialog is how a procedure talks to its operator.
type Dialog struct {
	// Confirm is shown the plan, with no lock held. Its error changes nothing.
	Confirm  func(plan string) error
	Progress treecopy.Progress
	// Say tells of a wait, or of something that is left to do.
	Say func(string)
	// Conclude is given the last words of a run that has succeeded, if it has any.
	Conclude func(lines ...string)
	// Wait is how long to wait for an etcd that is being stopped.
	Wait time.Duration
}

func timeInNames() string { return time.Now().UTC().Format("20060102T150405") }

var errChanged = errors.New("the volume is no longer as the plan found it, so nothing was changed; to see the new plan, run this again")

// Run carries out a procedure, and then makes a pass, so that it needs no daemon.
func (v *Volume) Run(ctx context.Context, procedure Procedure, dialog Dialog) error {
	s := Situation{Volume: v, Dialog: dialog, Time: timeInNames()}
	v.hearing = &hearing{}
	var agreed *Plan
	err := dialog.whileBusy(ctx, func() (err error) {
		agreed, err = s.planOnceStopped(ctx, procedure)
		return err
	})
	if err != nil {
		return err
	}
	if err := dialog.Confirm(strings.Join(agreed.Text, "\n")); err != nil {
		return err
	}
	if agreed.End != nil {
		unlock, err := v.lockRecovery(ctx)
		if err != nil {
			return err
		}
		defer unlock()
	}
	var begun *Plan
	attempt := func(rec *state.HostRecord) error {
		s.agreed = true
		plan, err := s.plan(ctx, procedure, rec)
		if err != nil {
			return err
		} else if !slices.Equal(plan.Text, agreed.Text) {
			return errChanged
		} else if err := runAll(ctx, []Action{plan.Claim}); err != nil {
			return err
		}
		if begun = plan; plan.onlyEnds() {
			return nil
		}
		return v.carryOut(ctx, plan, rec)
	}
	err = dialog.whileBusy(ctx, func() error { return v.locked(ctx, attempt) })
	if begun == nil {
		return err
	} else if begun.End != nil {
		return begun.End(ctx, err)
	}
	// After a failure too: the hold must end, unless the volume is Moving.
	_, passErr := v.Pass(context.WithoutCancel(ctx), UntilDone)
	return cmp.Or(err, passErr)
}

func (s Situation) plan(ctx context.Context, procedure Procedure, rec *state.HostRecord) (*Plan, error) {
	s.Facts = s.look(ctx, rec)
	if s.Unsure != nil {
		return nil, s.Unsure
	}
	s.Phase, s.Unfinished = Next(rec, s.Facts).Phase, intentOf(rec)
	return procedure(ctx, s)
}

// planOnceStopped waits for this member, unless kubelet would only start it again.
func (s Situation) planOnceStopped(ctx context.Context, procedure Procedure) (*Plan, error) {
	for deadline, said := time.Now().Add(s.Dialog.Wait), false; ; said = true {
		var plan *Plan
		err := s.locked(ctx, func(rec *state.HostRecord) (err error) {
			plan, err = s.plan(ctx, procedure, rec)
			return err
		})
		running, waiting := errors.AsType[stillRunning](err)
		if !waiting || s.Launcher.HowToStop() != "" || time.Now().After(deadline) {
			return plan, err
		}
		if !said {
			s.Dialog.Say(fmt.Sprintf("Waiting up to %s for etcd to stop: %s.", s.Dialog.Wait, running.Found))
		}
		select {
		case <-ctx.Done():
			return nil, err
		case <-time.After(100 * time.Millisecond):
		}
	}
}

func (v *Volume) carryOut(ctx context.Context, plan *Plan, rec *state.HostRecord) error {
	if plan.Intent != (Intent{}) {
		if err := v.begin(ctx, plan, rec); err != nil {
			return err
		}
	}
	err := runAll(ctx, append(plan.Steps, plan.Verify))
	if err == nil {
		rec.Moving, rec.MovingTo, rec.Failure = "", "", ""
		rec.Released, rec.Paused = plan.Releases, rec.Paused && !plan.Releases
		err = v.records.Save(rec)
	}
	if err != nil && plan.Intent != (Intent{}) {
		return fmt.Errorf("%w\nNothing is lost, and etcd is held down. %s", err, howToFinish(v.finisher(plan.Intent.Command), v.Config.Name))
	}
	return err
}

// begin holds etcd down until the record does.
func (v *Volume) begin(ctx context.Context, plan *Plan, rec *state.HostRecord) error {
	lift, err := v.Launcher.Hold(ctx)
	if err != nil {
		return err
	}
	defer lift()
	if err := runAll(ctx, plan.Prepare); err != nil {
		return err
	}
	plan.Intent.writeTo(rec)
	return v.records.Save(rec)
}

func runAll(ctx context.Context, actions []Action) error {
	for _, action := range actions {
		if action == nil {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := action(ctx); err != nil {
			return err
		}
	}
	return nil
}

// stillRunning is the refusal that waiting may cure.
type stillRunning struct{ *mounter.Refusal }

func (r stillRunning) Unwrap() error { return r.Refusal }

// checkStopped refuses if an etcd holds one of the members, which lie below top.
func (s Situation) checkStopped(members etcddir.Members, top string) error {
	running := members.Running()
	if running == nil {
		return nil
	}
	how := cmp.Or(s.Launcher.HowToStop(), "stop its unit or, if kubelet does not stop its container, use crictl stop")
	return stillRunning{s.refusal(mounter.InUse, running.HeldBy(top), "Stop etcd first: "+how)}
}

// checkStoppedOrStops is checkStopped for a plan.
func (s Situation) checkStoppedOrStops(members etcddir.Members, top string) error {
	if s.stops {
		return nil
	}
	return s.checkStopped(members, top)
}

// stoppedIn is checkStopped as a step, on a fresh search of dir.
func (s Situation) stoppedIn(dir string) Action {
	return func(context.Context) error {
		members, err := findThroughLinks(dir)
		if err != nil {
			return err
		}
		return s.checkStopped(members, dir)
	}
}

// withRoot stages the disk, and runs work on its root. Nothing is published.
func (s Situation) withRoot(ctx context.Context, request mounter.Volume, work func(root *kmount.Dir, staged mounter.Report) error) error {
	if err := s.stage(ctx, request); err != nil {
		return err
	}
	report, err := s.inspect(ctx, request.ID)
	if err != nil || report.Subdir == "" {
		return errors.Join(err, errors.New("the volume's record could not be saved; free space in the state directory"))
	}
	root, err := kmount.Open(request.Staging)
	if err != nil {
		return err
	}
	defer root.Close()
	if !root.Mounted || root.Broken || root.Device != report.Device {
		return fmt.Errorf("%s lost its mount meanwhile", request.Staging)
	}
	return work(root, report)
}

// checkNoMountBelow refuses a tree that could not be copied or renamed as one.
func (s Situation) checkNoMountBelow() error {
	below, err := kmount.MountsBelow(s.DataDir)
	if len(below) > 0 {
		return s.refusal(mounter.TargetOccupied, below[0]+" is a mount inside dataDir", untouched+"If that is etcd's disk, make it the volume's dataDir; if not, unmount it")
	}
	return err
}

func noRoom(where string, need, free int64) error {
	return fmt.Errorf("there is not enough space for the copy: it needs %s, and %s has %s; nothing was changed", words.Size(need), where, words.Size(max(free, 0)))
}
