package run

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/history/capture"
	"github.com/mountgate/mountgate/internal/metrics"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// keeper stays beside the etcd of a StatefulSet's pod. One goroutine takes all its steps: the others only read shown, or give it orders.
type keeper struct {
	*waiter
	argv    []string
	metrics *metrics.Metrics
	// recorder is nil if backups are not scheduled.
	recorder *capture.Recorder
	wake     chan struct{}
	orders   chan func(context.Context)
	shown    atomic.Pointer[shown]
	// now is what will be shown after this step.
	now shown
	// exits spaces the starts of an etcd that keeps exiting.
	exits   wait.Backoff
	trouble func(error)
}

// shown is how the member stood after the last step.
type shown struct {
	// held is zero while etcd runs, and exited is why it last ended, until it serves again.
	held, exited hold
	refusal      *mounter.Refusal
	files        verdict.Files
	known        record.Member
	// served means that this etcd has, and listed that the cluster has it as a voter, at its present URL.
	served, listed bool
}

var exitBackoff = wait.Backoff{Duration: 250 * time.Millisecond, Factor: 2, Cap: 10 * time.Second, Steps: math.MaxInt}

// Keep is Exec for a member of a StatefulSet. It runs etcd as its child until ctx ends, and starts it again when it exits.
// So it can be asked for a rejoin or a restore even while etcd cannot run.
func (c Command) Keep(ctx context.Context) error {
	s, err := c.site()
	if err != nil {
		return err
	} else if s.pod, err = newPod(c.Set, s.settings); err != nil {
		return err
	}
	k := &keeper{waiter: c.waiter(s), argv: c.Argv, wake: make(chan struct{}, 1), orders: make(chan func(context.Context)), exits: exitBackoff, trouble: onChange(say)}
	k.shown.Store(&shown{held: waitFor("it has not been checked yet")})
	if c.Set.Backups.Every > 0 {
		k.recorder = k.newRecorder()
	}
	// A member that is being scaled away goes on for a while.
	lasting, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	if err := k.serve(lasting); err != nil {
		return err
	}
	_, _ = s.pod.ask(ctx) // follow says why not
	go s.pod.follow(lasting, k.wake)
	go k.discardAbandoned(ctx)
	if s.pod.backups.ReadDirs(ctx, backup.SlowDirWithin); c.Set.Backups.Every > 0 {
		go k.backUpOnSchedule(ctx)
		go k.keepHistory(lasting)
	}
	for ctx.Err() == nil {
		k.sleep(ctx, k.step(ctx))
	}
	k.leave(lasting)
	return k.etcd.stop(lasting, 20*time.Second)
}

func (k *keeper) sleep(ctx context.Context, d time.Duration) {
	select {
	case order := <-k.orders:
		order(ctx)
	case <-k.wake:
	case <-time.After(d):
	case <-ctx.Done():
	}
}

// step returns how long nothing needs doing.
func (k *keeper) step(ctx context.Context) time.Duration {
	defer k.show()
	switch ended := k.etcd; {
	case ended.runs():
		return k.tend(ctx)
	case ended != nil:
		k.etcd, k.now.served, k.now.listed = nil, false, false
		k.metrics.SetCluster(k.Name(), status.Overview{})
		if !ended.stopped && !k.pod.lastSeen().Drops(k.Name()) {
			k.now.exited = hold{Reason: statefulset.EtcdExited, Found: fmt.Sprintf("etcd has ended (%v), and is started again", ended.exit), Next: "For the cause, run: kubectl logs -n " + k.pod.Namespace + " " + k.Name()}
			k.tell(ctx, channel.Event{Reason: k.now.exited.Reason, Message: k.now.exited.String(), Warning: true})
			return k.exits.Step()
		}
	}
	held, err := k.startIfAllowed(ctx)
	if err != nil {
		held = hold{Reason: string(gate.CheckFailed), Found: words.OneLine(explainPermission(err)), Next: "It is retried automatically"}
	}
	if k.now.held, k.now.refusal = held, k.refusal(); held == (hold{}) {
		k.now.refusal, k.told = nil, notice{}
		return unsettledEvery
	} else if ctx.Err() == nil {
		k.announce(ctx, held)
	}
	return checkEvery
}

func (k *keeper) startIfAllowed(ctx context.Context) (held hold, err error) {
	if err := k.judge(ctx); err != nil {
		return held, err
	}
	f := k.finding
	k.now.files, k.now.known = f.Files, f.Record.Known()
	isNew := f.Files.Empty() && !f.Holds && k.peers.AllSilent()
	if isNew && f.Next.Accepted != "" { // so that those of the new cluster count
		k.pod.backups.Leave(ctx, "")
	}
	held, concerned := k.followRestore(ctx)
	if !concerned {
		held, err = k.act(ctx)
	}
	if held != (hold{}) || err != nil || ctx.Err() != nil {
		return held, cmp.Or(err, ctx.Err())
	}
	k.port.close()
	argv, env, err := k.command(k.argv, os.Environ())
	if isNew && k.settings.InitialCluster == "" { // or it would have the id of the last one
		argv, env = etcd.WithClusterToken(rand.Text(), argv, env)
	}
	if err == nil {
		k.etcd, err = startChild(k.program, argv, env, k.wake)
	}
	return held, err
}

// show also brings the metrics up to date.
func (k *keeper) show() {
	k.shown.Store(new(k.now))
	report := mounter.Report{ID: k.Name(), Claim: k.pod.Namespace + "/" + k.pod.Claim, State: mounter.StateOpen}
	if held := k.now.held; held != (hold{}) && held.Reason != statefulset.Waiting {
		report.State, report.Refusal = mounter.StateShut, &mounter.Refusal{Reason: mounter.Reason(held.Reason)}
	}
	k.pod.backups.Describe(&report, true)
	capture.Describe(&report, k.history())
	k.metrics.SetVolumes([]mounter.Report{report})
	k.metrics.SetBackup(k.Name(), k.pod.backups.Newest(), k.pod.Backups.Every)
}

// leaveWithin is less than the chart's grace period.
const leaveWithin = 90 * time.Second

// leave keeps a member that is being scaled away running until it has been removed: those that stay may need its vote for that.
// A pod that is only deleted, drained or updated keeps its member.
func (k *keeper) leave(ctx context.Context) {
	ctx, stop := context.WithTimeout(ctx, leaveWithin)
	defer stop()
	for k.Runs() && ctx.Err() == nil {
		if _, _ = k.pod.ask(ctx); !k.pod.lastSeen().Drops(k.Name()) {
			return
		}
		k.tend(ctx)
		k.sleep(ctx, unsettledEvery)
	}
}
