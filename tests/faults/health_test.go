package faults

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/mountgate/mountgate/internal/linux/fitness"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// These warn, and never block.

func health(v *Volume) (text string) {
	response, err := v.Node.NodeGetVolumeHealth(context.Background(), &csi.NodeGetVolumeHealthRequest{VolumeId: v.ID})
	Must(v.Node.T, err)
	for _, entry := range response.GetVolumeHealth().GetHealthStatuses() {
		text += fmt.Sprint(entry.GetStatus(), " ", entry.GetReason(), ";")
	}
	return text
}

func TestRollback(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill().Down()
		snapshot := r.disk.Clone()
		Equal(r, "status warns of the same disk", Warns(r.v.Up().Status(), mounter.Rollback), false)
		r.v.Down().LeadTo(snapshot)
		Contains(r, health(r.v.Up().ShowsOwnData()), "DATA_LOSS Rollback")
		r.node.MustCLI("adopt", r.v.ID)
		Equal(r, "status warns once it is acknowledged", Warns(r.v.Status(), mounter.Rollback), false)
	})
}

func TestMemberAndItsLoss(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Attributes["onLoss"] = "warn"
		etcd := StartEtcd(r, r.v.Up().Target)
		member := r.v.Status().Member
		Contains(r, Run(r, "etcdctl", "--endpoints", etcd.URL, "--hex", "-w", "fields", "member", "list"), member.MemberID, member.ClusterID)
		Equal(r, "what status reads", len(member.MemberID) > 8 && member.DBBytes > 0 && member.Running, true)
		Eventually(r, "the driver's first mark", func() error { return Expect(r.v.Status().Member.Mark.Term > 0, true) })
		r.v.Up() // that mark may be of the bootstrap alone, which the next member repeats byte for byte
		etcd.Stop()
		Equal(r, "etcd runs", r.v.Status().Member.Running, false)
		Must(r, os.RemoveAll(r.v.Target+"/member"))
		StartEtcd(r, r.v.Down().Up().Target)
		Contains(r, health(r.v), "DATA_LOSS Member")
	})
}

func TestTimerReachesMetricsAndStatus(t *testing.T) {
	t.Parallel()
	address, disk := fmt.Sprint("127.0.0.1:", Port()), NewFaultyDisk(t)
	node := StartNode(t, "--check-interval", "20ms", "--metrics-address", address, "--disk", disk.Path)
	v := node.Volume("a", "", disk.Disk).Up()
	until := func(series string) {
		Eventually(t, series, func() error { return Expect(Metric(t, address, series), 1) })
	}
	disk.Set(Slow)
	until(`mountgate_volume_warning{reason="SlowDisk",volume="a"}`)
	until(`mountgate_volume_state{state="open",volume="a"}`)
	Equal(t, "status warns", Warns(v.Status(), mounter.SlowDisk), true)
	Contains(t, health(v.Up()), "DEGRADED SlowDisk")

	Run(t, "mount", "--make-private", "--bind", node.Dir, node.Dir)
	Run(t, "mount", "--make-private", node.Dir)
	Equal(t, "status warns of propagation", Warns(v.Up().Status(), mounter.NotShared), true)

	Shutdown(t, v.Target)
	until(`mountgate_volume_refusal{reason="FilesystemDead",volume="a"}`)
	for range 200 { // some of these meet the timer's check
		Contains(t, health(v), "INACCESSIBLE FilesystemDead")
	}
	disk.Set(ReadsFail)
	storage, err := node.NodeGetStorageHealth(context.Background(), &csi.NodeGetStorageHealthRequest{})
	Must(t, err)
	Contains(t, storage.String(), "DiskUnreadable")
}

func TestCheck(t *testing.T) {
	t.Parallel()
	disk, dir := NewFaultyDisk(t), Dir(t)
	disk.Mkfs("xfs").Mount(dir)
	StartEtcd(t, dir+"/etcd")
	disk.Set(Slow)
	slow := Start(t, exec.Command(Binary(), "check", dir, "--max-time", "300ms"))
	Equal(t, "the exit code", slow.Wait(), 2)
	Contains(t, slow.Log(), "etcd seems to be running", "writing: ", "###", "FAIL: p99")
	Equal(t, "left behind", Names(t, dir), "etcd")

	// Whether this disk passes depends on the machine; the exit code must agree.
	disk.Set(Healthy)
	out, err := exec.Command(Binary(), "check", dir, "--max-time", "300ms", "-o", "json").Output()
	var result fitness.Result
	Must(t, json.Unmarshal(out, &result))
	Equal(t, "the exit code is 0", err == nil, result.P99 < fitness.Guidance)
	counted := 0
	for _, bucket := range result.Histogram {
		counted += bucket.Count
	}
	Equal(t, "writes in the histogram", counted, result.Writes)
	Equal(t, "the exit code for a bad directory", Start(t, exec.Command(Binary(), "check", dir+"/none")).Wait(), 1)
}

func TestNestedWipeUnderARestartedEtcd(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	r.v.Attributes["onLoss"] = "warn"
	dataDir := r.v.Up().Target + "/new.etcd"
	Seed(t, dataDir, "kept")
	Lacks(t, health(r.v), "DATA_LOSS")
	Must(t, os.RemoveAll(dataDir))
	Seed(t, dataDir, "empty")
	Contains(t, health(r.v), "DATA_LOSS Member")
	Contains(t, health(r.v.Down().Up()), "DATA_LOSS Member")
	_, err := r.node.CLI("adopt", r.v.ID, "--subdir", "typo")
	Contains(t, fmt.Sprint(err), "(InUse)")
	r.node.MustCLI("adopt", r.v.ID)
	Lacks(t, health(r.v), "DATA_LOSS")
}
