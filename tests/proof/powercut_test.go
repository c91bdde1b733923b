package proof

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var cuts = flag.Int("cuts", 5, "power cuts for each filesystem and kind of disk")

func TestPowerCuts(t *testing.T) {
	t.Parallel()
	for _, fs := range Filesystems {
		for _, kind := range []string{"disk", "pool"} {
			t.Run(fs+"-"+kind, func(t *testing.T) {
				t.Parallel()
				powerCuts(t, fs, kind == "pool")
			})
		}
	}
}

// powerCuts keeps the records and the pool on a scratch filesystem, which loses
// its power with the volume.
func powerCuts(t *testing.T, fs string, inPool bool) {
	scratch, mountpoint := NewDiskOfSize(t, 1<<30).Mkfs(fs), Dir(t)
	scratch.Mount(mountpoint)
	n := NewNode(t)
	n.StateDir = NestedDir(t, mountpoint)
	n.Restart()
	v := n.Volume("a", fs, NewDisk(t))
	if inPool {
		// Every pool on the machine sees this one's loop devices. While its power is out,
		// a pool with a volume of the same name could not tell that they are not its own.
		v = n.MustCreate(t.Name(), fs)
	}
	random := rand.New(rand.NewPCG(1, 1))
	// The shutdown call takes time, and an fsync that overlaps it can return
	// success for a write that it then drops. No real power cut answers, so
	// those writes are counted apart.
	var acknowledged, overlapping []string
	for cut := 0; ; cut++ {
		etcd := StartEtcd(t, v.Up().Target)
		keys, err := etcd.Keys()
		Must(t, err)
		for _, key := range acknowledged {
			Equal(t, fmt.Sprint("after ", cut, " cuts, etcd has ", key), keys[key], true)
		}
		Equal(t, "a false alarm", Warns(v.Status(), mounter.Rollback) || Warns(v.Status(), mounter.RecordDamaged), false)
		if cut == *cuts {
			t.Logf("%d cuts; all %d acknowledged writes are there; of %d answered during a cut, %d are not", cut, len(acknowledged),
				len(overlapping), len(slices.DeleteFunc(overlapping, func(key string) bool { return keys[key] })))
			return
		}

		// Another volume is being created and formatted when the power goes.
		newcomer := func() (*Volume, error) { return n.Create(fmt.Sprint(t.Name(), "-new-", cut), "", 16<<20, nil) }
		var cutting atomic.Bool
		writing, written, created := make(chan struct{}), make(chan struct{}), make(chan struct{})
		go func() {
			defer close(written)
			for i := 0; etcd.Put(fmt.Sprint(cut, "-", i), "x") == nil; i++ {
				if cutting.Load() {
					overlapping = append(overlapping, fmt.Sprint(cut, "-", i))
				} else if acknowledged = append(acknowledged, fmt.Sprint(cut, "-", i)); i == 0 {
					close(writing)
				}
			}
		}()
		<-writing
		go func() {
			defer close(created)
			if other, err := newcomer(); err == nil {
				_ = other.Stage()
			}
		}()
		time.Sleep(time.Duration(random.IntN(150)) * time.Millisecond)
		cutting.Store(true)
		if !inPool {
			Shutdown(t, v.Target)
		}
		Shutdown(t, mountpoint)
		etcd.Kill()
		n.PowerOff()
		<-written
		<-created
		Unmount(t, mountpoint)
		Eventually(t, "the scratch disk", func() error { return Expect(scratch.Free(), true) })
		scratch.Mount(mountpoint)
		n.Restart()

		other, err := newcomer()
		Must(t, err)
		Must(t, other.Up().Down().Delete())
	}
}
