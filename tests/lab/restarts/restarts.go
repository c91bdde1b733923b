// Package restarts has a real kubelet restart an etcd again and again: on its own data, and on a loss.
// What the gate says is checked too, but the proof is etcd's: its log, its files and its port.
package restarts

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// Site is a single member that serves, behind a gate.
type Site struct {
	EtcdClient
	// Name is etcd's --name, DataDir the way to its directory from here, and Logs the pattern of its containers' logs.
	Name, DataDir, Logs string
	States              []State
	// UntilUp returns once the gate's process is up again.
	UntilUp func()
	// Said returns what the gate has logged since the last call.
	Said func() string
	// UntilHeld returns once the gate holds etcd for this reason, and kubelet has either tried a start or given the pod up.
	UntilHeld func(reason mounter.Reason, refused func() bool)
	// PutBack makes a copy the member again, and lets etcd start.
	PutBack func(member string)
}

// State is what happens to the gate's process as etcd is restarted.
type State struct {
	Name string
	// Begin and End may be nil.
	Begin, End func() error
	Start      Outcome
	// Listens means that every start gets a verdict, so none on a whole member may fail.
	Listens bool
}

// Outcome is what a start of etcd must come to before a State ends.
type Outcome int

// The choices.
const (
	Races Outcome = iota // anything: Begin runs beside the restart
	Waits
	Fails
)

// Each script runs in the data directory. That may be frozen meanwhile, which keeps member/ itself in place.
var damages = []struct {
	name, script string
	reason       mounter.Reason
}{
	{"wiped", `rm -rf member || [ -z "$(ls -A member)" ]`, verdict.Missing},
	{"overwritten by an old copy", `cp "$1"/older/wal/*.wal member/wal && cp "$1"/older/snap/db member/snap`, verdict.Stale},
	{"cut short", "truncate -s 4096 member/snap/db", verdict.Damaged},
	{"foreign", `rm member/wal/* member/snap/* && cp -r "$1"/foreign/member/. member`, verdict.Foreign},
}

// What etcd logs as it first reads or makes a member, and when the kernel refuses its start.
const opens, denied = "Opening db file", "operation not permitted"

// Rounds runs them on one site.
type Rounds struct {
	T
	Site
	tally  *Tally
	logs   *logs
	copies string
	keys   []string
}

// New leaves the site's etcd running.
func New(t T, site Site, tally *Tally) *Rounds {
	r := &Rounds{T: t, Site: site, tally: tally, logs: followLogs(t, site.Logs), copies: Dir(t)}
	Seed(t, r.copies+"/foreign", "x", "--initial-cluster-token=another") // or it has the ids of any etcd with the default peer URL
	r.untilServes()
	pid := r.suspendAndCopy()
	Must(r, unix.Kill(pid, unix.SIGCONT))
	return r
}

// Run is one round of each kind. The number chooses the gate's state and the damage, so that every pair gets its turn.
func (r *Rounds) Run(number int) {
	turn := number % len(r.States)
	state, damage := r.States[turn], damages[(turn+number/len(r.States))%len(damages)]
	r.Logf("Round %d: the gate is %s, and the member %s", number, state.Name, damage.name)
	writes := r.servesThroughout(state)
	delayed := r.restartPlainly(state)
	tried := r.restartOnALoss(state, damage.script, damage.reason)
	r.tally.add(state.Name, writes, delayed, tried)
}

// servesThroughout returns how many writes an etcd took, with none failing, as the gate went through a state.
func (r *Rounds) servesThroughout(s State) (writes int) {
	pid := r.pid()
	var failures error
	stop := keepDoing(func() {
		writes++
		failures = errors.Join(failures, r.Put("busy", "x"))
	})
	defer stop()
	Must(r, call(s.Begin))
	r.write()
	Must(r, call(s.End))
	r.untilOpen()
	stop()
	Must(r, failures)
	Equal(r, "etcd's process", r.pid(), pid)
	return writes + 1
}

// restartPlainly returns how many starts failed because no gate listened.
func (r *Rounds) restartPlainly(s State) (failed int) {
	r.logs.forget()
	r.restart(s, r.pid(), func() {})
	r.untilServes()
	r.untilOpen()
	Contains(r, strings.Join(r.logs.read(), ""), opens)
	said := r.Said()
	for _, loss := range verdict.Losses {
		Lacks(r, said, string(loss))
	}
	if s.Listens {
		Lacks(r, said, "Refused a start")
		Equal(r, "etcd's starts", len(r.logs.read()), 1)
	}
	return r.logs.count(denied)
}

// restartOnALoss returns how many starts kubelet tried on it.
func (r *Rounds) restartOnALoss(s State, damage string, reason mounter.Reason) (tried int) {
	// The last copy is from before the plain restart, at which the gate has moved its mark.
	Run(r, "sh", "-ec", `cd "$0" && rm -rf older && mv newest older`, r.copies)
	pid := r.suspendAndCopy()
	r.logs.forget()
	var damaged string
	var answered bool
	stop := keepDoing(func() {
		_, err := r.Get("any")
		answered = answered || err == nil
	})
	defer stop()
	r.restart(s, pid, func() {
		Run(r, "sh", "-ec", `cd "$0" && `+damage, r.DataDir, r.copies)
		damaged = r.files()
	})
	r.UntilUp()
	r.UntilHeld(reason, func() bool {
		r.noneStarted()
		return r.logs.count(denied) > 0
	})
	stop()
	r.noneStarted()
	Equal(r, "etcd has answered on a loss", answered, false)
	Equal(r, "the member's files", r.files(), damaged)
	tried = len(r.logs.read())

	r.PutBack(r.copies + "/newest")
	r.untilServes()
	r.untilOpen()
	r.Said()
	return tried
}

func (r *Rounds) noneStarted() {
	r.Helper()
	Lacks(r, strings.Join(r.logs.read(), ""), opens)
}

// restart kills etcd, and leaves the rest to kubelet.
func (r *Rounds) restart(s State, pid int, damage func()) {
	begun := make(chan error, 1)
	go func() { begun <- call(s.Begin) }()
	untilBegun := sync.OnceValue(func() error { return <-begun })
	if s.Start != Races {
		Must(r, untilBegun())
	}
	damage()
	Must(r, unix.Kill(pid, unix.SIGKILL))
	Must(r, untilBegun())
	r.until("kubelet's start of etcd", func() error {
		if s.Start == Races {
			return Expect(r.pid() != pid, true)
		}
		r.noneStarted()
		if s.Start == Fails {
			return Expect(r.logs.count(denied) > 0, true)
		}
		Lacks(r, strings.Join(r.logs.read(), ""), denied)
		_, err := os.Lstat(r.DataDir + "/.touch")
		return err
	})
	Must(r, call(s.End))
}

// suspendAndCopy stops etcd where it is, so that the copy lacks nothing, and no write follows the damage.
func (r *Rounds) suspendAndCopy() (pid int) {
	pid = r.pid()
	Equal(r, "etcd runs", pid != 0, true)
	Must(r, Suspend(pid))
	Run(r, "cp", "-a", "--sparse=always", r.DataDir+"/member", r.copies+"/newest")
	return pid
}

// Suspend returns once every thread has stopped. On a busy machine, they go on for a while after the signal.
func Suspend(pid int) error {
	if err := unix.Kill(pid, unix.SIGSTOP); err != nil {
		return err
	}
	for deadline := time.Now().Add(Patience); time.Now().Before(deadline); time.Sleep(10 * time.Millisecond) {
		threads, _ := filepath.Glob(fmt.Sprint("/proc/", pid, "/task/*/status"))
		if !slices.ContainsFunc(threads, func(thread string) bool {
			status, err := os.ReadFile(thread)
			return err == nil && !strings.Contains(string(status), "(stopped)")
		}) {
			return nil
		}
	}
	return fmt.Errorf("process %d does not stop", pid)
}

// pid returns etcd's, or 0. The pid namespace is the test's own.
func (r *Rounds) pid() (pid int) {
	files, _ := filepath.Glob("/proc/[0-9]*/cmdline")
	for _, file := range files {
		line, _ := os.ReadFile(file)
		if program, args, _ := strings.Cut(string(line), "\x00"); filepath.Base(program) == "etcd" && strings.Contains(args, "--name="+r.Name+"\x00") {
			_, _ = fmt.Sscanf(file, "/proc/%d/", &pid)
		}
	}
	return pid
}

// files describes the member's, so that any write shows.
func (r *Rounds) files() string {
	var list strings.Builder
	_ = filepath.WalkDir(r.DataDir+"/member", func(path string, _ fs.DirEntry, _ error) error {
		if info, err := os.Lstat(path); err == nil && !info.IsDir() {
			fmt.Fprintln(&list, path, info.Size(), info.ModTime())
		}
		return nil
	})
	return list.String()
}

func (r *Rounds) write() {
	r.Helper()
	key := fmt.Sprint("key-", len(r.keys))
	Must(r, r.Put(key, "x"))
	r.keys = append(r.keys, key)
}

// untilServes waits for an etcd that has every key so far, and takes another.
func (r *Rounds) untilServes() {
	r.Helper()
	var found map[string]bool
	r.until("etcd to serve", func() (err error) {
		found, err = r.Keys()
		return err
	})
	for _, key := range r.keys {
		Equal(r, "etcd has "+key, found[key], true)
	}
	r.write()
}

func (r *Rounds) untilOpen() {
	r.Helper()
	r.UntilUp()
	r.until("the data directory to thaw", func() error { return unix.Access(r.DataDir, unix.W_OK) })
}

// until keeps a steady pace, because hundreds of these waits add up.
func (r *Rounds) until(what string, check func() error) {
	r.Helper()
	for deadline := time.Now().Add(Patience); ; time.Sleep(50 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(deadline) {
			r.Fatalf("waiting for %s: %v", what, err)
		}
	}
}

func call(step func() error) error {
	if step == nil {
		return nil
	}
	return step()
}

// keepDoing repeats work. Its stop waits for the last one.
func keepDoing(work func()) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var working sync.WaitGroup
	working.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			work()
		}
	})
	return func() {
		cancel()
		working.Wait()
	}
}
