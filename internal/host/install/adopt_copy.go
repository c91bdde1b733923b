package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/containerd/continuity/sysx"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// copyIn is the move of a member from the disk under dataDir to the volume.
type copyIn struct {
	situation
	plan     *procedure.Plan
	adoption mounter.Adoption
	disk     mounter.Finding
	source   string // dataDir, or the original once that is set aside
	members  etcddir.Members
	size     int64
	// resumes means that the destination holds what an interrupted run of this very move left.
	resumes bool
}

func (s situation) planCopyIn(ctx context.Context, a mounter.Adoption) (*procedure.Plan, error) {
	if a.Subdir == "." {
		return nil, errors.New("--subdir may not be . here: the data is copied into a subdirectory of the disk")
	}
	intent := procedure.Intent{Command: volume.AdoptCommand, Original: cmp.Or(s.Unfinished.Original, s.DataDir+volume.OriginalMark+s.Time)}
	c := &copyIn{situation: s, adoption: a, source: s.DataDir, plan: &procedure.Plan{Intent: intent}}
	if err := c.checkSource(); err != nil {
		return nil, err
	}
	if err := c.checkDisk(ctx); err != nil {
		return nil, err
	}
	formatted := map[bool]string{true: ", which is blank and will be formatted"}[c.disk.Blank]
	settings, _ := s.Volume.Etcd(s.Record, false)
	member := cmp.Or(c.members.At(settings.Under(s.DataDir)), c.members.Likeliest())
	c.plan.Text = append([]string{
		fmt.Sprintf("The data in %s (%s) will be copied to %s%s.", s.DataDir, words.Size(c.size), s.Device, formatted),
		fmt.Sprintf("etcd will find its member where it is now, in %s.", filepath.Join(s.DataDir, member.Path)),
		"The original will be kept as " + intent.Original + ".",
	}, c.plan.Text...)
	c.plan.Prepare = []procedure.Action{c.copy, s.stoppedIn(c.source)}
	c.plan.Steps = []procedure.Action{c.putInPlace, c.name, c.setOriginalAside, s.sealDataDir, s.stoppedIn(intent.Original), c.checkUnchanged, s.showsMember(c.plan.Intent.Subdir)}
	return c.plan, nil
}

func (c *copyIn) checkSource() (err error) {
	if _, err := os.Lstat(c.plan.Intent.Original); err == nil && c.Unfinished.Command != "" {
		c.source = c.plan.Intent.Original
	} else if !errors.Is(err, fs.ErrNotExist) {
		return cmp.Or(err, fmt.Errorf("%s exists already; wait a second, and run this again", c.plan.Intent.Original))
	} else if c.UngatedOn != volume.BareDir {
		return c.Refusal(mounter.TargetOccupied, "something has been mounted on "+c.DataDir+", which was being moved", "Unmount it first")
	}
	if c.members, err = gate.FindThroughLinks(c.source); err != nil {
		return err
	} else if len(c.members) == 0 {
		return fmt.Errorf("%s no longer holds the data that was being moved; put it back first", c.source)
	}
	if err := cmp.Or(c.checkStoppedOrStops(c.members, c.source), c.checkNoMountBelow()); err != nil {
		return err
	}
	if err := unix.Access(filepath.Dir(c.DataDir), unix.W_OK); err != nil {
		return fmt.Errorf("the original could not be set aside in %s: %w; nothing was changed", filepath.Dir(c.DataDir), err)
	}
	c.size, err = treecopy.Size(c.source)
	return err
}

// findDisk takes over a filesystem that is not the volume's only if it is named:
// by the operator or, once the volume's record is lost, by the unfinished move.
func (c *copyIn) findDisk(ctx context.Context) (err error) {
	if c.adoption.FSUUID == uuid.Nil {
		c.disk, err = c.Volume.Node.Disks.Examine(ctx, c.Volume.Request)
		onlyTheMoveKnows := c.Unfinished.FSUUID != uuid.Nil && cmp.Or(c.Report.FSUUID, c.Volume.Request.FSUUID) == uuid.Nil
		if !onlyTheMoveKnows || !mounter.RefusedFor(err, mounter.WrongDisk) {
			return err
		}
		c.adoption.FSUUID = c.Unfinished.FSUUID
	}
	found, foundErr := c.Volume.Node.Disks.Candidate(ctx, c.adoption)
	if foundErr != nil {
		return cmp.Or(err, foundErr)
	}
	c.disk = mounter.Finding{Device: found.Device, Size: found.Size, FSType: found.FSType, FSUUID: found.FSUUID}
	c.plan.Text = gate.DescribeAdoption(c.Name, found)[:1]
	return nil
}

// checkDisk settles where on the disk the copy goes, and that it fits and overwrites nothing.
func (c *copyIn) checkDisk(ctx context.Context) error {
	err := c.findDisk(ctx)
	asked, subdir := cmp.Or(c.adoption.Subdir, c.Volume.Request.Subdir), &c.plan.Intent.Subdir
	switch c.resumes = !c.disk.Blank && c.disk.FSUUID == c.Unfinished.FSUUID; {
	case err != nil:
		return err
	case c.resumes:
		*subdir = c.Unfinished.Subdir
		return nil
	case c.disk.Blank:
		*subdir = cmp.Or(asked, defaultSubdir)
		return checkRoom(c.Device, c.size, room.OnBlankDisk(c.disk.Size))
	}
	_, err = gate.Peek(ctx, c.Device, c.disk.FSType, c.journalOf(c.disk.FSUUID), []string{asked}, func(root string, disk gate.Disk) error {
		if *subdir = cmp.Or(asked, disk.Stored); *subdir == "" || *subdir == "." {
			*subdir = defaultSubdir
		}
		return c.checkContents(root, disk)
	})
	return err
}

func (c *copyIn) checkContents(root string, disk gate.Disk) error {
	subdir := c.plan.Intent.Subdir
	entries, err := os.ReadDir(filepath.Join(root, subdir))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if other := disk.Members.Likeliest(); other != nil {
		onDisk := other.Path
		if inTheWay := disk.Members.Under(subdir).Likeliest(); inTheWay != nil {
			onDisk = filepath.Join(subdir, inTheWay.Path)
		}
		both, err := c.compareCopies(root, onDisk, unusedName(disk.Names))
		if err != nil {
			return err
		} else if len(entries) > 0 || c.adoption.Subdir == "" {
			return both
		}
		c.plan.Text = append(c.plan.Text, "DANGER: "+both.Found+". The one on the disk stays there, and is no longer used.")
	} else if len(entries) > 0 {
		return c.Refusal(mounter.DataElsewhere, fmt.Sprintf("the directory %q of the disk holds other files", subdir),
			untouched+"Copy beside it with: "+words.Command(volume.AdoptCommand, c.Name, "--subdir", unusedName(disk.Names)))
	}
	free, err := room.Free(root, filepath.Join(root, volume.CopyDir), filepath.Join(root, treecopy.Scratch(volume.CopyDir)))
	return cmp.Or(err, checkRoom(c.Device, c.size, free))
}

// compareCopies names the member at dataDir and the one on the disk. No cure picks the one that is behind.
func (c *copyIn) compareCopies(root, onDisk, unused string) (*mounter.Refusal, error) {
	here := filepath.Join(c.source, c.members.Likeliest().Path)
	ours, ourErr := etcddir.ReadPosition(here)
	theirs, theirErr := etcddir.ReadPosition(filepath.Join(root, onDisk))
	keepDisk := fmt.Sprintf("To keep the one on the disk, run: mv -T %s %s && %s",
		words.Quote(c.source), words.Quote(c.DataDir+volume.OriginalMark+c.Time), words.Command(volume.AdoptCommand, c.Name))
	keepHere := "To keep the one in " + c.source + ", run: " + words.Command(volume.AdoptCommand, c.Name, "--subdir", unused)
	next := "Neither is known to be behind the other, so find out which one etcd used last. " + keepDisk + ". " + keepHere
	if ours.Behind(theirs) {
		next = "The one on the disk is further along. " + keepDisk
	} else if theirs.Behind(ours) {
		next = "The one on the disk is behind. " + keepHere
	}
	found := fmt.Sprintf("both %s (%s) and %q on %s (%s) hold a member", here, ours, onDisk, c.Device, theirs)
	return c.Refusal(volume.DataOnRootDisk, found, untouched+next), errors.Join(ourErr, theirErr)
}

// onDisk runs work with the paths of the copy's two names.
func (c *copyIn) onDisk(ctx context.Context, work func(copied, destination string) error) error {
	request := c.Volume.Request
	request.Subdir = c.plan.Intent.Subdir
	if err := c.Volume.Stage(ctx, request); mounter.RefusedFor(err, mounter.DataElsewhere) {
		request = c.wholeDisk() // the operator has chosen to copy beside another member
	}
	return c.withRoot(ctx, request, func(root *kmount.Dir, staged mounter.Report) error {
		c.plan.Intent.FSUUID = staged.FSUUID // a blank disk had none to plan with
		return work(filepath.Join(root.Pinned(), volume.CopyDir), filepath.Join(root.Pinned(), c.plan.Intent.Subdir))
	})
}

func (c *copyIn) copy(ctx context.Context) error {
	if a := c.adoption; a.FSUUID != uuid.Nil {
		a.Subdir = ""
		if err := c.Volume.Node.Disks.Adopt(ctx, a); err != nil {
			return err
		}
	}
	return c.onDisk(ctx, func(copied, destination string) error {
		if err := os.RemoveAll(copied); err != nil {
			return err
		}
		if c.resumes {
			if c.overtaken(c.source, destination) || treecopy.Compare(ctx, c.source, destination, c.Dialog.Progress) == nil {
				return nil
			}
			if err := os.RemoveAll(destination); err != nil { // it is our own copy, and the source is whole
				return err
			}
		}
		return treecopy.Mirror(ctx, c.source, copied, c.Dialog.Progress)
	})
}

// overtaken reports whether an etcd has gone on from the copy, as after a mount by hand.
func (c *copyIn) overtaken(source, destination string) bool {
	path := c.members.Likeliest().Path
	original, _ := etcddir.ReadPosition(filepath.Join(source, path))
	copied, _ := etcddir.ReadPosition(filepath.Join(destination, path))
	return original.Behind(copied)
}

func (c *copyIn) putInPlace(ctx context.Context) error {
	return c.onDisk(ctx, func(copied, destination string) error {
		if _, err := os.Lstat(copied); errors.Is(err, fs.ErrNotExist) {
			return nil
		}
		if err := durable.MkdirAll(filepath.Dir(destination), 0o700); err != nil {
			return err
		}
		if err := kmount.Unseal(destination); err != nil { // an empty one may have been held
			return err
		}
		return durable.Rename(copied, destination)
	})
}

func (c *copyIn) name(ctx context.Context) error {
	return c.nameSubdir(c.plan.Intent.FSUUID, c.plan.Intent.Subdir)(ctx)
}

// setOriginalAside leaves the directory to be flushed by the seal, which must follow at once.
func (c *copyIn) setOriginalAside(context.Context) error {
	if c.source != c.DataDir {
		return nil
	}
	label, _ := sysx.LGetxattr(c.DataDir, treecopy.Label)
	if err := kmount.Unseal(c.DataDir); err != nil && !errors.Is(err, kmount.ErrNoSeal) {
		return err
	}
	if err := os.Rename(c.DataDir, c.plan.Intent.Original); err != nil {
		return err
	}
	if err := os.Mkdir(c.DataDir, 0o755); err != nil || label == nil {
		return err
	}
	_ = sysx.LSetxattr(c.DataDir, treecopy.Label, label, 0) // it only seeds a later, new directory
	return nil
}

// checkUnchanged catches an etcd that ran between the copy and the seal.
func (c *copyIn) checkUnchanged(ctx context.Context) error {
	original := c.plan.Intent.Original
	if err := durable.SyncDir(filepath.Dir(original)); err != nil {
		return err
	}
	return c.onDisk(ctx, func(_, destination string) error {
		if c.overtaken(original, destination) {
			return nil
		}
		return treecopy.CompareListings(original, destination)
	})
}
