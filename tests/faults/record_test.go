package faults

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func (r rig) recordFile() string {
	return state.Records{Dir: r.node.StateDir + "/volumes"}.Path(r.v.ID)
}

func TestDamagedRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	other := r.node.Volume("other", "", NewDisk(t)).Up().Fill()
	r.v.Up().Fill().Down()
	good, blank := Read(t, r.recordFile()), NewDisk(t)
	for _, damaged := range []string{"", good[:len(good)/2], "{}", strings.Replace(good, "sawData", "sawDatq", 1)} {
		Write(t, r.recordFile(), damaged)
		Contains(t, r.node.MustCLI("status"), "is damaged", "volume other: open")
		r.v.LeadTo(blank)
		blank.Untouched(func() {
			Refused(t, r.v.Stage(), mounter.DiskBlank)
			Refused(t, r.v.Stage(), mounter.DiskBlank)
		})
		Write(t, r.recordFile(), damaged)
		r.v.LeadTo(r.disk)
		r.v.Up().ShowsOwnData()
		Equal(t, "status warns", Warns(r.v.Status(), mounter.RecordDamaged), true)
		r.v.Down()
		other.Up().ShowsOwnData()
	}
}

func TestNewerRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	r.v.Up().Fill()
	const newer = `{"version": 99, "id": "vol-a", "targets": 7}`
	Write(t, r.recordFile(), newer)
	Refused(t, r.v.Stage(), mounter.RecordTooNew, "format 99")
	Refused(t, r.v.Publish(), mounter.RecordTooNew)
	Equal(t, "status", r.v.Status().Refusal.Reason, mounter.RecordTooNew)
	r.v.Down()
	Equal(t, "the record", Read(t, r.recordFile()), newer)
	r.node.MustCLI("forget", r.v.ID)
	r.v.Up().ShowsOwnData()
}

func TestTwoProcessesOneVolume(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	dir := Dir(t)
	r.wrap("mkfs.ext4", "touch "+dir+"/reached; until [ -e "+dir+`/go ]; do sleep 0.02; done; exec $REAL "$@"`)
	second := NewNode(t)
	second.StateDir = r.node.StateDir
	second.Restart()
	staged := background(r.v.Stage)
	Eventually(t, "mkfs", func() error { return exists(dir + "/reached") })
	same := *r.v
	same.Node = second
	Code(t, same.Stage(), codes.Aborted)

	// SIGTERM lets the call in flight finish, and unmounts nothing.
	exit := make(chan int)
	go func() { exit <- r.node.Stop() }()
	Eventually(t, "the socket to close", func() error {
		if exists(r.node.Socket) == nil {
			return os.ErrExist
		}
		return nil
	})
	Write(t, dir+"/go", "")
	Must(t, <-staged)
	Equal(t, "the exit code", <-exit, 0)
	Equal(t, "mounts", len(MountsUnder(r.v.Staging)), 1)
}

func TestRefusalLeavesNothingAfterUnstage(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	r.disk.Mkfs("ext4")
	Refused(t, r.v.Stage(), mounter.WrongDisk)
	Contains(t, r.node.MustCLI("status"), "volume vol-a: shut", "WrongDisk", "mountgate adopt vol-a")
	_, err := r.node.CLI("adopt", r.v.ID, "--fs-uuid", "6dba0b33-5e0f-4b3e-9c53-0d1c1f0f6a7e")
	Contains(t, err.Error(), "WrongDisk")
	r.v.Down()
	Contains(t, r.node.MustCLI("status"), "No volume")
}

func TestReleaseClearsSeals(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	r.v.Up().Fill()
	r.node.Kill()
	Unmount(t, r.v.Target)
	r.node.MustCLI("release", "--all-csi")
	Equal(t, "mounts", len(MountsUnder(r.node.Dir)), 0)
	Must(t, os.RemoveAll(filepath.Dir(r.v.Target)))
	r.node.Restart()
	r.v.Up().ShowsOwnData()
}

func TestReleaseKeepsTheSealWhileAContainerHoldsOn(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill()
		r.node.Kill()
		refused := func(why string) {
			r.Helper()
			_, err := r.node.CLI("release", "--all-csi")
			Contains(r, fmt.Sprint(err), "(InUse)", why)
			Equal(r, "seals", len(SealedUnder(r.node.Dir)), 1)
		}
		own := Dir(r)
		Run(r, "mount", "--bind", r.v.Target, own)
		etcd := StartEtcd(r, own+"/data")
		Unmount(r, r.v.Target)
		refused("etcd holds its WAL")
		etcd.Stop()
		container := HoldIn(r, own)
		Unmount(r, own)
		refused("still held")
		container.Kill()
		r.node.MustCLI("release", "--all-csi")
		Equal(r, "mounts and seals", len(MountsUnder(r.node.Dir))+len(SealedUnder(r.node.Dir)), 0)
	})
}

func TestQuestionHoldsUpNoCall(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	r.v.Up().Fill().Down()
	for _, command := range []string{"adopt", "forget"} {
		asking, answer := Ask(t, exec.Command(Binary(), command, r.v.ID, "--state-dir", r.node.StateDir))
		r.v.Up().ShowsOwnData().Down()
		answer("yes")
		Equal(t, "the exit code of "+command, asking.Wait(), 0)
	}
}
