// Package host runs the real binary's host gate through the failures of a static pod.
package host

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) { Main(m.Run) }

// rig is a host whose gate is open, with the manifest v1 linked and no daemon yet.
type rig struct {
	*Host
	t    *testing.T
	fs   string
	disk *Disk
	v1   string
}

func newRig(t *testing.T, fs string) rig {
	t.Helper()
	r := rig{t: t, fs: fs, disk: NewDisk(t)}
	r.Host = NewHost(t, r.disk, "    fsType: "+fs)
	// With the timer out of the way, only an event can make these tests pass.
	r.Args, r.v1 = []string{"--check-interval", "1h"}, Pod("v1", r.DataDir)
	r.Do("host", "--once")
	r.Put(r.v1)
	r.Do("host", "--once")
	Equal(t, "the manifest", r.Entry(), "link to "+r.v1)
	return r
}

func eachFS(t *testing.T, test func(rig)) {
	t.Helper()
	t.Parallel()
	for _, fs := range Filesystems {
		t.Run(fs, func(t *testing.T) { test(newRig(t, fs)) })
	}
}

func oneFS(t *testing.T) rig {
	t.Helper()
	t.Parallel()
	return newRig(t, "ext4")
}

// warning has the gate only warn of a loss.
func (r rig) warning() rig {
	r.Configure("    fsType: "+r.fs, "    onLoss: warn")
	return r
}

func (r rig) sealed() bool { return errors.Is(os.Mkdir(r.DataDir+"/member", 0o700), unix.EPERM) }

func (r rig) untilOpen() {
	r.t.Helper()
	Eventually(r.t, "the gate to open", func() error { return Expect(r.Status().State, mounter.StateOpen) })
}

func (r rig) untilLogged(part string, times int) {
	r.t.Helper()
	Eventually(r.t, part, func() error { return Expect(strings.Count(r.Log(), part) >= times, true) })
}

// removals counts the events on which kubelet would stop the pod.
func (r rig) removals() func() int {
	watcher, err := fsnotify.NewWatcher()
	Must(r.t, err)
	Must(r.t, watcher.Add(filepath.Dir(r.Manifest)))
	r.t.Cleanup(func() { _ = watcher.Close() })
	return sync.OnceValue(func() (count int) {
		end := filepath.Dir(r.Manifest) + "/.end"
		Write(r.t, end, "")
		for e := range watcher.Events {
			if e.Name == end {
				break
			}
			if e.Name == r.Manifest && e.Has(fsnotify.Remove|fsnotify.Rename) {
				count++
			}
		}
		return count
	})
}
