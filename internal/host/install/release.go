package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// release is the move of a member from the volume to the disk under dataDir.
type release struct {
	situation
	// copied is whole whenever it exists. With the intent on record, its absence means that it is in place.
	copied string
	// request is for the directory that etcd has seen, which a changed config may no longer name.
	request mounter.Volume
	// original, if set, is what was copied to the volume. It goes back itself, and only if the two are still the same.
	original string
}

// Release takes the gate away. The data goes back to dataDir's own disk, where
// it needs nobody to mount it after a reboot.
func Release() volume.Procedure { return releaseTo("").alone }

func releaseTo(original string) planner {
	return func(ctx context.Context, s situation) (*procedure.Plan, error) {
		r := release{situation: s, original: original, copied: s.DataDir + ".mountgate-release", request: s.Volume.Request}
		r.request.Subdir = cmp.Or(s.Report.Subdir, s.Volume.Request.Subdir)
		plan := &procedure.Plan{
			Intent: procedure.Intent{Command: volume.ReleaseCommand}, Releases: true,
			Steps: []procedure.Action{r.unpublish, r.putInPlace, r.retireDisk, s.Volume.Launcher.HandBack},
		}
		switch {
		case s.Phase == volume.Released:
			return &procedure.Plan{Text: []string{"Volume " + s.Name + " is released already."}, Releases: true}, nil
		case s.Unfinished.Command == volume.ReleaseCommand:
			plan.Text = []string{"The interrupted release of " + s.Name + " will be finished, which starts etcd on the copy."}
			return plan, nil
		case s.Unfinished.Command != "":
			return nil, s.UnfinishedMove()
		}
		var err error
		plan.Text, err = r.check(ctx)
		plan.Prepare = []procedure.Action{r.copy, s.stoppedIn(r.shown())}
		return plan, err
	}
}

// shown goes through staging, because dataDir's mount may be pulled away.
func (r release) shown() string { return filepath.Join(r.Report.Staging, r.Report.Subdir) }

func (r release) check(ctx context.Context) (text []string, _ error) {
	if !r.Verified {
		return nil, fmt.Errorf("volume %s cannot be released while its gate is not open, since its data is out of reach. If this node is to have no member any more, run: %s", r.Name, words.Command(volume.RetireCommand, r.Name))
	}
	if r.Holds { // with no gate, etcd would start on it
		return nil, fmt.Errorf("%w\nIf this node is to have no member any more, run: %s", r.Verdict, words.Command(volume.RetireCommand, r.Name))
	}
	if err := cmp.Or(r.checkStoppedOrStops(r.Report.Members, r.DataDir), r.checkNoMountBelow()); err != nil {
		return nil, err
	}
	if !r.stops && kmount.Busy(ctx, r.DataDir) {
		return nil, r.Refusal(mounter.InUse, "a process has a file or its working directory in "+r.DataDir, untouched+"Stop it, or leave the directory; this shows who: fuser -vm "+words.Quote(r.DataDir))
	}
	parent := filepath.Dir(r.DataDir)
	if err := unix.Access(parent, unix.W_OK); err != nil {
		return nil, fmt.Errorf("the data cannot be copied to %s: %w; nothing was changed", parent, err)
	}
	size, sizeErr := treecopy.Size(r.shown())
	free, freeErr := room.Free(parent, r.copied, treecopy.Scratch(r.copied))
	hidden, hiddenErr := volume.HiddenBy(r.DataDir)
	if err := errors.Join(sizeErr, freeErr, hiddenErr); err != nil {
		return nil, err
	} else if err := checkRoom(parent, size, free); err != nil && r.original == "" {
		return nil, err
	}
	text = []string{
		fmt.Sprintf("The data of %s (%s) will be copied from %s back to the disk under %s, and the gate removed.", r.Name, words.Size(size), r.Device, r.DataDir),
		fmt.Sprintf("%s keeps the old copy, with every Secret, as %s.", r.Device, r.Report.Subdir+etcddir.Released+r.Time),
	}
	if len(hidden) > 0 {
		text = append(text, fmt.Sprintf("The files that the mount hides will be kept in %s.", r.DataDir+volume.HiddenMark+r.Time))
	}
	if r.Volume.Config.Manifest != "" {
		text = append(text, "A plain manifest will be written to "+r.Volume.Config.Manifest+", which starts etcd.")
	}
	return text, nil
}

func (r release) copy(ctx context.Context) error {
	if err := os.RemoveAll(r.copied); err != nil { // from a run that never got to its intent
		return err
	}
	return r.withRoot(ctx, r.request, func(root *kmount.Dir, staged mounter.Report) error {
		data := filepath.Join(root.Pinned(), staged.Subdir)
		// A start that was killed may have left this, and the daemon would take its reader for another.
		_ = os.Remove(filepath.Join(data, r.Dirs.Data, gate.StartFile))
		if r.original == "" {
			return treecopy.Mirror(ctx, data, r.copied, r.Dialog.Progress)
		} else if err := treecopy.Compare(ctx, r.original, data, r.Dialog.Progress); err != nil {
			return err
		}
		return durable.Rename(r.original, r.copied)
	})
}

func (r release) inPlace() (bool, error) {
	waiting, err := paths.Exists(r.copied)
	return !waiting && err == nil, err
}

// ifReachable runs work on the disk's copy. A disk that has failed since the
// data left it must not keep etcd down.
func (r release) ifReachable(ctx context.Context, work func(data string) error) (reached bool, _ error) {
	if err := r.Volume.Stage(ctx, r.request); err != nil {
		if _, refused := errors.AsType[*mounter.Refusal](err); refused && !mounter.RefusedFor(err, mounter.InProgress) {
			return false, nil
		}
		return false, err
	}
	return true, r.withRoot(ctx, r.request, func(root *kmount.Dir, staged mounter.Report) error {
		return work(filepath.Join(root.Pinned(), staged.Subdir))
	})
}

// unpublish puts the disk's copy out of etcd's reach, and then makes sure that ours is as new.
func (r release) unpublish(ctx context.Context) error {
	if done, err := r.inPlace(); done || err != nil {
		return err
	}
	if err := r.Volume.Node.Disks.Withhold(ctx, r.Name, r.DataDir); err != nil {
		return err
	}
	_, err := r.ifReachable(ctx, func(data string) error {
		members, err := etcddir.Find(data)
		if err := cmp.Or(err, r.checkStopped(members, r.DataDir)); err != nil || len(members) == 0 {
			return err
		}
		if err := treecopy.CompareListings(data, r.copied); !errors.Is(err, treecopy.ErrDiffers) {
			return err
		}
		return treecopy.Mirror(ctx, data, r.copied, r.Dialog.Progress)
	})
	return err
}

func (r release) putInPlace(context.Context) error {
	if done, err := r.inPlace(); done || err != nil {
		return cmp.Or(err, durable.SyncDir(filepath.Dir(r.DataDir)))
	}
	hidden, err := volume.HiddenBy(r.DataDir)
	if err == nil {
		err = kmount.Unseal(r.DataDir)
	}
	if err == nil && len(hidden) > 0 {
		err = os.Rename(r.DataDir, r.DataDir+volume.HiddenMark+r.Time)
	}
	if err != nil {
		return err
	}
	return durable.Rename(r.copied, r.DataDir)
}

// retireDisk renames the disk's copy. It is out of date from now on, and must never be published again.
func (r release) retireDisk(ctx context.Context) error {
	reached, err := r.ifReachable(ctx, func(data string) error {
		if entries, err := os.ReadDir(data); len(entries) == 0 {
			return err
		}
		if err := kmount.Unseal(data); err != nil { // a daemon that has stopped has frozen it
			return err
		}
		return durable.Rename(data, data+etcddir.Released+r.Time)
	})
	if err != nil {
		return err
	} else if !reached {
		r.Dialog.Say(r.Device + " is out of reach, so its old copy has not been set aside. Erase the disk before you use it again.")
	}
	// etcd does not need the disk any more, so nothing that holds it is a reason to fail.
	if err := r.Volume.Node.Disks.Unstage(ctx, r.Name, r.request.Staging); err != nil {
		r.Dialog.Say("The old disk is still in use, so do not detach it yet: " + err.Error())
	}
	return nil
}
