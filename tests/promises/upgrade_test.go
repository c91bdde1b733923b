package promises

import (
	"fmt"
	"os"
	"testing"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func isWell(t *testing.T, r mounter.Report) {
	t.Helper()
	Equal(t, "the state of "+r.ID, r.State, mounter.StateOpen)
	for _, alarm := range []mounter.Reason{mounter.DataWiped, mounter.Rollback, mounter.RecordDamaged, mounter.Unsealed} {
		Equal(t, fmt.Sprint(r.ID, " warns of ", alarm), Warns(r, alarm), false)
	}
}

func TestUpgradeUnderEtcd(t *testing.T) {
	disk := NewDisk(t)
	h, n := NewHost(t, disk), NewNode(t)
	n.StateDir, h.Args = h.StateDir, []string{"--check-interval", "100ms"}
	v, manifest := n.Volume("a", "xfs", NewDisk(t)), Pod("v1", h.DataDir)
	Seed(t, h.DataDir, "host")
	h.Put(manifest)
	start := func() {
		h.Start().UntilEntry("link to " + manifest)
		n.Restart()
		v.Up()
	}
	AsRelease(t, func() {
		h.Do("adopt", "etcd-main")
		start()
	})
	etcds := map[string]*Etcd{"host": StartEtcd(t, h.DataDir), "csi": StartEtcd(t, v.Target)}
	Must(t, etcds["csi"].Put("key", "csi"))
	link, err := os.Lstat(h.Manifest)
	Must(t, err)

	replaceBinary := func() {
		Equal(t, "the daemon's exit code", h.Stop(), 0)
		h.Do("host", "--once")
		start()
		isWell(t, h.Status())
		isWell(t, v.Status())
		now, err := os.Lstat(h.Manifest)
		Must(t, err)
		Equal(t, "the link is the same file", os.SameFile(link, now), true)
		for value, etcd := range etcds {
			etcd.Expect(t, "key", value)
			Must(t, etcd.Put("more", "x"))
		}
	}
	replaceBinary()
	h.Configure("    onLoss: hold")
	replaceBinary()
}
