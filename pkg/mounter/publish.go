package mounter

import (
	"context"
	"errors"
	"path/filepath"

	mountutils "k8s.io/mount-utils"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/state"
)

// Publish verifies the staging mount and binds what it verified on t.Path,
// whose bare directory it makes immutable first. A volume that was staged and
// has lost its mount, or whose filesystem has died, is staged again.
func (g *Gate) Publish(ctx context.Context, v Volume, t Target) error {
	return g.PublishIf(ctx, v, t, nil)
}

// Judge is given a verified volume, of whose report ID, Staging, Subdir, Device, Members and Warnings are set.
// published says whether the target shows it already. It runs under the volume's lock.
type Judge func(r Report, published bool) error

// PublishIf is Publish, but leaves the target as it is if judge returns an error.
func (g *Gate) PublishIf(ctx context.Context, v Volume, t Target, judge Judge) error {
	r, err := v.parse()
	if err != nil {
		return err
	}
	if err := checkPath("the target path", t.Path); err != nil {
		return err
	}
	t.Path = filepath.Clean(t.Path)
	if mountutils.PathWithinBase(t.Path, r.Staging) || mountutils.PathWithinBase(r.Staging, t.Path) {
		return invalidf("paths: the target %s and the staging path %s must lie apart", t.Path, r.Staging)
	}
	t.ReadOnly, r.publishing = t.ReadOnly || r.ReadOnly, true
	return g.run(ctx, v.ID, func(op *operation) error {
		if err := op.checkStaged(r, t); err != nil {
			return err
		}
		return op.remember(op.publish(r, t, judge))
	})
}

func (op *operation) checkStaged(r *request, t Target) error {
	if errors.Is(op.recErr, state.ErrNewer) {
		return recordTooNew(r.ID, op.recErr)
	}
	staging, err := kmount.Look(r.Staging)
	if err != nil {
		return notDirectory("the staging path", err)
	}
	target, err := kmount.Look(t.Path)
	if err != nil {
		return notDirectory("the target path", err)
	}
	if op.rec.Staging != nil {
		return nil
	}
	trace := op.observeMount(target)
	if refusal := decideStaged(op.rec, staging, trace); refusal != nil {
		return refusal
	}
	// The record has missed the staging, so a blank disk is not a new one.
	r.Format = FormatNever
	if wasPublished(op.rec, trace) {
		op.rec.SawData = true
		op.rec.Staging = r.staging(0, "")
		op.rec.Targets = []state.Target{recordOf(r, t)}
		if target.Mounted {
			op.rec.Staging.Device = target.Device
		}
	}
	return nil
}

func recordOf(r *request, t Target) state.Target {
	return state.Target{Path: t.Path, Options: r.digest(), ReadOnly: t.ReadOnly, Exclusive: t.Exclusive}
}

func (op *operation) publish(r *request, t Target, judge Judge) error {
	s, err := op.stage(r, true)
	if err != nil {
		return err
	}
	defer s.root.Close()
	source, err := s.root.Sub(s.subdir)
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := op.openTarget(t.Path, source)
	if err != nil {
		return err
	}
	defer target.Close()
	want, mounted := recordOf(r, t), op.mountedTargets(source.Device)
	if refusal := decideSharing(want, mounted); refusal != nil {
		return refusal
	}
	if err := op.ctx.Err(); err != nil {
		return err // the caller has given up, and may be cleaning up
	}
	// A search that fails says nothing of the member, and is no reason to keep etcd down.
	members, _ := etcddir.Find(source.Pinned())
	isIdle := len(mounted) == 0 && !target.Mounted && !r.ReadOnly && members.Running() == nil
	if isIdle && len(members) == 0 { // before the judge can freeze it
		if err := grantAccess(source, r.Owner, t.Group); err != nil {
			return err
		}
	}
	if judge != nil {
		report := Report{ID: r.ID, Staging: r.Staging, Subdir: s.subdir, Device: source.Device, Members: members, Warnings: op.recordedReport().Warnings}
		if err := judge(report, target.Mounted); err != nil {
			return err
		}
		at, _ := kmount.Look(source.Pinned() + "/.")
		source.Sealed = at.Sealed // the judge may have changed that
	}
	if isIdle {
		if err := grantAccess(source, r.Owner, t.Group); err != nil {
			return err
		}
	}
	if usage, err := usageOf(source); err == nil && usage.FreeBytes < room.Low {
		op.log(lowSpace(usage))
	}
	// The target is recorded before it is sealed, so that no seal is forgotten.
	if known := op.rec.Target(t.Path); known != nil {
		*known = want
	} else {
		op.rec.Targets = append(op.rec.Targets, want)
	}
	op.sawStamp(s.probe)
	op.rec.Refusal = nil // so that a publish that succeeds has one record to write
	op.note()
	return op.bind(source, target, r.flags.WithReadOnly(t.ReadOnly))
}

// openTarget opens the target, which is then bare, missing or the source itself.
func (op *operation) openTarget(path string, source *kmount.Dir) (*kmount.Dir, error) {
	target, err := kmount.Open(path)
	if err != nil {
		return nil, err
	}
	stale, refusal := decideTarget(target.Point, source.Point)
	if refusal == nil && !stale {
		return target, nil
	}
	if refusal != nil && (target.Device == source.Device || op.deadRemnant(target) == nil) {
		target.Close()
		return nil, refusal
	}
	target.Close()
	if err := kmount.Unmount(op.ctx, path); err != nil {
		return nil, err
	}
	return op.openTarget(path, source)
}

func (op *operation) mountedTargets(device uint64) (mounted []state.Target) {
	for _, t := range op.rec.Targets {
		if op.mountedFrom(device, []string{t.Path}) {
			mounted = append(mounted, t)
		}
	}
	return mounted
}

func (op *operation) bind(source, target *kmount.Dir, flags kmount.Options) error {
	open := makeDir
	if target.Mounted {
		open = kmount.OpenBare
	}
	bare, err := open(target.Path)
	if err != nil {
		return err
	}
	defer bare.Close()
	// A container restarts with no call to us, and must not write to the root disk.
	if err := seal(bare); err != nil {
		return err
	} else if !bare.Sealed {
		op.log(unsealed(target.Path))
	}
	if target.Mounted {
		return target.Apply(flags)
	}
	return kmount.Bind(source, bare, flags)
}
