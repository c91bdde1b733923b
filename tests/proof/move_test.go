package proof

import (
	"cmp"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// move is a command of the host gate, and the node that it finds.
type move struct {
	command string
	// setUp is given a host whose disk is blank, and returns the manifest that must be there in the end.
	setUp func(t *testing.T, h *Host, disk *Disk, fs string) (want string)
}

const memberText = "log and keys"

var bulk = strings.Repeat("snapshot", 1<<14)

func fill(t *testing.T, dir string) {
	WriteMember(t, dir, memberText)
	Write(t, dir+"/member/snap/0.snap", bulk)
	Write(t, dir+"/config", "beside the member")
}

func isWhole(t *testing.T, dir string) {
	t.Helper()
	Equal(t, "the member", MemberIn(dir), memberText)
	Equal(t, "the file beside it", Read(t, dir+"/config"), "beside the member")
	Equal(t, "the snapshot is whole", Read(t, dir+"/member/snap/0.snap") == bulk, true)
}

// neverEmpty is the invariant: kubelet can start etcd only on all of its data.
func neverEmpty(t *testing.T, h *Host) {
	t.Helper()
	if h.CanStart() {
		isWhole(t, h.DataDir)
	}
}

func gated(t *testing.T, h *Host) {
	h.Put(Pod("v1", h.DataDir))
	h.Do("host", "--once")
	fill(t, h.DataDir)
}

var moves = map[string]move{
	"adopt-from-the-root-disk": {"adopt etcd-main", func(t *testing.T, h *Host, _ *Disk, _ string) string {
		fill(t, h.DataDir)
		h.Put(Pod("v1", h.DataDir))
		return "link to " + Pod("v1", h.DataDir)
	}},
	"adopt-a-disk": {"adopt etcd-main", func(t *testing.T, h *Host, disk *Disk, fs string) string {
		disk.Mkfs(fs).With(func(root string) { fill(t, root) })
		h.Put(Pod("v1", h.DataDir))
		h.Fails("host --once", "WrongDisk")
		return "link to " + Pod("v1", h.DataDir)
	}},
	"release": {"release etcd-main", func(t *testing.T, h *Host, _ *Disk, _ string) string {
		gated(t, h)
		Must(t, os.Remove(h.Manifest))
		return "file of " + Pod("v1", h.DataDir)
	}},
}

func (m move) on(h *Host, more ...string) *exec.Cmd {
	return h.Command(append(strings.Fields(m.command), more...)...)
}

// boot is the daemon's first pass, which may refuse.
func boot(t *testing.T, h *Host) {
	t.Helper()
	neverEmpty(t, h)
	if _, open := h.Try("host", "--once"); open {
		isWhole(t, h.DataDir) // a systemd etcd would start now
	}
	neverEmpty(t, h)
}

// finish runs the command again, which must give the wanted manifest for good.
func (m move) finish(t *testing.T, h *Host, want string) {
	t.Helper()
	retry(t, func() *exec.Cmd { return m.on(h) })
	for range 2 {
		Equal(t, "the manifest", h.Entry(), want)
		isWhole(t, h.DataDir)
		h.Reboot()
		h.Do("host", "--once")
	}
	Lacks(t, h.Says(), "MemberMissing", "MemberStale", "Rollback", "RecordDamaged")
}

// killed is the scenario in which this binary dies in the move or, with byRelease, the released one.
func (m move) killed(byRelease bool) func(*testing.T, *Trap, int) {
	return func(t *testing.T, trap *Trap, step int) {
		disk := smallDisk(t)
		h := NewHost(t, disk)
		want, first := m.setUp(t, h, disk, "ext4"), m.on(h)
		if byRelease {
			first = OfRelease(first)
		}
		runTrapped(t, trap, step, first)
		neverEmpty(t, h)
		if m.command != "host --once" {
			before := h.Entry()
			_ = m.on(h, "--dry-run").Run()
			Equal(t, "the manifest after a dry run", h.Entry(), before)
		}
		if step%2 == 0 {
			h.Reboot()
			boot(t, h)
		}
		m.finish(t, h, want)
		noStrayFiles(t, h.StateDir, filepath.Dir(h.Manifest), h.StateDir+"-mnt")
	}
}

func TestHostDiesAtEveryStep(t *testing.T) {
	t.Parallel()
	for name, rebooted := range map[string]bool{"take-in-a-manifest": false, "boot-with-a-new-manifest": true} {
		atEveryStep(t, name, move{"host --once", func(t *testing.T, h *Host, _ *Disk, _ string) string {
			if gated(t, h); rebooted {
				h.Reboot()
			}
			h.Put(Pod("v2", h.DataDir))
			return "link to " + Pod("v2", h.DataDir)
		}}.killed(false))
	}
	for name, m := range moves {
		atEveryStep(t, name, m.killed(false))
	}
}

func TestMovesOfTheReleaseAreFinished(t *testing.T) {
	t.Parallel()
	for name, m := range moves {
		atEveryStep(t, name, m.killed(true))
	}
}

// With no reboot, the disk stays mounted where only the lost record said that it was the volume's.
func TestMovesAreFinishedWithTheRecordLost(t *testing.T) {
	t.Parallel()
	for name, m := range moves {
		atEveryStep(t, name, func(t *testing.T, trap *Trap, step int) {
			disk := smallDisk(t)
			h := NewHost(t, disk)
			want := m.setUp(t, h, disk, "ext4")
			runTrapped(t, trap, step, m.on(h))
			Must(t, os.RemoveAll(h.StateDir+"/host/volumes"))
			boot(t, h)
			// Only the record said that an unfinished format was the gate's, so that disk is refused.
			if plan, _ := m.on(h, "--dry-run").CombinedOutput(); strings.Contains(string(plan), "(Unrecognized)") {
				Link(t, smallDisk(t).Path, h.Device)
			}
			m.finish(t, h, want)
		})
	}
}

var moveCuts = flag.Int("move-cuts", 2, "power cuts for each command that moves data, and each choice of disks")

// seedOf is rapid's seed, or a new one if that is 0.
func seedOf(t *testing.T) uint64 {
	seed, err := strconv.ParseUint(flag.Lookup("rapid.seed").Value.String(), 10, 64)
	Must(t, err)
	return cmp.Or(seed, rand.Uint64())
}

func TestPowerCutsInMoves(t *testing.T) {
	t.Parallel()
	seed := seedOf(t)
	for name, m := range moves {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			random, steps := rand.New(rand.NewPCG(seed, 1)), map[string]int{}
			for _, fs := range Filesystems {
				t.Run(fs+"-uncut", func(t *testing.T) { steps[fs] = m.cut(t, fs, "", math.MaxInt32) })
			}
			for _, where := range []string{"disk", "root", "disk+root"} {
				for i := 0; i < *moveCuts && !t.Failed(); i++ {
					fs := Filesystems[i%len(Filesystems)]
					step := 1 + random.IntN(steps[fs])
					t.Run(fmt.Sprintf("%s-%s-at-%d", fs, where, step), func(t *testing.T) { m.cut(t, fs, where, step) })
				}
			}
		})
	}
}

// cut takes the power from some filesystems before a step, and lets the command
// go on without them. It returns how many steps the command took.
func (m move) cut(t *testing.T, fs, where string, step int) (steps int) {
	rootDisk, root, disk := NewDisk(t).Mkfs(fs), Dir(t), NewDisk(t)
	rootDisk.Mount(root)
	h := NewHostIn(t, root+"/node", disk, "    fsType: "+fs)
	want := m.setUp(t, h, disk, fs)
	Run(t, "sync", "-f", root)

	trap := Trap{Instead: func() {
		if at, _ := kmount.Look(h.Staging); at.Mounted && strings.Contains(where, "disk") {
			_ = TryShutdown(h.Staging) // it may be dead already
		}
		if strings.Contains(where, "root") {
			_ = TryShutdown(root)
		}
	}}
	trap.Arm(step)
	trap.Start(t, m.on(h)).Wait()
	steps = trap.Taken()

	UnmountUnder(root)
	Eventually(t, "the disks", func() error { return Expect([2]bool{rootDisk.Free(), disk.Free()}, [2]bool{true, true}) })
	rootDisk.Mount(root)
	boot(t, h)
	m.finish(t, h, want)
	return steps
}

// The daemon reports a step that takes over two minutes, and kubelet gives up on one.
func TestOnceOutwaitsASlowFormat(t *testing.T) {
	h := NewHost(t, smallDisk(t))
	mkfs, err := exec.LookPath("mkfs.ext4")
	Must(t, err)
	Write(t, h.Dir+"/bin/mkfs.ext4", "#!/bin/sh\nsleep 125\nexec "+mkfs+` "$@"`)
	Must(t, os.Chmod(h.Dir+"/bin/mkfs.ext4", 0o755))
	h.Env = []string{"PATH=" + h.Dir + "/bin:" + os.Getenv("PATH")}
	once := Start(t, h.Command("host", "--once"))
	t.Parallel() // only now, so that the wait overlaps the other tests
	Equal(t, "the exit code", once.Wait(), 0)
	Equal(t, "the gate", h.Status().State, "open")
}
