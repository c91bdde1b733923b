package promises

import (
	"fmt"
	"os"
	"testing"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// upgraded is a node with a host volume and a CSI volume. Neither has an onLoss, so the release only warns.
type upgraded struct {
	*testing.T
	host   *Host
	driver *Node
	volume *Volume
	// etcds are by data directory.
	etcds map[string]*Etcd
}

func newUpgraded(t *testing.T) *upgraded {
	u := &upgraded{T: t, host: NewHost(t, NewDisk(t)), driver: NewNode(t, "--check-interval", "100ms")}
	u.driver.StateDir, u.host.Args = u.host.StateDir, u.driver.Args
	u.volume = u.driver.Volume("a", "xfs", NewDisk(t))
	u.host.Put(Pod("v1", u.host.DataDir))
	return u
}

func (u *upgraded) startGates() {
	u.Helper()
	u.host.Do("host", "--once")
	u.host.Start()
	u.driver.Restart()
	u.volume.Up()
}

func (u *upgraded) startEtcds() {
	u.etcds = map[string]*Etcd{}
	for _, dir := range []string{u.host.DataDir, u.volume.Target} {
		u.etcds[dir] = StartEtcd(u, dir)
	}
}

func (u *upgraded) stopEtcds() {
	for _, etcd := range u.etcds {
		etcd.Stop()
	}
}

func (u *upgraded) serves() {
	u.Helper()
	for _, etcd := range u.etcds {
		etcd.Expect(u, "key", "kept")
		Must(u, etcd.Put("more", "x"))
	}
}

// until waits for what status says of each volume.
func (u *upgraded) until(what string, is func(mounter.Report) bool) {
	u.Helper()
	for _, status := range []func() mounter.Report{u.host.Status, u.volume.Status} {
		Eventually(u, what, func() error {
			if r := status(); !is(r) {
				return fmt.Errorf("%+v", r)
			}
			return nil
		})
	}
}

func isOpen(r mounter.Report) bool { return r.State == mounter.StateOpen && r.Refusal == nil }

func (u *upgraded) restoreByHand(verdict mounter.Reason, flags ...string) {
	for dir, etcd := range u.etcds {
		snapshot := etcd.Snapshot(u)
		for range 20 {
			Must(u, etcd.Put("key", "too late"))
		}
		etcd.Stop()
		u.host.Do("host", "--once") // the marks pass the snapshot
		Must(u, u.volume.Publish())
		status := map[string]func() mounter.Report{u.host.DataDir: u.host.Status, u.volume.Target: u.volume.Status}[dir]
		Eventually(u, "the release's mark", func() error { m := status().Member; return Expect(m.Mark, m.Position) })
		RestoreByHand(u, snapshot, dir, flags...)
	}
	u.startEtcds()
	u.until("the release's warning", func(r mounter.Report) bool { return Warns(r, verdict) })
}

func (u *upgraded) reboot() {
	u.stopEtcds()
	u.host.Reboot()
	u.driver.PowerOff()
}

func TestUpgradeUnderEtcd(t *testing.T) {
	sameIDs := []string{"--initial-cluster-token", "etcd-cluster"}
	for name, c := range map[string]struct {
		// verdict is what the release says of a restore with these flags.
		verdict mounter.Reason
		flags   []string
		stopped bool
	}{
		"untouched":                 {},
		"restored":                  {verdict: verdict.Foreign},
		"restored-stopped":          {verdict: verdict.Foreign, stopped: true},
		"restored-same-ids":         {verdict: verdict.Stale, flags: sameIDs},
		"restored-same-ids-stopped": {verdict: verdict.Stale, flags: sameIDs, stopped: true},
	} {
		t.Run(name, func(t *testing.T) {
			u := newUpgraded(t)
			AsRelease(t, func() {
				u.startGates()
				u.startEtcds()
				for _, etcd := range u.etcds {
					Must(t, etcd.Put("key", "kept"))
				}
				if c.verdict != "" {
					u.restoreByHand(c.verdict, c.flags...)
				}
				u.serves()
			})
			t.Parallel()
			u.upgrade(c.stopped, c.verdict == "")
			u.holdsAWipe()
		})
	}
}

func (u *upgraded) upgrade(stopped, untouched bool) {
	link, err := os.Lstat(u.host.Manifest)
	Must(u, err)
	if stopped {
		u.stopEtcds()
	}
	Equal(u, "the release's exit code", u.host.Stop(), 0)
	u.startGates()
	u.until("the open gate", isOpen)
	if stopped {
		u.startEtcds()
	}
	u.serves()
	now, err := os.Lstat(u.host.Manifest)
	Must(u, err)
	Equal(u, "the link is the same file", os.SameFile(link, now), true)
	if untouched {
		for _, alarm := range append([]mounter.Reason{mounter.Rollback, mounter.RecordDamaged, mounter.Unsealed}, verdict.Losses...) {
			u.until("no "+string(alarm), func(r mounter.Report) bool { return !Warns(r, alarm) })
		}
	}

	u.reboot()
	u.startGates()
	u.startEtcds()
	u.serves()
	u.until("the open gate, after a reboot", isOpen)
}

func (u *upgraded) holdsAWipe() {
	u.stopEtcds()
	for dir := range u.etcds {
		_ = os.RemoveAll(dir + "/member") // the hold may be quicker than its last step
	}
	Must(u, u.volume.Down().Stage())
	Refused(u, u.volume.Publish(), verdict.Missing)
	u.until("the hold", func(r mounter.Report) bool { return r.Refusal != nil && r.Refusal.Reason == verdict.Missing })
	u.host.UntilEntry("absent")
}
