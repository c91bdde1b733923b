package volume

import (
	"cmp"
	"slices"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// This file decides a host volume's next step. Nothing here does I/O.

// Phase is where a host volume stands.
type Phase string

// The phases that a look decides.
const (
	Open      Phase = "open"      // verified, and published on dataDir
	Held      Phase = "held"      // etcd must not start, and the gate works to open
	Unchecked Phase = "unchecked" // the look failed or hangs, which proves nothing
)

// The phases that only a command begins and ends.
const (
	Paused   Phase = "paused"   // the operator has taken over
	Moving   Phase = "moving"   // a procedure has recorded its intent, and has not finished
	Released Phase = "released" // the gate has been taken away
)

// RecordedPhase returns the phase that a command has set, or "".
func RecordedPhase(rec *state.HostRecord) Phase {
	switch {
	case rec.Released:
		return Released
	case rec.Moving != "":
		return Moving
	case rec.Paused:
		return Paused
	}
	return ""
}

// Step is one thing that a pass does. They come in this order.
type Step int

// The steps.
const (
	Rest        Step = iota
	LeaveFormer      // unmount the directory that dataDir was before the config changed
	Mount            // seal dataDir, and stage the disk
	Thaw             // clear the immutable flag of etcd's directory on the disk
	Freeze           // set it
	Sweep            // remove what a wipe or a start has left, which the flag has cut short
	Publish          // show the disk's subdirectory on dataDir
)

// Permit is what a volume says to whatever starts its etcd.
type Permit int

// The permits. The zero value changes nothing.
const (
	NoSay       Permit = iota
	MayStart           // as far as this volume goes
	MayNotStart        // but one that runs may go on
	MustStop           // a restart would find the wrong disk, or none that works
	NotYetOurs         // etcd has its data outside the volume, and is left alone
	HandsOff           // nothing is changed, whatever other volumes say
)

// Facts are what one look at a host volume found.
type Facts struct {
	Name    string
	Device  string
	DataDir string // with its links followed
	Report  mounter.Report
	// Unsure is why the look failed. No other fact may then be relied on.
	Unsure error
	// Verified means that the volume works, and is published on DataDir and nowhere else.
	Verified bool
	Running  bool
	// Finisher is the command that finishes the recorded intent, if there is one.
	Finisher string
	// Finding is zero unless the disk is staged and works.
	gate.Finding
	// Record is what is known of the member.
	Record record.Record

	// The rest is gathered only if the volume is not verified.

	// Dangling is a link on the way to DataDir whose target is missing.
	Dangling string
	// Leftover is where the volume's own disk is mounted above DataDir, and LeftoverSubdir is what DataDir is of that disk.
	Leftover, LeftoverSubdir string
	// Ungated are the members that DataDir shows without the gate, and UngatedOn is where they lie.
	Ungated   etcddir.Members
	UngatedOn Ground
	// Former is where the volume is published, if that is no longer DataDir.
	Former string
	// FormerInUse means that etcd's settings still name it.
	FormerInUse bool
	// Misplaced is a member that a changed config would hide from etcd, as a path on the disk.
	Misplaced string

	// Done is the last step of this pass, and Failure its error.
	Done    Step
	Failure error
}

// Ground is what lies at a dataDir that the gate has not published.
type Ground int

// The grounds.
const (
	BareDir   Ground = iota // no mount
	OwnDisk                 // a mount of the config's device
	OtherDisk               // any other mount
)

// Decision is a volume's phase, and what follows from it.
type Decision struct {
	Phase  Phase
	Step   Step
	Permit Permit
	// Cause is why the gate is not open, the same for status, the journal and the metrics.
	Cause error
}

// Next decides from the record and the facts. The first row that fits wins.
func Next(rec *state.HostRecord, f Facts) Decision {
	refuse := func(cause error) Decision { return Decision{Phase: Held, Permit: f.permitWhileHeld(), Cause: cause} }
	take := func(step Step) Decision { return Decision{Phase: Held, Permit: f.permitWhileHeld(), Step: step} }
	switch phase := RecordedPhase(rec); {
	case phase == Released:
		return Decision{Phase: Released}
	case phase == Moving:
		return Decision{Phase: Moving, Permit: MayNotStart, Cause: f.UnfinishedMove()}
	case phase == Paused:
		return f.whilePaused()
	case f.Unsure != nil:
		return Decision{Phase: Unchecked, Cause: f.Unsure}
	case f.Verified && f.flagStep() != Rest:
		return take(f.flagStep())
	case f.Verified && f.Holds:
		return refuse(f.Verdict)
	case f.Verified && f.Flagged:
		return Decision{Phase: Held, Cause: cmp.Or(f.Failure, error(stillFrozen(f)))}
	case f.Verified:
		return Decision{Phase: Open, Permit: MayStart}
	case f.Former != "" && (f.Running || f.FormerInUse):
		return refuse(formerInUse(f))
	case f.Former != "" && f.Done < LeaveFormer:
		return take(LeaveFormer)
	case f.Dangling != "":
		return refuse(danglingLink(f))
	case f.Leftover != "":
		return refuse(f.LeftoverMount())
	case len(f.Ungated) > 0 && f.UngatedOn == BareDir:
		return refuse(dataOnRootDisk(f))
	case len(f.Ungated) > 0 && f.UngatedOn == OtherDisk:
		return refuse(f.DataOnOtherDisk())
	case f.Failure != nil:
		return refuse(f.Failure)
	case f.Done < Mount:
		return take(Mount)
	case f.Misplaced != "":
		return refuse(misplaced(f))
	case f.flagStep() != Rest:
		return take(f.flagStep())
	case f.Holds && !f.Frozen:
		return refuse(f.Verdict)
	case f.Done < Publish:
		return take(Publish)
	}
	return refuse(notMounted(f, false))
}

func (f Facts) whilePaused() Decision {
	d := Decision{Phase: Paused, Permit: HandsOff}
	switch {
	case f.Flagged && f.Done < Thaw: // so that the operator can put data back
		d.Step = Thaw
	case !f.Verified:
		d.Cause = cmp.Or(f.Unsure, error(notMounted(f, true)))
	case f.Holds:
		d.Cause = f.Verdict
	}
	return d
}

// flagStep makes the kernel's flag agree with the verdict.
func (f Facts) flagStep() Step {
	switch {
	case f.Holds && !f.Frozen && f.Done < Freeze:
		return Freeze
	case f.Holds && f.Leftovers && f.Done < Sweep:
		return Sweep
	case !f.Holds && f.Flagged && f.Done < Thaw:
		return Thaw
	}
	return Rest
}

func (f Facts) permitWhileHeld() Permit {
	switch {
	case f.NotYetOurs():
		return NotYetOurs
	case f.Done >= Mount && f.condemned(), f.Holds && f.StartedOnLoss: // not before a repair has been tried
		return MustStop
	}
	return MayNotStart
}

// NotYetOurs means that etcd has its data outside the volume. Installing the gate must not stop an etcd that has not been adopted.
// A leftover mount of an adopted disk is another matter: the data may have moved on it.
func (f Facts) NotYetOurs() bool {
	onOwnDisk := f.UngatedOn == OwnDisk || f.Leftover != ""
	oursAlready := onOwnDisk && f.Adopted()
	return len(f.Ungated) > 0 && !oursAlready
}

// Adopted reports whether the volume has a filesystem.
func (f Facts) Adopted() bool { return f.Report.FSUUID != uuid.Nil }

func (f Facts) condemned() bool {
	reasons := []mounter.Reason{mounter.FilesystemDead, mounter.TargetOccupied, mounter.StagingOccupied}
	return f.Report.Dead || mounter.RefusedFor(f.Failure, reasons...) || f.Report.Refusal != nil && slices.Contains(reasons, f.Report.Refusal.Reason)
}

// CheckMountable returns why the disk may not be mounted for a procedure, if anything but the disk itself is in the way.
func (f Facts) CheckMountable() error {
	if f.Unsure == nil && f.Dangling == "" && f.Leftover == "" && f.Former == "" && f.Misplaced == "" && len(f.Ungated) == 0 {
		return nil
	}
	f.Done = Mount
	return cmp.Or(Next(&state.HostRecord{}, f).Cause, error(notMounted(f, false)))
}
