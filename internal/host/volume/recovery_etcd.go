package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// How a rejoin or a restore stops etcd, and starts it again.

// processes lists this member's etcds. One whose files have been deleted still holds its lock.
func (r *recoverer) processes() (pids []int) {
	holders, _ := etcddir.HoldersOn(r.data.facts.Report.Device) // checkDown has the last word
	for _, pid := range holders {
		if running, err := etcd.FromProcess(pid); err == nil && running.Name == r.settings.Name {
			pids = append(pids, pid)
		}
	}
	return pids
}

func (r *recoverer) checkDown(context.Context) error {
	found, err := r.local()
	if pids := r.processes(); err == nil && (found.Running || len(pids) > 0) {
		return r.refusal(mounter.InUse, "etcd, or another program, still holds the member in "+r.data.path, "Stop it, and run this again")
	}
	return err
}

// stopGrace is how long etcd has to hand its leadership over and leave.
const stopGrace = 8 * time.Second

// stopEtcd freezes first, because kubelet may ignore the withdrawn manifest and start it again.
func (r *recoverer) stopEtcd(ctx context.Context) error {
	if r.data.usable() {
		if err := r.data.site.freeze(); err != nil {
			return err
		}
	}
	var err error
	r.stopped, err = r.stop(ctx, r.processes, r.checkDown)
	if r.stopped {
		r.oweStart(true)
	}
	return err
}

// stop asks the launcher, and then signals what still runs, until it is down.
func (s Situation) stop(ctx context.Context, processes func() []int, checkDown Action) (wasUp bool, down error) {
	if wasUp = len(processes()) > 0; wasUp {
		s.Dialog.Say("Stopping etcd.")
	}
	wasUp = s.Launcher.Stop(ctx) || wasUp
	for _, signal := range []os.Signal{syscall.SIGTERM, syscall.SIGKILL} {
		for _, pid := range processes() {
			if process, err := os.FindProcess(pid); err == nil {
				_, _ = process.Signal(signal), process.Release() // it may have gone by itself
			}
		}
		_ = wait.PollUntilContextTimeout(ctx, 20*time.Millisecond, stopGrace, true, func(context.Context) (bool, error) {
			down = checkDown(ctx)
			return down == nil, nil
		})
		if down == nil || ctx.Err() != nil {
			break
		}
	}
	return wasUp, cmp.Or(down, ctx.Err())
}

// open makes passes until every gate of this etcd is open. A peer may not list the new member yet.
func (r *recoverer) open(ctx context.Context) (err error) {
	_ = wait.PollUntilContextTimeout(ctx, 200*time.Millisecond, 15*time.Second, true, func(context.Context) (bool, error) {
		err = r.pass(ctx)
		return !mounter.RefusedFor(err, Missing), nil
	})
	return err
}

func (r *recoverer) pass(ctx context.Context) (err error) {
	for _, p := range slices.Backward(r.parts()) {
		if p.volume != nil && (p == r.data || p.volume != r.data.volume) {
			_, passErr := p.volume.Pass(ctx, UntilDone)
			err = errors.Join(err, passErr)
		}
	}
	return err
}

// ready is the launcher's Ready, which may stop kubelet.
func (r *recoverer) ready(restored bool) Action {
	return func(ctx context.Context) error {
		r.oweStart(true)
		return r.Launcher.Ready(ctx, restored)
	}
}

// oweStart is for the daemon, in case this process is killed. A record that cannot be saved must not keep etcd down.
func (r *recoverer) oweStart(owed bool) {
	if r.record.OwesStart != owed {
		r.record.OwesStart = owed
		_ = r.save()
	}
}

// startEtcd ends the hold. After a failure, an etcd that has lost nothing by it runs again.
func (r *recoverer) startEtcd(ctx context.Context, failure error) (leftToDo string, _ error) {
	ctx = context.WithoutCancel(ctx) // kubelet must not stay stopped
	defer r.oweStart(false)
	if failure != nil {
		if r.pass(ctx) == nil && r.stopped {
			_ = r.ready(false)(ctx)
		}
		if r.record.OwesStart { // a unit waits for the gate again
			r.Launcher.Start(ctx)
		}
		return "", r.refuse(failure)
	}
	err := r.open(ctx)
	if leftToDo = r.Launcher.Start(ctx); err != nil {
		err = fmt.Errorf("%w\nFix this, and then finish with: %s", err, words.Command(r.command, r.Name))
	}
	return leftToDo, err
}

// startForKilled starts what a command has stopped, if that command is gone. The gate still decides whether etcd may run.
func (v *Volume) startForKilled(ctx context.Context) {
	v.noteRecovery(v.Config.Name, func(r *recovery) {
		if phase, _ := v.Recorded(); r.OwesStart && phase != Paused {
			v.Launcher.Start(ctx)
			r.OwesStart = false
		}
	})
}
