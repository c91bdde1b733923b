package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
)

// Release takes the gate away. The data goes back to dataDir's own disk, where
// it needs nobody to mount it after a reboot. It can be repeated after any interruption.
func (h *Host) Release(ctx context.Context, v Volume, dialog Dialog) error {
	return h.move(ctx, v, func(rec *volumeRecord) error {
		copied := v.DataDir + ".mountgate-release"
		switch {
		case rec.Released:
			return nil
		case rec.Moving == "adopt":
			return checkDataDir(v, rec)
		case rec.Moving == "":
			if err := h.copyOut(ctx, v, rec, copied, dialog); err != nil {
				return err
			}
		default:
			if err := dialog.Confirm("The interrupted release of " + v.Name + " will be finished, which starts etcd on the copy."); err != nil {
				return err
			}
		}
		if err := h.swapOut(ctx, v, copied); err != nil {
			return err
		}
		err := h.withManifest(ctx, v.Manifest, func(m *manifest) error {
			if len(m.volumes) > 1 {
				return nil // its other volumes still gate it
			}
			return m.makePlain()
		})
		if err != nil {
			return err
		}
		rec.Moving, rec.Released, rec.Paused = "", true, false
		return h.records.Save(rec)
	})
}

func (h *Host) copyOut(ctx context.Context, v Volume, rec *volumeRecord, copied string, dialog Dialog) error {
	report, seen := h.look(ctx, v, rec)
	switch {
	case !seen.open:
		return fmt.Errorf("volume %s cannot be released while its gate is not open, since its data is out of reach; see: mountgate status", v.Name)
	case seen.running || runningUnder(v.DataDir):
		return stopEtcdFirst(v)
	}
	plan := fmt.Sprintf("The data of %s will be copied from %s back to the disk under %s, and the gate removed.", v.Name, v.Device, v.DataDir)
	if v.Manifest != "" {
		plan += "\nA plain manifest will be written to " + v.Manifest + ", which starts etcd."
	}
	if err := dialog.Confirm(plan); err != nil {
		return err
	}
	// Through staging, because dataDir's mount may be pulled away.
	err := h.copyStopped(ctx, v, filepath.Join(report.Staging, report.Subdir), copied, dialog, func() error {
		rec.Moving = "release"
		return h.records.Save(rec)
	})
	if errors.Is(err, treecopy.ErrNoSpace) {
		err = errors.Join(err, os.RemoveAll(copied))
	}
	return err
}

// swapOut puts the copy in the place of the mount.
func (h *Host) swapOut(ctx context.Context, v Volume, copied string) error {
	if _, err := os.Lstat(copied); err == nil {
		if err := h.retireData(ctx, v); err != nil {
			return err
		}
		if err := errors.Join(os.Rename(copied, v.DataDir), durable.SyncDir(filepath.Dir(v.DataDir))); err != nil {
			return err
		}
	}
	return h.gate.Unstage(ctx, v.Name, v.staging(h.stateDir))
}

// retireData unpublishes the disk's copy and renames it. It is out of date from
// now on, and must never be published again.
func (h *Host) retireData(ctx context.Context, v Volume) error {
	if err := h.gate.Unpublish(ctx, v.Name, v.DataDir); err != nil {
		return err
	}
	root, report, err := h.stageRoot(ctx, v.request(h.stateDir))
	if err != nil {
		return err
	}
	defer root.Close()
	data := filepath.Join(root.Pinned(), report.Subdir)
	if entries, err := os.ReadDir(data); len(entries) == 0 {
		return err
	}
	return errors.Join(os.Rename(data, data+".released-"+timestamp()), root.File.Sync())
}
