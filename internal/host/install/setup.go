package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The checks and the plan of a setup. Its steps are in setup_steps.go.

// CannotSetUp is its refusal.
const CannotSetUp mounter.Reason = "CannotSetUp"

// SmallestDisk has room for a filesystem and a new member.
const SmallestDisk = 2 * procedure.WALRoom

const stopsEtcd = "etcd will be stopped meanwhile, and so will kubelet and the API server, if it is a static pod on this node."

// ErrSetUp means that a setup has nothing to do.
var ErrSetUp = errors.New("it is set up already")

// setup puts a node's etcd under the gate.
type setup struct {
	situation
	record.Setup
	installer *Installer
	settings  etcd.Settings
	// formats, copies and unmounts are what is left to do, before the disk is adopted.
	formats, copies, unmounts bool
	// wasTrying means that etcd's unit was trying to start when it was stopped.
	wasTrying bool
	// slowDisk is a warning, or "".
	slowDisk string
}

// Setup installs the gate, brings etcd's data under it, and waits for the member to serve again.
func Setup(installer *Installer) volume.Procedure {
	return func(ctx context.Context, s volume.Situation) (*procedure.Plan, error) {
		u := &setup{situation: situation{Situation: s}, Setup: s.Record.Recovery.Setup, installer: installer}
		text, err := u.check(ctx)
		return &procedure.Plan{Text: text, End: u.carryOut}, procedure.Refuse(s.Name, CannotSetUp, err)
	}
}

func (u *setup) check(ctx context.Context) (text []string, err error) {
	u.settings, _ = u.Volume.Launcher.Etcd() // there may be none yet
	unfinished, missing := u.Unfinished.Command, u.installer.missing()
	switch u.GoesBack = u.GoesBack && (u.Phase == volume.Released || unfinished == volume.ReleaseCommand); {
	case u.GoesBack:
		return []string{"An interrupted setup was putting everything back, which will be finished."}, nil
	case unfinished != "" && unfinished != volume.SetupCommand && (unfinished != volume.AdoptCommand || !u.Begun):
		return nil, u.UnfinishedMove()
	case u.Phase == volume.Paused:
		return nil, procedure.Obstacle("the volume is paused", "First run: "+words.Command("resume", u.Name))
	case u.Phase == volume.Open && !u.Begun && len(missing) == 0:
		return nil, ErrSetUp
	}
	text, err = u.checkDisk(ctx)
	if err == nil && u.Running && (u.copies || u.unmounts) {
		var dangers []string
		dangers, err = checkPeers(ctx, u.settings)
		u.Restarts, text = true, append(text, stopsEtcd)
		text = append(text, dangers...)
	}
	return slices.Concat(missing, text, u.installer.notes), err
}

func (u *setup) checkDisk(ctx context.Context) (text []string, err error) {
	at, err := kmount.Look(u.DataDir)
	u.unmounts = u.Unfinished.Command == volume.SetupCommand || at.Mounted && u.UngatedOn == volume.OwnDisk
	u.copies = u.Unfinished.Original != "" || len(u.Ungated) > 0 && u.UngatedOn == volume.BareDir
	switch awaited := system.AwaitedMount(u.DataDir); {
	case err != nil:
		return nil, err
	case awaited != "" && !u.Begun && !u.Adopted():
		return nil, procedure.Obstacle(
			"the system is set to mount a disk on "+awaited+", and has not; etcd's data may be on that",
			"Mount it, and name that disk. If it is gone for good, take it out of /etc/fstab, or remove its mount unit",
		)
	case u.unmounts:
		u.TakesOver = true
		return []string{fmt.Sprintf("%s will be taken over with all that it holds, which stays at the same paths. Its line in fstab, or its mount unit, is retired.", u.Device)}, u.checkMount()
	case u.copies:
		s := u.situation
		s.stops = true
		_, err = planAdopt(mounter.Adoption{})(ctx, s)
		text = []string{fmt.Sprintf("The data in %s will be copied to %s, and compared. The original is kept beside it.", u.DataDir, u.Device)}
	case u.Begun || u.Adopted() && u.Phase != volume.Released:
		if _, err := u.Volume.Node.Disks.Examine(ctx, u.Volume.Request); !u.Begun && mounter.RefusedFor(err, mounter.DiskBlank) {
			return nil, u.Volume.NameRejoin(ctx, err)
		}
		return []string{"The gate will be opened."}, nil
	case at.Mounted || u.Dangling != "" || u.Leftover != "":
		return nil, procedure.Obstacle(u.DataDir+" is, or leads to, a mount that is not "+u.Device, "Name the disk that etcd is on. Once that is gated, mountgate move takes it to another")
	default:
		if hidden, _ := volume.HiddenBy(u.DataDir); len(hidden) > 0 {
			return nil, procedure.Obstacle(fmt.Sprintf("%s holds no etcd, but other files that a mount would hide, such as %q", u.DataDir, hidden[0]), "If they are not needed, move them away")
		}
		text = []string{fmt.Sprintf("There is no member in %s yet, so it will be made ready for a new one.", u.DataDir)}
	}
	disk, diskErr := u.Volume.Node.Disks.Examine(ctx, u.Volume.Request)
	if refusal, refused := errors.AsType[*mounter.Refusal](diskErr); refused && mounter.RefusedFor(diskErr, mounter.WrongDisk) {
		return nil, u.notBlank(ctx, refusal.Found)
	} else if disk.Blank && disk.Size < SmallestDisk {
		return nil, procedure.Obstacle(fmt.Sprintf("%s has %s, and etcd's WAL alone takes %s", u.Device, words.Size(disk.Size), words.Size(procedure.WALRoom)), "Use a larger disk")
	} else if disk.Blank {
		u.formats = true
		text = slices.Insert(text, 0, fmt.Sprintf("%s (%s) is blank, and will be FORMATTED.", u.Device, words.Size(disk.Size)))
	}
	return text, cmp.Or(diskErr, err)
}

// notBlank looks into a disk before it speaks of erasing it.
func (u *setup) notBlank(ctx context.Context, found string) error {
	var disk gate.Disk
	c, err := u.Volume.Node.Disks.Candidate(ctx, mounter.Adoption{ID: u.Name, Device: u.Device})
	if err == nil {
		disk, err = gate.Peek(ctx, c.Device, c.FSType, kmount.SkipJournal, nil, nil)
	}
	switch {
	case err != nil:
		return procedure.Obstacle(found, "Name a blank disk, or the one that etcd is on")
	case len(disk.Members) > 0:
		return procedure.Obstacle(u.Device+" holds an etcd's data, and is not mounted under "+u.DataDir, "If that is this node's, mount it where it belongs, and run this again")
	}
	return procedure.Obstacle(found, "Name a blank disk, or the one that etcd is on. If nothing on this one is needed, erase it: "+words.Erase(u.Device))
}

// checkMount refuses a disk that more than etcd's one mount depends on.
func (u *setup) checkMount() error {
	mounts, err := kmount.MountsOf(blockdev.NumberAt(u.Device))
	if len(mounts) > 1 || len(mounts) == 1 && kmount.PlaceOf(u.DataDir).Inside != "/" {
		return procedure.Obstacle(fmt.Sprintf("%s is mounted at %q, and not just once as a whole", u.Device, mounts), "Take the others away, or use mountgate adopt")
	}
	if unit := system.NeedsMount(u.installer.Unit, u.DataDir); unit != "" {
		return procedure.Obstacle(u.settings.Source+" requires "+unit+", which would be retired", "Take that out of its Requires= or BindsTo=; the gate does the waiting")
	}
	entries, _ := os.ReadDir(u.DataDir) // the look has reported that
	theirs := slices.IndexFunc(entries, func(e os.DirEntry) bool { return !gate.NotEtcds(e.Name()) })
	if !u.Begun && theirs >= 0 && u.Ungated.At(cmp.Or(u.settings.Under(u.DataDir), ".")) == nil {
		return procedure.Obstacle(fmt.Sprintf("%s holds files such as %q, and no member where etcd looks", u.Device, entries[theirs].Name()), "Name a blank disk, or move them away")
	}
	return cmp.Or(err, u.checkNoMountBelow())
}
