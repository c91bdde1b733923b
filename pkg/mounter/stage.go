package mounter

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// Stage waits for the volume's disk, settles that it is the volume's, formats
// it if it is blank and may be, and mounts it at v.Staging.
func (g *Gate) Stage(ctx context.Context, v Volume) error {
	r, err := v.parse()
	if err != nil {
		return err
	}
	return g.run(ctx, v.ID, func(op *operation) error {
		op.rec.SawData = op.rec.SawData || v.HadData
		at, _ := kmount.Look(r.Staging) // stage reports the error
		if refusal := decideRestage(op.rec.Staging, r, at); refusal != nil {
			return refusal
		}
		s, err := op.stage(r, false)
		if err == nil {
			s.root.Close()
		} else if RefusedFor(err, NotBlockDevice) && op.rec.Empty() {
			return err // bad input leaves no record
		}
		return op.remember(err)
	})
}

func (r *request) staging(device uint64, subdir string) *state.Staging {
	return &state.Staging{Path: r.Staging, Device: device, Options: r.digest(), ReadOnly: r.ReadOnly, Subdir: subdir}
}

// staged is a verified staging mount.
type staged struct {
	root   *kmount.Dir
	subdir string
	probe  probeResult
}

// stage is the one path to a verified staging mount, for Stage and Publish
// alike. A filesystem that was mounted just now is probed only if mustProbe.
func (op *operation) stage(r *request, mustProbe bool) (*staged, error) {
	if errors.Is(op.recErr, state.ErrNewer) {
		return nil, recordTooNew(r.ID, op.recErr)
	}
	if old := op.rec.Staging; old != nil && old.Path != r.Staging && op.mountedFrom(old.Device, []string{old.Path}) {
		return nil, inUse("it is staged at " + old.Path)
	}
	d, err := op.locate(r.Volume)
	if err != nil {
		return nil, err
	}
	defer d.Close()
	s, dead := op.stageDisk(r, d, mustProbe)
	if !RefusedFor(dead, FilesystemDead) {
		return s, dead
	}
	// A new mount would reuse the dead superblock for as long as any other holds it.
	for _, path := range slices.Concat(sealedMountsOf(d.Number), op.rec.Paths(), []string{r.Staging}) {
		if _, err := op.unmount(path); err != nil {
			return nil, dead
		}
	}
	if !op.waitFree(d.Device) {
		return nil, dead
	}
	if err := op.observe(r.Volume, d); err != nil {
		return nil, err
	}
	return op.stageDisk(r, d, true)
}

// sealedMountsOf finds a volume's targets by their seals, for a record that
// was lost does not list them. One that is missed keeps the refusal standing.
func sealedMountsOf(device uint64) []string {
	paths, _ := kmount.MountsOf(device)
	return slices.DeleteFunc(paths, func(path string) bool {
		bare, err := kmount.OpenBare(path)
		if err != nil {
			return true
		}
		defer bare.Close()
		return !bare.Sealed
	})
}

func (op *operation) stageDisk(r *request, d *disk, mustProbe bool) (*staged, error) {
	format, err := op.judge(r.Volume, d)
	if err != nil {
		return nil, err
	}
	root, err := kmount.Open(r.Staging)
	if err != nil {
		return nil, notDirectory("the staging path", err)
	}
	if refusal := decideStaging(root.Point, d.facts); refusal != nil {
		defer root.Close()
		return nil, cmp.Or(op.deadRemnant(root), refusal)
	}
	fresh := !root.Mounted && d.facts.use == blockdev.Free
	mountedNow := !root.Mounted
	if mountedNow {
		root.Close()
		root, err = op.mount(r, d, format)
	} else {
		err = op.accept(d)
	}
	if err != nil {
		return nil, err
	}
	s := &staged{root: root}
	if err := op.verify(r, d, s, mountedNow, mustProbe || !fresh); err != nil {
		root.Close()
		if mountedNow {
			err = errors.Join(err, kmount.Unmount(context.WithoutCancel(op.ctx), r.Staging))
		}
		return nil, err
	}
	if mountedNow || op.rec.Staging == nil || op.rec.Staging.Path != r.Staging {
		op.rec.Staging = r.staging(d.Number, s.subdir)
	}
	op.rec.Staging.Device, op.rec.Staging.Subdir = d.Number, s.subdir
	return s, nil
}

// deadRemnant recognises a mount of ours whose filesystem has died, or whose
// disk went away and may have come back as another device.
func (op *operation) deadRemnant(dir *kmount.Dir) *Refusal {
	m := op.observeMount(dir.Point)
	if !ownsMount(op.rec, m) {
		return nil
	}
	if m.fsUUID == uuid.Nil && m.readErr == nil {
		return filesystemDead(dir.Path, unix.ENODEV)
	}
	staging := op.rec.Staging
	_, err := op.probe(dir, staging == nil || staging.Path != dir.Path || staging.ReadOnly)
	refusal, _ := errors.AsType[*Refusal](err)
	return refusal
}

// verify checks the open staging mount against the disk, and prepares it.
func (op *operation) verify(r *request, d *disk, s *staged, mountedNow, mustProbe bool) (err error) {
	if !s.root.Mounted {
		return mountLost(r.Staging)
	}
	if refusal := decideStaging(s.root.Point, d.facts); refusal != nil {
		return refusal
	}
	if s.root.ReadOnly && !r.ReadOnly {
		// Someone made the mount read-only. If it is the filesystem, the probe says so.
		if err := s.root.Apply(r.flags); err != nil {
			return err
		}
	}
	if mountedNow && !s.root.Broken {
		op.checkRollback(s.root)
	}
	if mustProbe || s.root.Broken {
		if s.probe, err = op.probe(s.root, r.ReadOnly); err != nil {
			return err
		}
	}
	s.subdir, err = op.prepare(r, s.root, d.facts.super)
	return err
}

// mount formats and repairs the disk as needed, and returns its new staging mount.
func (op *operation) mount(r *request, d *disk, format bool) (*kmount.Dir, error) {
	fsType := cmp.Or(r.FSType, filesystem.Ext4)
	if !format {
		fsType = d.facts.super.Type
	}
	// Flags are checked first, so that a bad one changes nothing.
	configured, err := kmount.Configure(fsType, r.flags)
	if _, bad := errors.AsType[*kmount.FlagError](err); bad {
		return nil, invalidf("mount flags: %w", err)
	} else if err != nil {
		return nil, mountFailed(d, err)
	}
	defer configured.Close()
	if format {
		if err := op.format(r.Volume, d); err != nil {
			return nil, err
		}
	}
	if err := op.accept(d); err != nil {
		return nil, err
	}
	if err := op.repair(r.Volume, d); err != nil {
		return nil, err
	}
	if err := op.ctx.Err(); err != nil {
		return nil, err // the caller has given up, and may be cleaning up
	}
	bare, err := makeDir(r.Staging)
	if err != nil {
		return nil, err
	}
	defer bare.Close()
	err = configured.Mount(d.Node, bare)
	if d.facts.use == blockdev.Mounted && !r.ReadOnly && (errors.Is(err, unix.EBUSY) || provesDead(err)) {
		return nil, filesystemDead(r.Staging, fmt.Errorf("it is held elsewhere, read-only or shut down: %w", err))
	} else if err != nil {
		return nil, mountFailed(d, err)
	}
	return kmount.Open(r.Staging)
}

func mountFailed(d *disk, cause error) *Refusal {
	return &Refusal{
		Reason: MountFailed, Found: fmt.Sprintf("the kernel cannot mount %s (%v)", d.Path, cause),
		Next: "See dmesg for the cause. If the filesystem is damaged, copy the disk before you run e2fsck or xfs_repair on it",
	}
}

func makeDir(path string) (*kmount.Dir, error) {
	if err := os.MkdirAll(path, 0o750); err != nil {
		return nil, err
	}
	d, err := kmount.Open(path)
	if err == nil && d.File == nil {
		return nil, fmt.Errorf("%s was removed or mounted on meanwhile", path)
	}
	return d, err
}

// notDirectory turns a path that leads to a file or a link into bad input.
func notDirectory(what string, err error) error {
	if errors.Is(err, unix.ENOTDIR) || errors.Is(err, unix.ELOOP) {
		return invalidf("path: %s must be a directory, and not a link to one: %w", what, err)
	}
	return err
}
