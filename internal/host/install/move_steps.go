package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The steps of a move. Until its intent is on record, only the new disk changes, and etcd can go on from the old one.

func (m *move) note(ctx context.Context, change func(*record.Recovery)) error {
	return record.Update(context.WithoutCancel(ctx), m.Volume.Record(), func(r *record.Record) { change(&r.Recovery) })
}

func (m *move) noteMove(ctx context.Context) error {
	return m.note(ctx, func(r *record.Recovery) { r.Move = m.Move })
}

// prepareDisk formats and measures the new disk while etcd still runs. It ends with a last look at the other members.
func (m *move) prepareDisk(ctx context.Context) error {
	err := m.noteMove(ctx)
	if err == nil && m.forgets {
		err = m.dropNewDisk(ctx)
	}
	if err == nil {
		m.Dialog.Say("Preparing " + m.To.Device + ".")
		err = m.withRoot(ctx, m.newDisk(), func(root *kmount.Dir, staged mounter.Report) error {
			m.To.FSUUID = staged.FSUUID
			m.target = m.To
			if err := removeCopy(root); err != nil {
				return err
			}
			var err error
			m.slowDisk, err = m.measureFsync(ctx, root.Path)
			return cmp.Or(err, m.noteMove(ctx))
		})
	}
	if settings, _ := m.Volume.Settings(ctx); err == nil && m.Running {
		_, err = checkPeers(ctx, settings)
	}
	if err != nil && !m.Record.Recovery.OwesStart {
		return errors.Join(procedure.Refuse(m.Name, CannotMove, err), m.giveUp(ctx))
	}
	return err
}

// halt stops kubelet and the API server. That needs the manifest, so it comes before etcd is held.
func (m *move) halt(ctx context.Context) error {
	if !m.Restarts {
		return nil
	} else if err := m.note(ctx, func(r *record.Recovery) { r.OwesStart = true }); err != nil {
		return err
	}
	return m.Volume.Launcher.Ready(ctx, false)
}

func removeCopy(root *kmount.Dir) error {
	copied := filepath.Join(root.Pinned(), volume.CopyDir)
	return errors.Join(os.RemoveAll(copied), os.RemoveAll(treecopy.Scratch(copied)))
}

// giveUp leaves no copy on the new disk, if that is still mounted.
func (m *move) giveUp(ctx context.Context) error {
	ctx = context.WithoutCancel(ctx)
	if root, err := kmount.OpenMount(m.newDisk().Staging, blockdev.NumberAt(m.To.Device)); err == nil {
		_ = removeCopy(root) // the disk may be what has failed
		root.Close()
	}
	return errors.Join(m.dropNewDisk(ctx), m.note(ctx, func(r *record.Recovery) { r.Move = record.Move{} }))
}

// dropNewDisk ends its time beside the volume.
func (m *move) dropNewDisk(ctx context.Context) error {
	request := m.newDisk()
	unstaged := m.Volume.Node.Disks.Unstage(ctx, request.ID, request.Staging) // a container may keep a copy of the mount
	if err := m.Volume.Node.Disks.Forget(ctx, request.ID, nil); err != nil && !errors.Is(err, mounter.ErrUnknownVolume) {
		return cmp.Or(unstaged, err)
	}
	removeIfEmpty(request.Staging)
	return nil
}

func removeIfEmpty(dir string) { _ = unix.Rmdir(dir) }

// stop freezes first, because kubelet may ignore the withdrawn manifest and start etcd again.
func (m *move) stop(ctx context.Context) error {
	if err := m.Dirs.Freeze(); err != nil {
		return err
	}
	wasUp, err := m.StopEtcd(ctx, m.etcdsInDataDir, m.stoppedIn(m.DataDir))
	m.Restarts = m.Restarts || wasUp
	return cmp.Or(err, m.noteMove(ctx), m.checkIdle(ctx))
}

func (m *move) copy(ctx context.Context) error {
	return m.withRoot(ctx, m.newDisk(), func(root *kmount.Dir, _ mounter.Report) error {
		manifests := filepath.Join(m.Report.Staging, volume.ManifestsDir)
		if paths.IsThere(manifests) {
			if err := treecopy.Mirror(ctx, manifests, filepath.Join(root.Pinned(), volume.ManifestsDir), func(string, int64, int64) {}); err != nil {
				return err
			}
		}
		if m.Dirs.Data != "" { // a start that was killed may have left this, and the daemon would take its reader for another
			_ = m.Dirs.Sweep()
		}
		return treecopy.Mirror(ctx, m.Dirs.Shown(), filepath.Join(root.Pinned(), volume.CopyDir), m.Dialog.Progress)
	})
}

func (m *move) steps() []procedure.Action {
	return []procedure.Action{m.leaveDisk, m.putInPlace, m.showTarget, m.Volume.Backups.NoteMove, m.writeConfig}
}

func (m *move) adoptTarget(ctx context.Context, subdir string) error {
	return m.Volume.Node.Disks.Adopt(ctx, mounter.Adoption{ID: m.Name, Device: m.target.Device, FSUUID: m.target.FSUUID, Subdir: subdir, Staging: m.Volume.Request.Staging})
}

// leaveDisk makes the target the volume's.
func (m *move) leaveDisk(ctx context.Context) error {
	disks := m.Volume.Node.Disks
	if _, err := m.editedConfig(); err != nil {
		return err
	} else if err := cmp.Or(m.stoppedIn(m.DataDir)(ctx), m.dropNewDisk(ctx)); err != nil {
		return err
	} else if err := disks.Withhold(ctx, m.Name, m.DataDir); err != nil {
		return err
	}
	m.Volume.UseDisk(state.HostConfig(m.config))
	var unstaged error
	if m.Report.FSUUID != m.target.FSUUID {
		unstaged = disks.Unstage(ctx, m.Name, m.Volume.Request.Staging) // Adopt refuses if it is still mounted here
	}
	if err := m.adoptTarget(ctx, ""); err != nil {
		return cmp.Or(unstaged, err)
	} else if unstaged != nil {
		m.Dialog.Say("The old disk is still in use, so do not detach it yet: " + unstaged.Error())
	}
	return nil
}

func (m *move) putInPlace(ctx context.Context) error {
	return m.withRoot(ctx, m.wholeDisk(), func(root *kmount.Dir, _ mounter.Report) error {
		copied, shown := filepath.Join(root.Pinned(), volume.CopyDir), filepath.Join(root.Pinned(), m.Subdir)
		if m.target == m.To && paths.IsThere(copied) {
			if err := durable.Rename(copied, shown); err != nil {
				return err
			}
		}
		if m.Unfinished.Command == "" {
			return nil
		}
		return m.checkNotOvertaken(ctx, shown)
	})
}

// checkNotOvertaken is for a run that follows another. An operator may have started etcd on the other disk by hand meanwhile.
func (m *move) checkNotOvertaken(ctx context.Context, shown string) error {
	other := m.From
	if m.target == m.From {
		other = m.To
	}
	fsType := volume.FilesystemOn(other)
	if fsType == "" {
		m.Dialog.Say(other.Device + " is out of reach, so its copy has not been compared.")
		return nil
	}
	_, err := gate.Peek(ctx, other.Device, fsType, kmount.ReplayJournal, []string{m.Subdir}, func(root string, disk gate.Disk) error {
		theirs := disk.Members.Under(m.Subdir)
		for _, member := range theirs {
			there, _ := etcddir.ReadPosition(filepath.Join(root, m.Subdir, member.Path)) // what cannot be read is not ahead
			if here, _ := etcddir.ReadPosition(filepath.Join(shown, member.Path)); here.Behind(there) || member.Running {
				return fmt.Errorf("etcd has run on %s since the copy, so that has the newest data. Stop it, and go on from there: %s",
					other.Device, words.Command(volume.MoveCommand, m.Name, "--device", other.Device))
			}
		}
		return nil
	})
	return err
}

func (m *move) showTarget(ctx context.Context) error {
	if err := m.adoptTarget(ctx, m.Subdir); err != nil {
		return err
	}
	return m.Volume.Stage(ctx, m.Volume.Request)
}

func (m *move) writeConfig(context.Context) error {
	text, err := m.editedConfig()
	if err != nil {
		return err
	}
	return system.Rewrite(m.options.Config, text)
}

// record tells a daemon that has read the old config.
func (m *move) record(rec *state.HostRecord) {
	rec.Config.Device, rec.Config.Params, rec.MovedAt = m.config.Device, m.config.Params, state.Now()
	rec.OldDisks = slices.DeleteFunc(rec.OldDisks, func(old state.DiskAt) bool { return old.FSUUID == m.target.FSUUID })
	rec.NoteOldDisk(m.left())
}

// left is the disk that the volume does not end on.
func (m *move) left() state.DiskAt {
	if m.target == m.From {
		return m.To
	}
	return m.From
}

// end starts etcd, on whichever disk the volume has now.
func (m *move) end(ctx context.Context, failure error) error {
	lasting := context.WithoutCancel(ctx) // kubelet must not stay stopped
	phase, _ := m.Volume.Recorded()
	if failure != nil && phase != volume.Moving {
		failure = errors.Join(fmt.Errorf("%w\netcd goes on from the old disk", procedure.Refuse(m.Name, CannotMove, failure)), m.giveUp(lasting))
	}
	_, err := m.Volume.Pass(lasting, volume.UntilDone)
	byHand := ""
	if m.Restarts {
		byHand = m.Volume.Launcher.Start(lasting)
	}
	_ = m.note(ctx, func(r *record.Recovery) { r.OwesStart = false }) // the daemon would only start it again
	if err := cmp.Or(failure, err); err != nil {
		return err
	}
	old := m.left().Device
	*m.result = Moved{m.target.Device, old}
	done := fmt.Sprintf("Moved: %s is on %s.", m.Name, m.target.Device)
	if m.target == m.From {
		done = fmt.Sprintf("The move is given up: %s stays on %s.", m.Name, m.target.Device)
	}
	if m.Restarts && byHand == "" {
		m.Dialog.Say("Waiting for etcd to serve.")
		settings, _ := m.Volume.Settings(ctx) // then it does not answer
		if err := retry.While(ctx, 100*time.Millisecond, m.options.Timeout, retry.AnyError, func() error { return cluster.ProbeOwn(ctx, settings).Err }); err != nil {
			return fmt.Errorf("the data is on %s, but etcd does not serve: %w\nKeep %s as it is. See etcd's log. %s", m.target.Device, err, old, volume.HowToFinish(volume.MoveCommand, m.Name))
		}
		done += " etcd serves from it."
	}
	lines := []string{done, m.slowDisk, byHand, "If a tool writes " + m.options.Config + ", give it that device too.", volume.DescribeOldDisk(ctx, m.left())}
	m.Dialog.Conclude(slices.DeleteFunc(lines, func(line string) bool { return line == "" })...)
	return m.note(ctx, func(r *record.Recovery) { r.Move = record.Move{} })
}
