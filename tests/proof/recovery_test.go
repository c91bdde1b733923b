package proof

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// victim is the first member of a cluster, whose command is killed, or loses its power.
type victim struct {
	*Member
	q        *Quorum
	root     string
	rootDisk *Disk
	// other is a second disk, or nil.
	other *Disk
	cuts  bool
	boot  func()
}

func newVictim(t *testing.T, o QuorumOptions, cuts bool) *victim {
	v := &victim{root: Dir(t), rootDisk: NewDiskOfSize(t, 1<<30).Mkfs("ext4"), cuts: cuts}
	v.rootDisk.Mount(v.root)
	o.Root = func(name string) string { return map[bool]string{true: v.root + "/node", false: Dir(t)}[name == "a"] }
	v.q = NewQuorum(t, o)
	v.Member = v.q.Members[0]
	v.boot = func() { v.Boot() }
	return v
}

var interruptions = map[string]bool{"killed": false, "power-cut": true}

// thin is the stride of a scenario that takes seconds. In full, it is killed at every step, and has its power cut at every fifth.
func thin(cuts bool) int {
	if cuts {
		return *stride * (*stride + 4)
	}
	return *stride * *stride
}

// everyInFull is like thin, but in full it has the power cut at every step too.
func everyInFull(cuts bool) int {
	if *stride == 1 {
		return 1
	}
	return thin(cuts)
}

// interrupted runs a scenario's steps on one cluster.
func interrupted(t *testing.T, name string, o QuorumOptions, scenario func(v *victim) func(t *testing.T, trap *Trap, step int)) {
	interruptedAt(t, thin, name, o, scenario)
}

func interruptedAt(t *testing.T, strideOf func(cuts bool) int, name string, o QuorumOptions, scenario func(v *victim) func(t *testing.T, trap *Trap, step int)) {
	for how, cuts := range interruptions {
		t.Run(name+"-"+how, func(t *testing.T) {
			t.Parallel()
			v := newVictim(t, o, cuts)
			atStep := scenario(v)
			atSteps(t, strideOf(cuts), func(t *testing.T, trap *Trap, step int) {
				v.q.During(t)
				atStep(t, trap, step)
			})
		})
	}
}

// interrupt runs a command under the trap, and returns its output and whether it has succeeded.
func (v *victim) interrupt(trap *Trap, step int, args ...string) (string, bool) {
	v.prime(trap)
	trap.Arm(step)
	command := trap.Start(v.T, v.Command(args...))
	ok := command.Wait() == 0
	Equal(v.T, "it has succeeded, or was killed: "+command.Log(), ok, trap.Sprung() == "")
	v.comeBack(trap, step)
	return command.Log(), ok
}

// prime has the trap cut the power, if that is this victim's fate.
func (v *victim) prime(trap *Trap) {
	Run(v.T, "sync", "-f", v.root)
	if v.cuts {
		trap.First = func() {
			mounts, _ := kmount.MountsOf(blockdev.NumberAt(v.Disk.Path))
			if v.other != nil {
				more, _ := kmount.MountsOf(blockdev.NumberAt(v.other.Path))
				mounts = append(mounts, more...)
			}
			for _, path := range mounts {
				_ = TryShutdown(path) // it may be dead already
			}
			_ = TryShutdown(v.root)
			v.Kubelet.Off()
		}
	}
}

// comeBack boots after a power cut, and after every other kill.
func (v *victim) comeBack(trap *Trap, step int) {
	switch {
	case v.cuts && trap.Sprung() != "":
		UnmountUnder(v.root)
		v.rootDisk.UntilFree()
		v.Disk.UntilFree()
		if v.other != nil {
			v.other.UntilFree()
		}
		v.rootDisk.Mount(v.root)
		v.boot()
	case step%2 == 0:
		v.neverFounds()
		v.PowerOff()
		v.boot()
	}
	v.neverFounds()
}

// neverFounds: an etcd with no member may start only to join.
func (v *victim) neverFounds() {
	v.T.Helper()
	if _, err := os.Stat(v.DataDir + "/member/wal"); err != nil && v.CanStart() {
		Contains(v.T, v.Entry(), "--initial-cluster-state=existing")
	}
}

// losesItsMember prepares a step. The function that it returns finds the old data, if the disk is the same, and clears it away.
func (v *victim) losesItsMember(blank bool) (isKept func()) {
	if v.FoundAlone(); blank {
		v.LoseDisk()
		return func() {}
	}
	Write(v.T, v.DataDir+"/member/old", "old")
	Run(v.T, "sync", "-f", v.DataDir)
	return func() {
		Run(v.T, "sh", "-c", `for dir in "$0"/member.set-aside-*; do [ -e "$dir/old" ] && [ -s "$dir/snap/db" ] && exec rm -r "$0"/member.set-aside-*; done`, v.DataDir)
	}
}

func (v *victim) isWell() {
	v.T.Helper()
	says := v.Says()
	Contains(v.T, says, ": open")
	Lacks(v.T, says, "Member", "Rollback", "RecordDamaged", "Unfinished")
	Lacks(v.T, Names(v.T, v.Staging), ".tmp")
}

var disks = map[string]bool{"same-disk": false, "blank-disk": true}

func TestRejoinIsInterruptedAtEveryStep(t *testing.T) {
	t.Parallel()
	for name, blank := range disks {
		interrupted(t, name, QuorumOptions{}, func(v *victim) func(*testing.T, *Trap, int) {
			writer, cluster := v.q.StartWriter(), v.Standing(v.T).Header.ClusterID
			return func(t *testing.T, trap *Trap, step int) {
				isKept := v.losesItsMember(blank)
				v.q.Set("the others", "have a leader")
				if _, ok := v.interrupt(trap, step, "rejoin", "etcd-main", "--yes"); !ok {
					v.q.Members[1].Has("key", "first") // which takes a quorum
					retry(t, func() *exec.Cmd { return v.Command("rejoin", "etcd-main", "--yes") })
				}
				v.q.IsWhole(writer)
				Equal(t, "the cluster", v.Standing(t).Header.ClusterID, cluster)
				isKept()
				v.isWell()
			}
		})
	}
}

func TestRestoreIsInterruptedAtEveryStep(t *testing.T) {
	t.Parallel()
	for name, blank := range disks {
		interrupted(t, name, QuorumOptions{Size: 2}, func(v *victim) func(*testing.T, *Trap, int) {
			other, restore := v.q.Members[1], []string{"restore", "etcd-main", "--yes", "--peers-lost", "--snapshot", v.Backup()}
			return func(t *testing.T, trap *Trap, step int) {
				v.q.Set("key", fmt.Sprint("too late for ", step))
				before := v.Standing(t).Header
				other.Kubelet.Off()
				isKept := v.losesItsMember(blank)
				out, ok := v.interrupt(trap, step, restore...)
				if !ok {
					out = v.Do(restore...)
				}
				other.Do(ForTheOthers(t, out)...)
				other.Kubelet.On()
				v.q.AllHave("key", "first")
				v.q.IsWhole(nil)
				after := v.Standing(t).Header
				Equal(t, "a new cluster, with a higher revision", after.ClusterID != before.ClusterID && after.Revision > before.Revision, true)
				isKept()
				v.isWell()
				Run(t, "find", strings.Fields(other.DataDir+" -path *.set-aside-* -delete")...)
			}
		})
	}
}

func TestARestoreFromTheHistoryIsInterruptedAtEveryStep(t *testing.T) {
	t.Parallel()
	interrupted(t, "same-disk", QuorumOptions{Size: 1}, func(v *victim) func(*testing.T, *Trap, int) {
		backups := v.root + "/backups"
		v.Settings = []string{"    backup: {dir: " + backups + "}"}
		v.Reconfigure()
		v.Do("backup", "etcd-main")
		v.q.Set("key", "kept")
		moment := fmt.Sprint(v.Standing(v.T).Header.Revision)
		v.Start()
		Eventually(v.T, "the capture", func() error { return Expect(strings.Contains(v.Do("history", "list"), "(revision "+moment+")"), true) })
		v.Stop()
		restore := []string{"restore", "etcd-main", "--yes", "--at", moment}
		return func(t *testing.T, trap *Trap, step int) {
			v.q.Set("key", fmt.Sprint("too late for ", step))
			isKept := v.losesItsMember(false)
			if _, ok := v.interrupt(trap, step, restore...); !ok {
				v.Do(restore...)
			}
			v.Has("key", "kept")
			isKept()
			v.isWell()
			Equal(t, "copies that are left", Run(t, "find", backups, "-name", ".*", "-size", "+0"), "")
		}
	})
}
