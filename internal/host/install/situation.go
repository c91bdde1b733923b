// Package install has the commands that bring a host's etcd under the gate, and take it out again: setup, adopt and release.
package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// situation is what they plan from.
type situation struct {
	volume.Situation
	// stops means that the plan will stop etcd, which may therefore still run.
	stops bool
}

// planner is a procedure of this package, which a setup can make a part of its own.
type planner func(context.Context, situation) (*procedure.Plan, error)

func (p planner) alone(ctx context.Context, s volume.Situation) (*procedure.Plan, error) {
	return p(ctx, situation{Situation: s})
}

const untouched = "Nothing was changed. "

// journalOf says how a filesystem may be looked into. After a crash only a replay
// shows it whole, but nothing is written to another's before the operator has agreed.
func (s situation) journalOf(fsUUID uuid.UUID) kmount.Journal {
	if s.Agreed || fsUUID == s.Report.FSUUID || s.Volume.Request.Made(fsUUID) {
		return kmount.ReplayJournal
	}
	return kmount.SkipJournal
}

// checkStopped refuses if an etcd holds one of the members, which lie below top.
func (s situation) checkStopped(members etcddir.Members, top string) error {
	running := members.Running()
	if running == nil {
		return nil
	}
	how := cmp.Or(s.Volume.Launcher.HowToStop(), "stop its unit or, if kubelet does not stop its container, use crictl stop")
	return volume.StillRunning{Refusal: s.Refusal(mounter.InUse, running.HeldBy(top), "Stop etcd first: "+how)}
}

// checkStoppedOrStops is checkStopped for a plan.
func (s situation) checkStoppedOrStops(members etcddir.Members, top string) error {
	if s.stops {
		return nil
	}
	return s.checkStopped(members, top)
}

// stoppedIn is checkStopped as a step, on a fresh search of dir.
func (s situation) stoppedIn(dir string) procedure.Action {
	return func(context.Context) error {
		members, err := gate.FindThroughLinks(dir)
		if err != nil {
			return err
		}
		return s.checkStopped(members, dir)
	}
}

// withRoot stages the disk, and runs work on its root. Nothing is published.
func (s situation) withRoot(ctx context.Context, request mounter.Volume, work func(root *kmount.Dir, staged mounter.Report) error) error {
	if err := s.Volume.Stage(ctx, request); err != nil {
		return err
	}
	report, err := s.Volume.Node.Inspect(ctx, request.ID)
	if err != nil || report.Subdir == "" {
		return errors.Join(err, errors.New("the volume's record could not be saved; free space in the state directory"))
	}
	root, err := kmount.OpenMount(request.Staging, report.Device)
	if err != nil {
		return err
	}
	defer root.Close()
	return work(root, report)
}

// checkNoMountBelow refuses a tree that could not be copied or renamed as one.
func (s situation) checkNoMountBelow() error {
	below, err := kmount.MountsBelow(s.DataDir)
	if len(below) > 0 {
		return s.Refusal(mounter.TargetOccupied, below[0]+" is a mount inside dataDir", untouched+"If that is etcd's disk, make it the volume's dataDir; if not, unmount it")
	}
	return err
}

// checkRoom refuses a copy that would not fit.
func checkRoom(where string, need, free int64) error {
	if err := room.Check("the copy", where, need, free); err != nil {
		return fmt.Errorf("%w; nothing was changed", err)
	}
	return nil
}

func (s situation) isMounted() bool {
	at, _ := kmount.Look(s.DataDir)
	return at.Mounted
}

// checkIdle is for a mount that is to go. A container lets go of it a moment after its etcd has ended.
func (s situation) checkIdle(ctx context.Context) error {
	for tries := 0; s.isMounted() && kmount.Busy(ctx, s.DataDir); tries++ {
		if tries == 10 {
			return s.Refusal(mounter.InUse, "a process has a file or its working directory in "+s.DataDir, "Stop it; this shows who: fuser -vm "+words.Quote(s.DataDir))
		}
	}
	return nil
}
