package member

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestHoldUnderCSI(t *testing.T) {
	t.Parallel()
	for _, subdir := range []string{"data", "."} {
		metrics := fmt.Sprint("127.0.0.1:", Port())
		node := StartNode(t, "--check-interval", "1h", "--metrics-address", metrics)
		v, err := node.Create("a", "ext4", DiskSize, map[string]string{"subdir": subdir})
		Must(t, err)
		etcd := StartEtcd(t, v.Up().Target)
		Must(t, etcd.Put("key", "kept"))
		Must(t, v.Publish())
		etcd.Stop()

		// Its container restarts with no call, so the kernel must stop it.
		_ = exec.Command("rm", "-r", v.Target+"/member").Run() // the freeze may be quicker than its last step
		untilSeries(t, metrics, `mountgate_member_verdict{verdict="MemberMissing",volume="`+v.ID+`"}`)
		restart, _ := EtcdCommand(v.Target)
		out, _ := restart.CombinedOutput()
		Contains(t, string(out), "operation not permitted")
		Must(t, v.Publish())

		v.Down()
		Must(t, v.Stage())
		Refused(t, v.Publish(), verdict.Missing, "mountgate accept "+v.ID)
		Equal(t, "the target's mounts", len(MountsUnder(v.Target)), 0)
		Equal(t, "status", v.Status().State, mounter.StateShut)

		node.MustCLI("accept", v.ID, "--yes")
		Must(t, v.Publish())
		for range 200 { // the end of a freeze must not bring on the next
			time.Sleep(time.Millisecond)
			Equal(t, "frozen directories", len(SealedUnder(v.Target)), 0)
		}
		Serves(t, v.Target, "")
		Must(t, v.Down().Delete())
		Equal(t, "marks", Run(t, "find", node.StateDir+"/records", "-name", "*.json"), "")
	}
}

func TestAcceptDoesNotTakeWhatWasSetAside(t *testing.T) {
	t.Parallel()
	node := StartNode(t, "--check-interval", "1h")
	v, err := node.Create("a", "ext4", DiskSize, map[string]string{"OnLoss": "Hold"})
	Must(t, err)
	Seed(t, v.Up().Target+"/etcd", "old")
	v.Down().Up()
	Must(t, os.Rename(v.Target+"/etcd", v.Target+"/aside"))
	Must(t, v.Down().Stage())
	Refused(t, v.Publish(), verdict.Missing, "keep this claim")

	unlock, err := state.WaitForLock(t.Context(), time.Minute, state.RecordsIn(node.StateDir).Lock, v.ID) // as a publish that is being tried again
	Must(t, err)
	time.AfterFunc(time.Second, unlock)
	node.MustCLI("accept", v.ID, "--yes")
	Must(t, v.Publish())
	Seed(t, v.Target+"/etcd", "new")
	v.Down().Up()
	Must(t, os.RemoveAll(v.Target+"/aside"))
	Equal(t, "the member", v.Down().Up().Status().Member.Path, "etcd")
}

func TestWarnUnderCSI(t *testing.T) {
	t.Parallel()
	node := StartNode(t)
	_, err := node.Create("b", "", DiskSize, map[string]string{"onLoss": "never"})
	Code(t, err, codes.InvalidArgument, "use warn or hold")
	named, err := node.Create("a", "", DiskSize, map[string]string{"onLoss": "warn"})
	Must(t, err)
	for _, v := range []*Volume{named, StartNode(t, "--default-on-loss", "WARN").MustCreate("a", "ext4")} {
		Seed(t, v.Up().Target, "kept")
		Equal(t, "its name", v.Down().Up().Status().Member.Name, "default")
		Must(t, os.RemoveAll(v.Target+"/member"))
		Equal(t, "it warns", Warns(v.Down().Up().Status(), verdict.Missing), true)
		Serves(t, v.Target, "")
	}
}

func TestACheckThatFailsPublishesNothing(t *testing.T) {
	t.Parallel()
	node := StartNode(t, "--check-interval", "1h")
	v := node.MustCreate("a", "ext4").Up()
	Seed(t, v.Target, "kept")
	Must(t, v.Down().Stage())
	marks, _ := filepath.Glob(node.StateDir + "/records/*.json")
	heal := FailOpens(t, node.Process, marks[0])
	trap := Start(t, exec.Command("findmnt", "--poll=mount", "--noheadings", "--output=TARGET"))
	for range 2 {
		Code(t, v.Publish(), codes.Unavailable)
		Equal(t, "the target's mounts", len(MountsUnder(v.Target)), 0)
	}
	trap.Stop()
	Lacks(t, trap.Log(), v.Target)
	heal()
	Must(t, v.Publish())
	Serves(t, v.Target, "kept")
}

// The timer alone would leave the mark up to a check behind.
func TestAnOlderCopyOfAClaimIsHeld(t *testing.T) {
	t.Parallel()
	node, disk := StartNode(t, "--check-interval", "1h"), NewDisk(t)
	v := node.Volume("a", "ext4", disk)
	Seed(t, v.Up().Target, "older")
	v.Down()
	older := disk.Clone()
	Seed(t, v.Up().Target, "newer")
	v.Down().LeadTo(older)
	Must(t, v.Stage())
	Refused(t, v.Publish(), verdict.Stale)
	v.Down().LeadTo(disk)
	Equal(t, "it warns of a rollback", Warns(v.Up().Status(), mounter.Rollback), false)
	Serves(t, v.Target, "newer")
}

// isRefusedAfterWipe removes a directory while the volume is down, where no freeze can overtake that.
func isRefusedAfterWipe(t *testing.T, v *Volume, disk *Disk, dir string) {
	t.Helper()
	v.Down()
	disk.With(func(root string) { Must(t, os.RemoveAll(root+"/data/"+dir)) })
	Must(t, v.Stage())
	Refused(t, v.Publish(), verdict.Missing)
}

// No event tells of a first member that is deep in the volume, and its pod may end before the next check.
func TestAMemberThatNoCheckHasSeenIsRecordedAtUnpublish(t *testing.T) {
	t.Parallel()
	node, disk := StartNode(t, "--check-interval", "1h"), NewDisk(t)
	v := node.Volume("a", "ext4", disk).Up()
	Must(t, os.MkdirAll(v.Target+"/deep/down", 0o700))
	node.Restart()
	Seed(t, v.Target+"/deep/down/etcd", "kept")
	isRefusedAfterWipe(t, v, disk, "deep")
}

func TestAMemberThatRunsOutranksACopyThatWasOnlyFound(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	v := StartNode(t, "--check-interval", "1h").Volume("a", "ext4", disk).Up()
	copied := Dir(t) + "/copied"
	Seed(t, copied, "another cluster's", "--initial-cluster-token=another")
	Run(t, "cp", "-a", copied, v.Target+"/import")
	etcd := StartEtcd(t, v.Down().Up().Target+"/etcd")
	Must(t, etcd.Put("key", "kept"))
	Must(t, v.Publish()) // as kubelet does every minute
	etcd.Stop()
	Serves(t, v.Down().Up().Target+"/etcd", "kept")
	isRefusedAfterWipe(t, v, disk, "etcd")
}

func TestTheFreezeOfADamagedCopyEndsWithIt(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	v := StartNode(t, "--check-interval", "1h").Volume("a", "ext4", disk).Up()
	copied := Dir(t) + "/copied"
	Seed(t, copied, "cut short")
	Must(t, os.Truncate(copied+"/member/snap/db", 5000))
	v.Down()
	disk.With(func(root string) { Run(t, "cp", "-a", copied, root+"/data/etcd") })
	Must(t, v.Stage())
	Refused(t, v.Publish(), verdict.Damaged)
	v.Down()
	disk.With(func(root string) { Run(t, "rm", "-r", root+"/data/etcd/member/snap", root+"/data/etcd/member/wal") })
	Equal(t, "frozen directories", len(SealedUnder(v.Up().Target)), 0)
	Serves(t, v.Target+"/etcd", "")
}
