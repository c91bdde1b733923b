package proof

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	. "github.com/mountgate/mountgate/tests/testbed"
)

var heldCuts = flag.Int("held-cuts", 20, "power cuts under a gate with the default settings, over all filesystems")

func TestPowerCutsGiveNoFalseHold(t *testing.T) {
	t.Parallel()
	for _, fs := range Filesystems {
		t.Run(fs, func(t *testing.T) {
			t.Parallel()
			heldPowerCuts(t, fs, *heldCuts/len(Filesystems))
		})
	}
}

// heldPowerCuts takes a mark every few writes. Every other cut spares the root
// disk, which is the worst case: the newest mark survives, and the log's tail does not.
func heldPowerCuts(t *testing.T, fs string, cuts int) {
	rootDisk, root, disk := NewDisk(t).Mkfs(fs), Dir(t), NewDiskOfSize(t, 1<<30)
	rootDisk.Mount(root)
	h := NewHostIn(t, root+"/node", disk, "    fsType: "+fs)
	h.Args = []string{"--check-interval", "10ms"}
	h.Put(Pod("v1", h.DataDir))
	h.Do("host", "--once")
	Run(t, "sync", "-f", root)
	random := rand.New(rand.NewPCG(seedOf(t), 1))
	var mark uint64
	for cut := range cuts {
		h.Start()
		cmd, url := EtcdCommand(h.DataDir, "--snapshot-count=50")
		etcd := Start(t, cmd)
		writer := StartWriter(t, func(key string) error { return EtcdClient{URL: url}.Put(key, "") })
		// This one never pauses, so that a cut finds a write half done.
		var flood sync.WaitGroup
		flood.Go(func() {
			for etcd.Alive() {
				if (EtcdClient{URL: url}).Put("bulk", bulk[:5000]) != nil {
					time.Sleep(10 * time.Millisecond)
				}
			}
		})
		starting := cut%4 == 0 // the very first start too
		if !starting {
			writer.UntilMore(t)
		}
		time.Sleep(time.Duration(random.IntN(200)) * time.Millisecond)
		Shutdown(t, h.DataDir)
		if cut%2 == 1 {
			Shutdown(t, root)
		}
		etcd.Kill()
		h.Kill()
		writer.Stop()
		flood.Wait()
		Lacks(t, h.Log(), "(Member")
		UnmountUnder(root)
		rootDisk.UntilFree()
		disk.UntilFree()
		rootDisk.Mount(root)

		// This hold is true: etcd never serves after a cut between its log's head and its first entry.
		if out, opened := h.Try("host", "--once"); !opened {
			Contains(t, out, "was cut short")
			Equal(t, "the writes that etcd has acknowledged, and the mark", [2]uint64{uint64(len(writer.Acknowledged())), mark}, [2]uint64{})
			h.Do("accept", "etcd-main", "--yes")
		}
		Equal(t, fmt.Sprint("after cut ", cut, ", kubelet can start etcd"), h.CanStart(), true)
		Lacks(t, h.Says(), "Member")
		if m := h.Status().Member; !starting {
			Equal(t, "the mark has moved on", m.Mark.Index > mark, true)
			mark = m.Mark.Index
		}
	}
	StartEtcd(t, h.DataDir)
	t.Logf("%d cuts and no hold; the mark is at index %d", cuts, mark)
}
