package install

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/fitness"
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

// The steps of a setup. Each that moves data is a procedure of its own, and holds etcd down as any other does.

func (u *setup) note(ctx context.Context, now record.Setup) error {
	return record.Update(context.WithoutCancel(ctx), u.Volume.Record(), func(r *record.Record) { r.Recovery.Setup = now })
}

func (u *setup) carryOut(ctx context.Context, failure error) error {
	if failure != nil {
		return failure
	} else if u.GoesBack {
		return u.goBack(ctx, errors.New("etcd did not serve on the new disk"))
	}
	if !u.Begun {
		u.Begun, u.Wrote = true, !u.installer.hasConfig()
	}
	if err := u.note(ctx, u.Setup); err != nil {
		return err
	}
	if err := procedure.RunAll(ctx, u.installer.install, u.measure, u.halt, u.unmount, u.adopt, u.open); err != nil {
		return u.giveUp(context.WithoutCancel(ctx), err)
	}
	return u.start(ctx)
}

// start has the gate and etcd started, and ends the setup once etcd serves.
func (u *setup) start(ctx context.Context) error {
	gateByHand, etcdByHand := u.installer.activate(ctx), ""
	if u.Restarts || u.wasTrying {
		etcdByHand = u.Volume.Launcher.Start(ctx)
	}
	done := "Set up: the gate is open, and etcd may start."
	switch byHand := strings.TrimSpace(gateByHand + " " + etcdByHand); {
	case byHand != "" && u.installer.manages():
		return fmt.Errorf("the gate is open, but systemd has refused a start. %s\n%s", byHand, volume.HowToFinish(volume.SetupCommand, u.Name))
	case u.Restarts && etcdByHand == "":
		if err := u.untilServes(ctx); err != nil {
			return u.notServing(ctx, err)
		}
		done = fmt.Sprintf("Set up: etcd %s serves from %s, behind the gate.", u.settings.Name, u.Device)
	case !u.Restarts && len(u.Ungated)+len(u.Report.Members) == 0:
		done = "Set up: the gate is open. Start etcd's unit, or run kubeadm init or join now."
	}
	lines := []string{done, u.slowDisk, gateByHand, etcdByHand}
	if rec, _ := u.Volume.Load(); rec.Original != "" && paths.IsThere(rec.Original) {
		lines = append(lines, "The original, with every Secret, lies in "+rec.Original+". Once you no longer need it, run: "+words.Command("clean", u.Name))
	}
	u.Dialog.Conclude(slices.DeleteFunc(lines, func(line string) bool { return line == "" })...)
	return u.note(ctx, record.Setup{})
}

// measure formats the disk while etcd still runs.
func (u *setup) measure(ctx context.Context) error {
	if u.TakesOver || u.Phase == volume.Moving || u.Verified {
		return nil
	}
	if u.formats {
		u.Dialog.Say("Formatting " + u.Device + ".")
	}
	return u.Volume.Locked(ctx, func(*state.HostRecord) (err error) {
		if err := u.Volume.Stage(ctx, u.Volume.Request); err != nil {
			return err
		}
		u.slowDisk, err = u.measureFsync(ctx, u.Volume.Request.Staging)
		return err
	})
}

// measureFsync says the result. If the disk is too slow, it returns a warning for the last words of the run.
func (s situation) measureFsync(ctx context.Context, dir string) (warning string, _ error) {
	result, err := fitness.Measure(ctx, dir, 2*time.Second, func(int64, int64) {})
	if err != nil {
		return "", err
	}
	s.Dialog.Say(fmt.Sprintf("The disk's fsync has a p99 of %s.", result.P99.Round(10*time.Microsecond)))
	if result.Pass {
		return "", nil
	}
	return fmt.Sprintf("WARNING: the disk is too slow. etcd needs fsync to take under %s, or it may miss heartbeats.", fitness.Guidance), nil
}

// halt is the last moment at which the cluster has lost nothing.
func (u *setup) halt(ctx context.Context) error {
	if !u.Restarts || !u.copies && !u.unmounts {
		return nil
	}
	if u.Running {
		if _, err := checkPeers(ctx, u.settings); err != nil {
			return err
		}
	}
	return u.Volume.Launcher.Ready(ctx, false)
}

// part runs a procedure that the operator has agreed to as a part of the setup. If that holds etcd down, it stops it too.
func (u *setup) part(ctx context.Context, part planner) error {
	dialog := u.Dialog
	dialog.Confirm = func(string) error { return nil }
	return u.Volume.Run(ctx, func(ctx context.Context, planned volume.Situation) (*procedure.Plan, error) {
		s := situation{Situation: planned, stops: true}
		s.Agreed = true
		plan, err := part(ctx, s)
		if err != nil {
			return nil, err
		}
		stop := func(ctx context.Context) error {
			wasUp, err := s.StopEtcd(ctx, s.etcdsInDataDir, s.stoppedIn(s.DataDir))
			u.wasTrying = u.wasTrying || wasUp
			return err
		}
		plan.Text, plan.Prepare = nil, slices.Insert(plan.Prepare, 0, stop)
		return plan, nil
	}, dialog)
}

func (s situation) etcdsInDataDir() (pids []int) {
	members, _ := gate.FindThroughLinks(s.DataDir) // stoppedIn reports the error
	for _, m := range members {
		if _, err := etcd.FromProcess(m.Holder); err == nil {
			pids = append(pids, m.Holder)
		}
	}
	return pids
}

// unmount has an intent, because from the change of fstab on, only the hold keeps etcd off the bare directory.
func (u *setup) unmount(ctx context.Context) error {
	if !u.unmounts {
		return nil
	}
	err := u.part(ctx, func(_ context.Context, s situation) (*procedure.Plan, error) {
		unmount := func(ctx context.Context) error {
			if err := system.RetireMount(ctx, s.DataDir); err != nil || !s.isMounted() {
				return err
			}
			return kmount.Unmount(ctx, s.DataDir)
		}
		return &procedure.Plan{Intent: procedure.Intent{Command: volume.SetupCommand}, Prepare: []procedure.Action{s.checkIdle}, Steps: []procedure.Action{unmount, s.sealDataDir}}, nil
	})
	if mounter.RefusedFor(err, mounter.WrongDisk) { // it has yet to be adopted
		return nil
	}
	return err
}

func (u *setup) adopt(ctx context.Context) error {
	switch {
	case u.copies:
		return u.part(ctx, planAdopt(mounter.Adoption{}))
	case u.TakesOver && (!u.Adopted() || u.unmounts || u.Unfinished.Command == volume.AdoptCommand):
		return u.part(ctx, planAdopt(mounter.Adoption{Subdir: "."}))
	}
	return nil
}

func (u *setup) open(ctx context.Context) error {
	if err := u.setReleased(ctx, false); err != nil {
		return err
	}
	_, err := u.Volume.Pass(ctx, volume.UntilDone)
	return err
}

func (u *setup) setReleased(ctx context.Context, released bool) error {
	return u.Volume.Locked(ctx, func(rec *state.HostRecord) error {
		rec.Released = released
		return u.Volume.Save(rec)
	})
}

// untilServes ends under an alarm too, which is no reason to undo a setup.
func (u *setup) untilServes(ctx context.Context) error {
	u.Dialog.Say("Waiting for etcd to serve.")
	if settings, err := u.Volume.Launcher.Etcd(); err == nil { // k3s has them on the volume, which is open now
		u.settings = settings
	}
	return retry.While(ctx, 100*time.Millisecond, u.installer.Timeout, retry.AnyError, func() error { return cluster.ProbeOwn(ctx, u.settings).Err })
}

// notServing goes back only to an original that is as new as the copy.
func (u *setup) notServing(ctx context.Context, why error) error {
	cause := fmt.Errorf("etcd does not serve: %w", why)
	if rec, _ := u.Volume.Load(); ctx.Err() == nil && !u.TakesOver && rec.Original != "" && treecopy.Compare(ctx, rec.Original, u.DataDir, u.Dialog.Progress) == nil {
		return u.goBack(ctx, cause)
	}
	return fmt.Errorf("%w\nIts newest data is on %s, so nothing is put back. See mountgate status, and etcd's log: crictl logs, or journalctl -u with its unit. Then finish with: %s",
		cause, u.Device, words.Command(volume.SetupCommand, u.Name))
}

func (u *setup) goBack(ctx context.Context, cause error) error {
	u.GoesBack = true
	u.Dialog.Say("etcd has written nothing on the new disk, so everything is put back.")
	rec, _ := u.Volume.Load()
	err := procedure.RunAll(ctx,
		func(context.Context) error { return u.note(ctx, u.Setup) },
		func(ctx context.Context) error { return u.Volume.Launcher.Ready(ctx, false) },
		func(ctx context.Context) error { return u.part(ctx, releaseTo(rec.Original)) },
	)
	if err != nil {
		u.Volume.Launcher.Start(context.WithoutCancel(ctx))
		return fmt.Errorf("%w\nIt could not be put back: %w\nSee mountgate status, and then finish with: %s", cause, err, words.Command(volume.SetupCommand, u.Name))
	}
	return u.uninstall(ctx, cause)
}

// giveUp leaves a node as it was, unless the data has begun to move.
func (u *setup) giveUp(ctx context.Context, cause error) error {
	rec, _ := u.Volume.Load()
	if f := u.Volume.Look(ctx, rec); rec.Moving != "" || !f.NotYetOurs() {
		if u.Setup == (record.Setup{Begun: true}) && rec.Moving == "" && !u.copies { // it had only to open the gate
			return errors.Join(cause, u.note(ctx, record.Setup{}))
		} else if u.Restarts {
			u.Volume.Launcher.Start(ctx) // the gate holds etcd, and kubelet has other work
		}
		if rec.Moving == "" { // an unfinished move says so itself
			return fmt.Errorf("%w\netcd is held down. %s", cause, volume.HowToFinish(volume.SetupCommand, u.Name))
		}
		return cause
	}
	err := errors.Join(u.Volume.Launcher.HandBack(ctx), u.setReleased(ctx, true))
	_ = u.Volume.Node.Disks.Unstage(ctx, u.Name, u.Volume.Request.Staging) // etcd does not need it
	return errors.Join(u.uninstall(ctx, cause), err)
}

func (u *setup) uninstall(ctx context.Context, cause error) (err error) {
	if u.Wrote {
		_ = u.Volume.Node.Forget(ctx, u.Name, func(uuid.UUID) error { return nil }) // so that the next setup may name another disk
		err = u.installer.uninstall(ctx)
	}
	byHand := ""
	if u.Restarts || u.wasTrying {
		byHand = u.Volume.Launcher.Start(ctx)
	}
	return errors.Join(fmt.Errorf("%w\nEverything is back as it was, with etcd's data in %s and no gate. %s", cause, u.DataDir, byHand), err, u.note(ctx, record.Setup{}))
}
