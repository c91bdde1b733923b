package mounter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
)

// Unpublish unmounts the volume from target and removes that directory. It
// leaves alone a mount that is not the volume's.
func (g *Gate) Unpublish(ctx context.Context, id, target string) error {
	return g.runAt(ctx, id, "the target path", target, (*operation).unpublish)
}

// Unstage unmounts the volume from staging. It succeeds only once nothing, in
// any mount namespace, holds the filesystem, so that the disk can be detached.
func (g *Gate) Unstage(ctx context.Context, id, staging string) error {
	return g.runAt(ctx, id, "the staging path", staging, (*operation).unstage)
}

// Withhold is Unpublish for a target that must stay safe: its directory stays, sealed.
func (g *Gate) Withhold(ctx context.Context, id, target string) error {
	return g.runAt(ctx, id, "the target path", target, func(op *operation, path string) error {
		_, err := op.unmount(path)
		if err == nil {
			op.rec.DropTarget(path)
		}
		return err
	})
}

// runAt is run for work on one of the volume's paths, which it checks and cleans.
func (g *Gate) runAt(ctx context.Context, id, what, path string, work func(op *operation, path string) error) error {
	if err := errors.Join(checkID(id), checkPath(what, path)); err != nil {
		return err
	}
	return g.run(ctx, id, func(op *operation) error { return work(op, filepath.Clean(path)) })
}

// Release unpublishes the volume from every recorded target and unstages it,
// for a node whose kubelet will not. The data and its identity stay, and so do
// the seals for as long as anything holds the filesystem.
func (g *Gate) Release(ctx context.Context, id string) error {
	return g.run(ctx, id, func(op *operation) error {
		if err := op.checkStopped(); err != nil {
			return err
		}
		for _, t := range op.rec.Targets {
			if _, err := op.unmount(t.Path); err != nil {
				return err
			}
		}
		if op.rec.Staging == nil {
			return op.unpublishAll()
		}
		err := op.unstage(op.rec.Staging.Path)
		if busy, ok := errors.AsType[*Refusal](err); ok && busy.Reason == DeviceBusy {
			busy.Reason = InUse
		}
		return err
	})
}

// checkStopped refuses while an etcd runs on the volume, even if all our mounts are lost.
func (op *operation) checkStopped() error {
	if op.rec.Staging == nil || !op.stillHeld() {
		return nil
	}
	for _, path := range op.rec.Paths() {
		// The search only names the holder. A dead filesystem allows none.
		if members, _ := etcddir.Find(path); members.Running() != nil {
			return inUse("etcd is running: " + members.Running().HeldBy(path))
		}
	}
	locked, err := etcddir.LockedOn(op.rec.Staging.Device)
	if locked {
		return inUse("etcd is running on it, in a container")
	}
	return err
}

func (op *operation) unpublishAll() error {
	for _, t := range slices.Clone(op.rec.Targets) {
		if err := op.unpublish(t.Path); err != nil {
			return err
		}
	}
	return nil
}

func inUse(found string) *Refusal {
	return &Refusal{Reason: InUse, Found: found, Next: "Stop what uses the volume first"}
}

func (op *operation) unpublish(path string) error {
	left, err := op.unmount(path)
	if err != nil {
		return err
	}
	if left.Mounted {
		if op.rec.Target(path) != nil {
			err = kmount.Unseal(path)
		}
	} else if left.Exists && !op.observeMount(left).othersPath {
		if err = kmount.Unseal(path); err == nil {
			err = os.Remove(path)
		}
	}
	if err != nil {
		return fmt.Errorf("remove the bare target, which must be empty: %w", err)
	}
	op.rec.DropTarget(path)
	op.rec.Refusal = nil
	return nil
}

func (op *operation) unstage(path string) error {
	at, err := kmount.Look(path)
	if err != nil {
		return notDirectory("the staging path", err)
	}
	if m := op.observeMount(at); ownsMount(op.rec, m) {
		// If the record was lost, a retry must still know which disk to wait for.
		if op.rec.Staging == nil || op.rec.Staging.Path != path {
			op.rec.Staging, op.rec.SawData = &state.Staging{Path: path, ReadOnly: at.ReadOnly}, true
		}
		op.rec.Staging.Device = at.Device
		op.note()
	}
	if op.rec.Staging == nil {
		op.rec.Refusal = nil
	}
	if op.rec.Staging == nil || op.rec.Staging.Path != path {
		return nil
	}
	if mounted := op.mountedTargets(op.rec.Staging.Device); len(mounted) > 0 {
		return inUse("it is still published at " + mounted[0].Path)
	}
	op.lastLook()
	left, err := op.unmount(path)
	if err != nil {
		return err
	}
	if err := op.freeDevice(left); err != nil {
		return err
	}
	if err := op.unpublishAll(); err != nil {
		return err
	}
	op.rec.Staging, op.rec.Refusal = nil, nil
	return nil
}

// lastLook notes the disk's stamp as it leaves, to compare when it returns.
func (op *operation) lastLook() {
	staging := op.rec.Staging
	root, err := kmount.Open(staging.Path)
	if err != nil {
		return
	}
	defer root.Close()
	if !root.Mounted || root.Device != staging.Device || staging.Subdir == "" {
		return
	}
	if p, err := op.probe(root, staging.ReadOnly); err == nil {
		op.sawStamp(p)
	}
}

// freeDevice makes sure that the unmounted filesystem is gone from every namespace.
func (op *operation) freeDevice(staging kmount.Point) error {
	if !op.stillHeld() {
		return nil
	}
	number := op.rec.Staging.Device
	device, err := blockdev.OpenNumber(number)
	if err != nil {
		return err
	}
	defer device.Close()
	// Removing a directory drops the idle copies of its mount in other namespaces.
	if staging.Exists && !staging.Mounted && os.Remove(staging.Path) == nil {
		if err := os.Mkdir(staging.Path, 0o750); err != nil {
			return err
		}
	}
	if op.waitFree(device) {
		return nil
	}
	holder := "by a process or in another mount namespace"
	if paths, _ := kmount.MountsOf(number); len(paths) > 0 {
		holder = "at " + strings.Join(paths, ", ")
	}
	return &Refusal{
		Reason: DeviceBusy, Found: fmt.Sprintf("the filesystem on %s is still held %s", device.Node, holder),
		Next: fmt.Sprintf("Do not detach the disk yet. Find the holder with: grep -l ' %s ' /proc/*/mountinfo", blockdev.FormatNumber(number)),
	}
}

// stillHeld reports whether the staged filesystem is mounted in any namespace, or
// may be. A disk that is gone cannot be held back, and after a reboot the
// recorded number may be another disk's.
func (op *operation) stillHeld() bool {
	number := op.rec.Staging.Device
	if !blockdev.HasLiveFilesystem(number) {
		return false
	}
	id, err := fsUUIDOn(number)
	if errors.Is(err, blockdev.ErrAbsent) {
		return false
	}
	return id == uuid.Nil || op.rec.FSUUID == uuid.Nil || id == op.rec.FSUUID
}

// waitFree allows for the kernel's own delay in dropping a superblock.
func (op *operation) waitFree(device *blockdev.Device) (free bool) {
	retry.Until(op.ctx, 5*time.Millisecond, op.timeout(time.Second), func() bool {
		use, err := device.Use()
		free = use == blockdev.Free && err == nil
		return free || err != nil
	})
	return free
}

// unmount removes every mount of the volume at path, and returns what is left there.
func (op *operation) unmount(path string) (kmount.Point, error) {
	for {
		at, err := kmount.Look(path)
		if err != nil || !at.Mounted {
			return at, notDirectory("the path", err)
		}
		if !ownsMount(op.rec, op.observeMount(at)) {
			return at, op.checkUncovered(at)
		}
		if err := kmount.Unmount(op.ctx, path); err != nil {
			return at, &Refusal{Reason: DeviceBusy, Found: err.Error(), Next: "Stop what uses it; this shows who: fuser -vm " + path}
		}
	}
}

// checkUncovered refuses if someone else's mount hides one of the volume's.
func (op *operation) checkUncovered(top kmount.Point) error {
	layers, err := kmount.Layers(top.Path)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !slices.ContainsFunc(layers, func(p kmount.Point) bool { return ownsMount(op.rec, op.observeMount(p)) }) {
		return nil
	}
	reason := TargetOccupied
	if op.rec.Staging != nil && op.rec.Staging.Path == top.Path {
		reason = StagingOccupied
	}
	return occupied(reason, top.Path, describe(top)+" over the volume's")
}
