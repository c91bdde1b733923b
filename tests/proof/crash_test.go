// Package proof kills the real binary at every step, cuts its power, and runs
// it through random faults.
package proof

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"os/exec"
	"sync"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	for name, value := range map[string]string{"test.parallel": "4", "rapid.seed": "1", "rapid.checks": "4", "rapid.steps": "40", "rapid.nofailfile": "true", "rapid.shrinktime": "20s"} {
		_ = flag.Set(name, value)
	}
	Main(func() int {
		Script(chooseOffset)
		Script(OwnSystem)
		Script(NamePods)
		return m.Run()
	})
}

// An odd stride keeps both the steps that a reboot follows and the others.
var stride = flag.Int("stride", 13, "steps from one kill to the next; make proof has 1")

// atEveryStep runs a scenario with its process killed before a step of the first stride,
// then a stride later, and so on until it runs to its end.
func atEveryStep(t *testing.T, name string, scenario func(t *testing.T, trap *Trap, step int)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		atSteps(t, *stride, scenario)
	})
}

func atSteps(t *testing.T, stride int, scenario func(t *testing.T, trap *Trap, step int)) {
	var killed []int
	for step := 1 + *offset%stride; ; {
		var trap Trap
		ok := t.Run(fmt.Sprint(step), func(t *testing.T) { scenario(t, &trap, step) })
		switch at := trap.Sprung(); {
		case !ok:
			t.Fatalf("step %d is before %s; to repeat it, use -offset=%d", step, cmp.Or(at, "nothing"), *offset)
		case at != "":
			killed, step = append(killed, step), step+stride
		case len(killed) > 0:
			t.Logf("killed %d times, from step %d of %d on", len(killed), killed[0], trap.Taken())
			return
		case trap.Taken() == 0:
			t.Fatalf("the trap has seen no step")
		default: // it has fewer steps than a stride, and must still be killed once
			step = 1 + *offset%trap.Taken()
		}
	}
}

func noStrayFiles(t *testing.T, dirs ...string) {
	t.Helper()
	Equal(t, "temporary files", Run(t, "find", append(dirs, "-name", ".*")...), "")
}

// rpc sets a scene, and returns the call to die in and what must hold after its retry.
type rpc func(t *testing.T, n *Node) (call func() error, check func())

func driverScenario(scene rpc) func(*testing.T, *Trap, int) {
	return func(t *testing.T, trap *Trap, step int) {
		n := NewNode(t)
		n.Args = []string{"--disk", n.Dir + "/by-id/*"}
		n.Process = trap.Start(t, n.Command())
		n.Connect()
		call, check := scene(t, n)
		trap.Arm(step)
		if err := call(); trap.Sprung() == "" {
			Must(t, err)
		}
		n.Restart()
		Eventually(t, "the retry", call)
		check()
		Equal(t, "mounts and seals left", len(MountsUnder(n.Dir))+len(SealedUnder(n.Dir)), 0)
		noStrayFiles(t, n.StateDir)
	}
}

func poolIsEmpty(t *testing.T, n *Node) {
	t.Helper()
	Equal(t, "loop devices", len(LoopsOf(n.StateDir)), 0)
	Equal(t, "files", Run(t, "find", n.StateDir, "-name", "file-*", "-o", "-name", "disk-*", "-o", "-name", "*.json"), "")
}

func TestDriverDiesAtEveryStep(t *testing.T) {
	t.Parallel()
	scenes := map[string]rpc{"expand": expand}
	for _, pool := range []string{"files", "disks"} {
		scenes["create-in-"+pool], scenes["delete-from-"+pool] = create(pool), remove(pool)
	}
	for _, fs := range Filesystems {
		used := func(t *testing.T, n *Node) *Volume { return n.Volume("a", fs, NewDisk(t)).Up().Fill() }
		scenes["format-"+fs] = func(t *testing.T, n *Node) (func() error, func()) {
			v := n.Volume("a", fs, NewDisk(t))
			return v.Stage, func() {
				Equal(t, "a new volume", Names(t, v.Up().Target), "")
				v.Fill().Down().Up().ShowsOwnData().Down()
			}
		}
		scenes["stage-and-publish-"+fs] = func(t *testing.T, n *Node) (func() error, func()) {
			v := used(t, n).Down()
			v.Group = "3000"
			return inOrder(v.Stage, v.Publish), func() {
				Equal(t, "the group", Run(t, "stat", "-c", "%g", v.Target+"/whose"), "3000")
				Equal(t, "mounts", len(MountsUnder(n.Dir)), 2)
				Unmount(t, v.ShowsOwnData().Target)
				Equal(t, "seals", len(SealedUnder(n.Dir)), 1)
				v.Down()
			}
		}
		scenes["revive-"+fs] = func(t *testing.T, n *Node) (func() error, func()) {
			v := used(t, n)
			Shutdown(t, v.Target)
			return v.Publish, func() { v.ShowsOwnData().Down() }
		}
		scenes["unpublish-and-unstage-"+fs] = func(t *testing.T, n *Node) (func() error, func()) {
			v := used(t, n)
			return inOrder(v.Unpublish, v.Unstage), func() {
				Equal(t, "mounts", len(MountsUnder(n.Dir)), 0)
				Contains(t, fmt.Sprint(v.Publish()), "NotStaged")
				v.Up().ShowsOwnData().Down()
			}
		}
	}
	for name, scene := range scenes {
		atEveryStep(t, name, driverScenario(scene))
	}
}

func inOrder(first, second func() error) func() error {
	return func() error {
		if err := first(); err != nil {
			return err
		}
		return second()
	}
}

func listedDisk(t *testing.T, n *Node) *Disk {
	disk := NewDiskOfSize(t, 32<<20)
	Link(t, disk.Path, n.Dir+"/by-id/disk")
	return disk
}

func create(pool string) rpc {
	return func(t *testing.T, n *Node) (func() error, func()) {
		listedDisk(t, n)
		var v *Volume
		return func() (err error) {
				v, err = n.Create("a", "", 32<<20, map[string]string{"pool": pool})
				return err
			}, func() {
				volumes, err := n.ListVolumes(context.Background(), &csi.ListVolumesRequest{})
				Must(t, err)
				Equal(t, "volumes", len(volumes.GetEntries()), 1)
				Must(t, v.Up().Fill().ShowsOwnData().Down().Delete())
				poolIsEmpty(t, n)
			}
	}
}

func remove(pool string) rpc {
	return func(t *testing.T, n *Node) (func() error, func()) {
		disk := listedDisk(t, n)
		blank := disk.Sum()
		v, err := n.Create("a", "", 32<<20, map[string]string{"pool": pool})
		Must(t, err)
		return v.Up().Fill().Down().Delete, func() {
			poolIsEmpty(t, n)
			Equal(t, "the disk", disk.Sum(), blank)
		}
	}
}

func expand(t *testing.T, n *Node) (func() error, func()) {
	v := n.MustCreate("a", "xfs").Up().Fill()
	before := v.Status().Usage.TotalBytes
	return func() error { return v.Expand(DiskSize + 100<<20) }, func() {
		Equal(t, "MiB gained", (v.Status().Usage.TotalBytes-before)>>20, 100)
		v.ShowsOwnData().Down()
	}
}

// dieIn runs a command under the trap, and then again without it.
func dieIn(t *testing.T, trap *Trap, step int, command func() *exec.Cmd) {
	t.Helper()
	runTrapped(t, trap, step, command())
	retry(t, command)
}

func runTrapped(t T, trap *Trap, step int, cmd *exec.Cmd) (ok bool) {
	t.Helper()
	trap.Arm(step)
	defer trap.Sprung()
	return trap.Start(t, cmd).Wait() == 0
}

func retry(t *testing.T, command func() *exec.Cmd) {
	t.Helper()
	var first sync.Once
	Eventually(t, "the retry", func() error {
		if out, err := command().CombinedOutput(); err != nil {
			first.Do(func() { t.Logf("the first retry, which the later ones may only follow from: %s", out) })
			return fmt.Errorf("%w: %s", err, out)
		}
		return nil
	})
}

func TestAdoptDiesAtEveryStep(t *testing.T) {
	t.Parallel()
	atEveryStep(t, "csi", func(t *testing.T, trap *Trap, step int) {
		n := StartNode(t)
		v := n.Volume("a", "", smallDisk(t).Mkfs("ext4").With(func(root string) { Write(t, root+"/whose", "a") }))
		Contains(t, fmt.Sprint(v.Stage()), "WrongDisk")
		dieIn(t, trap, step, func() *exec.Cmd { return exec.Command(Binary(), "adopt", "a", "--state-dir", n.StateDir) })
		v.Up().ShowsOwnData().Down()
		noStrayFiles(t, n.StateDir)
	})
}

func smallDisk(t T) *Disk { return NewDiskOfSize(t, 16<<20) }
