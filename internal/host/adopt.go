package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Adopt brings existing data under the gate: from dataDir on the root disk if
// it lies there, and otherwise from the volume's disk. It can be repeated after
// any interruption.
func (h *Host) Adopt(ctx context.Context, v Volume, a mounter.Adoption, dialog Dialog) error {
	a.ID, a.Device = v.Name, v.Device
	return h.move(ctx, v, func(rec *volumeRecord) error {
		if rec.Moving == "release" {
			return checkDataDir(v, rec)
		}
		if rec.Moving == "adopt" || checkDataDir(v, rec) != nil {
			return h.moveIn(ctx, v, rec, a, dialog)
		}
		a.Confirm = func(c mounter.Candidate) error {
			return dialog.Confirm(status.AdoptionPlan(v.Name, c) + "\nIf etcd's data lies at the disk's root, it will be moved into data/.")
		}
		if err := h.gate.Adopt(ctx, a); err != nil {
			return err
		}
		rec.Released = false
		if err := h.records.Save(rec); err != nil || h.view(v).open {
			return err
		}
		return h.settleLayout(ctx, v, a)
	})
}

// settleLayout finds etcd's data on an adopted disk, and makes it the subdirectory that is published.
func (h *Host) settleLayout(ctx context.Context, v Volume, a mounter.Adoption) error {
	request := v.request(h.stateDir)
	if err := h.gate.Stage(ctx, request); !mounter.RefusedFor(err, mounter.DataElsewhere) {
		return err
	}
	request.Layout, request.Subdir = mounter.LayoutDefault, "."
	root, _, err := h.stageRoot(ctx, request)
	if err != nil {
		return err
	}
	defer root.Close()
	a.Confirm, a.Subdir = nil, "data"
	switch members := etcddir.Find(root.Pinned()); {
	case len(members) > 1:
		return fmt.Errorf("the disk holds etcd's data in %q; choose one with --subdir", members)
	case len(members) == 1 && members[0] != ".":
		a.Subdir = members[0]
	case etcddir.Running(root.Pinned()):
		return stopEtcdFirst(v)
	default:
		if err := sinkIntoData(root); err != nil {
			return fmt.Errorf("move the disk's root into data/: %w", err)
		}
	}
	return h.gate.Adopt(ctx, a)
}

// sinkIntoData moves what the root holds into data/. What marks a member goes
// last, so that an interrupted move is still seen as data at the root.
func sinkIntoData(root *kmount.Dir) error {
	var st unix.Stat_t
	if err := unix.Fstat(root.Fd(), &st); err != nil {
		return err
	}
	data := filepath.Join(root.Pinned(), "data")
	if err := errors.Join(durable.MkdirAll(data, 0o700), os.Lchown(data, int(st.Uid), int(st.Gid))); err != nil {
		return err
	}
	entries, err := os.ReadDir(root.Pinned())
	if err != nil {
		return err
	}
	for _, last := range []bool{false, true} {
		for _, e := range entries {
			name := e.Name()
			if slices.Contains([]string{"data", "lost+found", manifestsDir}, name) || last != (name == "member" || name == "wal" || filepath.Ext(name) == ".wal") {
				continue
			}
			if err := unix.Renameat2(root.Fd(), name, root.Fd(), "data/"+name, unix.RENAME_NOREPLACE); err != nil {
				return &os.PathError{Op: "move", Path: name, Err: err}
			}
		}
	}
	return unix.Syncfs(root.Fd())
}

// moveIn copies dataDir from the root disk to the volume.
func (h *Host) moveIn(ctx context.Context, v Volume, rec *volumeRecord, a mounter.Adoption, dialog Dialog) error {
	if rec.Moving == "" {
		rec.Original = v.DataDir + ".before-mountgate-" + timestamp()
	}
	if _, err := os.Lstat(rec.Original); errors.Is(err, fs.ErrNotExist) {
		if err := h.copyIn(ctx, v, rec, a, dialog); err != nil {
			return err
		}
		if err := errors.Join(kmount.Unseal(v.DataDir), os.Rename(v.DataDir, rec.Original), durable.SyncDir(filepath.Dir(v.DataDir))); err != nil {
			return err
		}
	} else if err := dialog.Confirm("The interrupted move of " + v.DataDir + " will be finished."); err != nil {
		return err
	}
	if err := seal(v.DataDir); err != nil {
		return err
	}
	rec.Moving, rec.MovingTo = "", ""
	return h.records.Save(rec)
}

func (h *Host) copyIn(ctx context.Context, v Volume, rec *volumeRecord, a mounter.Adoption, dialog Dialog) error {
	if len(etcddir.Find(v.DataDir)) == 0 {
		return fmt.Errorf("%s no longer holds the data that was being moved; put it back, and run this again", v.DataDir)
	}
	if runningUnder(v.DataDir) {
		return stopEtcdFirst(v)
	}
	err := dialog.Confirm(fmt.Sprintf("The data in %s will be copied to %s, which is formatted if it is blank.\nThe original will be kept as %s.", v.DataDir, v.Device, rec.Original))
	if err != nil {
		return err
	}
	request := v.request(h.stateDir)
	request.Subdir = cmp.Or(request.Subdir, a.Subdir)
	// Only naming it takes over a filesystem that is not the volume's.
	if a.FSUUID != uuid.Nil {
		if err := h.gate.Adopt(ctx, a); err != nil {
			return err
		}
	}
	root, report, err := h.stageRoot(ctx, request)
	if err != nil {
		return err
	}
	defer root.Close()
	if a.Subdir != "" {
		if err := h.gate.Adopt(ctx, a); err != nil {
			return err
		}
	}
	destination := filepath.Join(root.Pinned(), report.Subdir)
	// Only what an earlier run of this very move copied may be overwritten.
	place := report.FSUUID.String() + "/" + report.Subdir
	if entries, err := os.ReadDir(destination); (rec.Moving == "" || rec.MovingTo != place) && (err != nil || len(entries) > 0) {
		return fmt.Errorf("both %s and the disk (%s) hold data, and nothing was moved; move away the one that is out of date", v.DataDir, filepath.Join(root.Path, report.Subdir))
	}
	rec.Moving, rec.MovingTo, rec.Released = "adopt", place, false
	if err := h.records.Save(rec); err != nil {
		return err
	}
	return h.copyStopped(ctx, v, v.DataDir, destination, dialog, func() error { return nil })
}
