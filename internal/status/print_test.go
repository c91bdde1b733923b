package status

import (
	"testing"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func TestText(t *testing.T) {
	const id = "0b6f3c1e-5a52-4d0e-9f0a-7c1d2e3f4a5b"
	for name, c := range map[string]struct {
		report mounter.Report
		want   string
	}{
		"nothing is known": {mounter.Report{State: "idle"}, `
volume a: idle
`},
		"open": {mounter.Report{
			State: "open", DevicePath: "/dev/sdb", FSType: "ext4", FSUUID: uuid.MustParse(id),
			Usage: &mounter.Usage{FreeBytes: 512 << 20, TotalBytes: 2 << 30},
			Member: &etcddir.Member{
				Path: ".", MemberID: "a1", ClusterID: "c1", DBBytes: 20 << 10, Running: true, Name: "node1",
				Position: raftlog.Position{Term: 3, Index: 90}, Mark: raftlog.Position{Term: 2, Index: 80},
			},
			Checks: []mounter.Check{{Name: "mount", OK: true, Detail: "read-write"}},
		}, `
volume a: open
  device      /dev/sdb
  filesystem  ext4 ` + id + `
  space       512 MiB free of 2.0 GiB
  etcd        running; member a1 of cluster c1; database file 20 KiB
  WAL         "node1" is at term 3, commit index 90; last recorded at term 2, index 80
  ok          mount: read-write
`},
		"a nested member that is not read": {mounter.Report{State: "staged", FSUUID: uuid.MustParse(id), Member: &etcddir.Member{Path: "etcd"}}, `
volume a: staged
  filesystem  ` + id + `
  etcd        not running in etcd; member unknown of cluster unknown; database file 0 KiB
`},
		"refused": {mounter.Report{
			State: "shut", Checks: []mounter.Check{{Name: "identity", Detail: "differs"}},
			Refusal: &mounter.Refusal{Reason: "WrongDisk", Found: "theirs", Expected: "ours", Next: "Attach ours"},
		}, `
volume a: shut
  FAILED      identity: differs

a: this is the wrong disk (WrongDisk)
  found     theirs
  expected  ours
Attach ours
`},
		"refused, with a warning": {mounter.Report{
			State: "shut", Refusal: &mounter.Refusal{Reason: "MemberMissing", Found: "no member", Next: "Nothing was changed. To take the data from them, run: mountgate rejoin a"},
			Warnings: []mounter.Warning{{Reason: "SlowDisk", Found: "40 ms", Next: "Use an SSD"}},
		}, `
volume a: shut
  warning     SlowDisk: 40 ms
    next      Use an SSD

a: etcd is held, because its data is missing (MemberMissing)
  found     no member
Nothing was changed. To take the data from them, run:
  mountgate rejoin a
`},
	} {
		c.report.ID = "a"
		if got := "\n" + Text("volume", c.report); got != c.want {
			t.Errorf("%s: got%swant%s", name, got, c.want)
		}
	}
}
