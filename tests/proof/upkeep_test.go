package proof

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestAMoveToAnotherDiskIsInterruptedAtEveryStep(t *testing.T) {
	t.Parallel()
	// A lone member would bootstrap an empty cluster at once, and has nobody to get a lost write from.
	interruptedAt(t, everyInFull, "lone", QuorumOptions{Size: 1, Disk: 400 << 20}, func(v *victim) func(*testing.T, *Trap, int) {
		v.other = NewDiskOfSize(v.T, 400<<20)
		writer := v.q.StartWriter()
		return func(t *testing.T, trap *Trap, step int) {
			move := []string{"move", "etcd-main", "--yes", "--device", v.other.Path}
			if _, ok := v.interrupt(trap, step, move...); !ok {
				retry(t, func() *exec.Cmd { return v.Command(move...) })
			}
			v.q.IsWhole(writer)
			v.isWell()
			Contains(t, Run(t, "findmnt", "-fno", "SOURCE", v.DataDir), v.other.Path+"[/data]")
			Contains(t, Read(t, v.Config), "device: "+v.other.Path+"\n")
			Equal(t, "the staged disks", len(MountsUnder(filepath.Dir(v.Staging))), 1)
			v.Disk, v.other = v.other, v.Disk
			v.other.Erase()
		}
	})
}

func TestARetirementIsInterruptedAtEveryStep(t *testing.T) {
	t.Parallel()
	for how, cuts := range interruptions {
		t.Run(how, func(t *testing.T) {
			t.Parallel()
			atSteps(t, everyInFull(cuts), func(t *testing.T, trap *Trap, step int) {
				v := newVictim(t, QuorumOptions{Size: 2, Disk: DiskSize}, cuts) // one of two must be removed while it runs
				other, retire := v.q.Members[1], []string{"retire", "etcd-main", "--yes"}
				writer := v.q.StartWriter()
				if _, ok := v.interrupt(trap, step, retire...); !ok {
					other.Has("key", "first") // which takes a quorum
					retry(t, func() *exec.Cmd { return v.Command(retire...) })
				}
				writer.Stop()
				v.q.Members = []*Member{other}
				v.q.IsWhole(writer)
				Equal(t, "the manifest, the mounts and the seals", fmt.Sprint(v.Entry(), MountsUnder(v.Dir), SealedUnder(v.Dir)), "absent[] []")
				Contains(t, Read(t, v.DataDir+"/member"), "retired")
				v.Do("host", "--check-removal")
			})
		})
	}
}

func TestASurvivorsRestoreIsInterruptedAtEveryStep(t *testing.T) {
	t.Parallel()
	interrupted(t, "same-disk", QuorumOptions{Size: 2}, func(v *victim) func(*testing.T, *Trap, int) {
		other, restore := v.q.Members[1], []string{"restore", "etcd-main", "--yes", "--alone", "--peers-lost"}
		return func(t *testing.T, trap *Trap, step int) {
			v.q.Set("key", fmt.Sprint("the last of ", step))
			v.Do("host", "--once")
			other.PowerOff()
			isKept := v.losesItsMember(false)
			if _, ok := v.interrupt(trap, step, restore...); !ok {
				if out, ok := v.Try(restore...); !ok { // it may have been killed after its last change
					Contains(t, out, "a cluster of one already")
				}
			}
			v.Has("key", fmt.Sprint("the last of ", step))
			isKept()
			v.isWell()
			out, _ := other.Boot()
			Contains(t, out, "MemberForeign")
			other.Do("rejoin", "etcd-main", "--yes")
			v.q.IsWhole(nil)
			Run(t, "find", strings.Fields(other.DataDir+" -path *.set-aside-* -delete")...)
		}
	})
}
