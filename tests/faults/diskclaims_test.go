package faults

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// The pools never destroy a disk that is someone else's, and never strand their own.

// hostBeside is a host gate that shares the node's state directory.
func hostBeside(n *Node, disk *Disk) *Host {
	h := NewHost(n.T, disk)
	h.StateDir = n.StateDir
	n.T.Cleanup(func() { UnmountUnder(n.StateDir + "-mnt") })
	return h
}

func TestDeleteSparesAnAdoptedDisk(t *testing.T) {
	t.Parallel()
	for _, adopter := range []string{"csi", "host"} {
		disk := NewDisk(t)
		node, _ := diskNode(t, map[string]*Disk{"a": disk})
		v, err := node.Create("a", "", 1, fromDisks)
		Must(t, err)
		v.Up().Fill().Down()
		if adopter == "csi" {
			node.MustCLI("adopt", "etcd-main", "--device", disk.Path)
		} else {
			h := hostBeside(node, disk)
			h.Do("adopt", "etcd-main")
			UnmountUnder(h.Dir)
			UnmountUnder(node.Dir)
		}
		node.LoseRecord(v.ID)
		disk.Untouched(func() { Code(t, v.Delete(), codes.FailedPrecondition, "volume etcd-main") })
	}
}

func TestDeleteSparesAnAdoptedFile(t *testing.T) {
	t.Parallel()
	node := StartNode(t)
	v := node.MustCreate("a", "").Up().Fill().Down()
	node.MustCLI("adopt", "new", "--device", v.Context["devicePath"])
	Code(t, v.Delete(), codes.FailedPrecondition, "volume new")
	v.Up().ShowsOwnData().Down()
	node.MustCLI("forget", "new")
	Must(t, v.Delete())
}

func TestAdoptedCloneDoesNotKeepItsSource(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	node, _ := diskNode(t, map[string]*Disk{"a": disk})
	v, err := node.Create("a", "", 1, fromDisks)
	Must(t, err)
	v.Up().Fill().Down()
	clone := disk.Clone()
	node.MustCLI("adopt", "new", "--device", clone.Path)
	clone.Untouched(func() { Must(t, v.Delete()) })
	Equal(t, "the source", disk.Sum(), NewDisk(t).Sum())
}

func TestBlankDiskOfAnotherVolumeIsNotFormatted(t *testing.T) {
	t.Parallel()
	hosts, statics := NewDisk(t), NewDisk(t)
	node, _ := diskNode(t, map[string]*Disk{"a": hosts, "b": statics})
	h := hostBeside(node, hosts)
	Write(t, h.DataDir+"/member/snap/db", "on the root disk, for now")
	h.Fails("host --once", "DataOnRootDisk")
	replaced := node.Volume("static", "", NewDisk(t)).Up().Down()
	replaced.LeadTo(statics)
	Refused(t, replaced.Stage(), "DiskBlank")

	before := hosts.Sum() + statics.Sum()
	_, err := node.Create("a", "", 1, fromDisks)
	Code(t, err, codes.ResourceExhausted)
	Contains(t, node.MustCLI("disks"), "host volume etcd-main", "volume static")
	Refused(t, node.Volume("mistyped", "", hosts).Stage(), "WrongDisk", "host volume etcd-main")
	Equal(t, "the disks", hosts.Sum()+statics.Sum(), before)
}

func TestDiskAndItsPartitionAreNeverBothGivenOut(t *testing.T) {
	t.Parallel()
	disk, partitions := NewPartitionedDisk(t, "100M", "30M")
	node, _ := diskNode(t, map[string]*Disk{"x": disk, "x-part1": partitions[0], "x-part2": partitions[1]})
	Lacks(t, node.MustCLI("disks"), "blkdiscard")
	// The table is wiped, and nothing tells the kernel.
	disk.Poke(0, make([]byte, 1<<20))
	disk.Poke(DiskSize-1<<20, make([]byte, 1<<20))
	_, err := node.Create("whole", "", 200<<20, fromDisks)
	Code(t, err, codes.ResourceExhausted)
	v, err := node.Create("part", "", 90<<20, fromDisks)
	Must(t, err)
	v.Up().Fill().Down()
	Lacks(t, node.MustCLI("disks"), "blkdiscard")
	v.Up().ShowsOwnData().Down()
}

func TestPartitionInsideAVolumeIsNotGivenOut(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	node, byID := diskNode(t, map[string]*Disk{"x": disk})
	v, err := node.Create("whole", "", 1, fromDisks)
	Must(t, err)
	v.Up().Fill().Down()
	Link(t, disk.AddPartition(1, 200<<20, 40<<20).Path, byID+"/x-part1")
	disk.Untouched(func() {
		_, err = node.Create("part", "", 1, fromDisks)
		Code(t, err, codes.ResourceExhausted)
		Lacks(t, node.MustCLI("disks"), "blkdiscard")
	})
}

func TestEraseOutlastsItsDeadline(t *testing.T) {
	t.Parallel()
	disk := NewFaultyDisk(t)
	node, _ := diskNode(t, map[string]*Disk{"a": disk.Disk})
	v, err := node.Create("a", "", 1, fromDisks)
	Must(t, err)
	disk.Set(WritesHang)
	defer disk.Set(Healthy)
	v.Deadline = time.Second
	Code(t, v.Delete(), codes.DeadlineExceeded)
	Code(t, v.Delete(), codes.Aborted)
	disk.Set(Healthy)
	// With no further call, the erase goes on to its end.
	Eventually(t, "the erase", func() error { return Expect(capacity(node, fromDisks), DiskSize) })
	disk.Set(WritesHang)
	Must(t, v.Delete())
}

func TestCreateOutlastsItsDeadline(t *testing.T) {
	t.Parallel()
	r, dir := newRig(t, "ext4"), Dir(t)
	r.node.Args = []string{"--disk", r.disk.Path}
	r.wrap("mkfs.ext4", "touch "+dir+"/reached; until [ -e "+dir+`/go ]; do sleep 0.02; done; exec $REAL "$@"`)
	ctx, giveUp := context.WithCancel(context.Background())
	first := background(func() error {
		_, err := r.node.CreateVolume(ctx, &csi.CreateVolumeRequest{Name: "a", Parameters: fromDisks, VolumeCapabilities: []*csi.VolumeCapability{r.v.Capability()}})
		return err
	})
	Eventually(t, "mkfs", func() error { return exists(dir + "/reached") })
	giveUp()
	Code(t, <-first, codes.Canceled)
	_, err := r.node.Create("a", "", 1, fromDisks)
	Code(t, err, codes.Aborted)
	Write(t, dir+"/go", "")
	var v *Volume
	Eventually(t, "the retry", func() error {
		if v, err = r.node.Create("a", "", 1, fromDisks); err != nil {
			Code(t, err, codes.Aborted)
		}
		return err
	})
	v.Up().Fill().Down()
}

// blocked counts the process's threads that wait for a disk.
func blocked(t T, p *Process) int {
	return strings.Count(Run(t, "sh", "-c", fmt.Sprintf("cat /proc/%d/task/*/stat || true", p.Pid)), ") D ")
}

func TestHangingDiskHoldsUpNoOtherClaim(t *testing.T) {
	t.Parallel()
	sick := NewFaultyDisk(t)
	node, _ := diskNode(t, map[string]*Disk{"a-sick": sick.Disk, "b": NewDiskOfSize(t, 2*DiskSize)})
	sick.Set(Hangs)
	defer sick.Set(Healthy)
	created := background(func() error {
		_, err := node.Create("a", "", 1, fromDisks)
		return err
	})
	Eventually(t, "the claim", func() error { return Expect(len(created), 1) })
	Must(t, <-created)
	for range 20 {
		Equal(t, "free", capacity(node, fromDisks), 0)
	}
	Equal(t, "threads that wait for the disk", blocked(t, node.Process), 1)
}

func TestStatsOfAHangingVolumeHoldOneThread(t *testing.T) {
	t.Parallel()
	sick := NewFaultyDisk(t)
	node := StartNode(t, "--check-interval", "1h")
	v := node.Volume("a", "", sick.Disk).Up()
	sick.Set(Hangs)
	defer sick.Set(Healthy)
	for range 20 {
		ctx, stop := context.WithTimeout(context.Background(), 100*time.Millisecond)
		_, err := node.NodeGetVolumeStats(ctx, &csi.NodeGetVolumeStatsRequest{VolumeId: v.ID, VolumePath: v.Target})
		stop()
		Equal(t, "the code", status.Code(err), codes.DeadlineExceeded)
	}
	// The driver's own first check may be late, and wait too.
	if waiting := blocked(t, node.Process); waiting != 1 && waiting != 2 {
		t.Errorf("%d threads wait for the disk, want one for all of the calls", waiting)
	}
}

func TestFileNeverHasTwoLoopDevices(t *testing.T) {
	t.Parallel()
	node := StartNode(t)
	v := node.MustCreate("a", "").Up().Fill()
	loop, err := os.Readlink(v.Context["devicePath"])
	Must(t, err)
	v.Hurried = true
	for _, path := range []string{loop, "/sys/block/" + strings.TrimPrefix(loop, "/dev/") + "/loop/backing_file"} {
		heal := FailOpens(t, node.Process, path)
		Code(t, v.Publish(), codes.Unavailable, "too many open files")
		heal()
		Equal(t, "loop devices", len(LoopsOf(node.StateDir)), 1)
		Must(t, v.Publish())
		v.ShowsOwnData()
	}
}

func TestMissingPoolDiskIsShut(t *testing.T) {
	t.Parallel()
	address, disk := fmt.Sprint("127.0.0.1:", Port()), NewDisk(t)
	link := Dir(t) + "/a"
	Link(t, disk.Path, link)
	node := StartNode(t, "--disk", link, "--check-interval", "50ms", "--metrics-address", address)
	v, err := node.Create("a", "", 1, fromDisks)
	Must(t, err)
	v.Up().Down()
	Must(t, os.Remove(link))
	_, err = node.ControllerPublishVolume(context.Background(), &csi.ControllerPublishVolumeRequest{VolumeId: v.ID, NodeId: NodeID, VolumeCapability: v.Capability()})
	Refused(t, err, "DeviceMissing")
	Contains(t, node.MustCLI("status"), v.ID+": shut", "DeviceMissing")
	Eventually(t, "the alert's series", func() error {
		return Expect(Metric(t, address, `mountgate_volume_refusal{reason="DeviceMissing",volume="`+v.ID+`"}`), 1)
	})
	Link(t, disk.Path, link)
	Contains(t, node.MustCLI("status"), v.ID+": idle")
}

func TestLargestClaim(t *testing.T) {
	t.Parallel()
	_, err := StartNode(t).Create("a", "", math.MaxInt64, nil)
	Code(t, err, codes.ResourceExhausted, "MiB are needed")
}

func TestPartitionedDiskIsNotCalledDamaged(t *testing.T) {
	t.Parallel()
	disk, partitions := NewPartitionedDisk(t, "200M")
	partitions[0].Mkfs("ext4")
	v := StartNode(t).Volume("a", "", disk)
	disk.Untouched(func() {
		err := v.Stage()
		Refused(t, err, "Unrecognized", "gpt partition table", partitions[0].Path+" (ext4)")
		Lacks(t, err.Error(), "e2fsck", "xfs_repair", "blkdiscard")
	})
	partitions[0].Mount(Dir(t))
	Refused(t, v.Stage(), "DeviceBusy", partitions[0].Path)
}

// This kernel may have no device-mapper, so the test plays the part of its entry in sysfs.
func TestHolderIsNamed(t *testing.T) {
	t.Parallel()
	disk, holders := NewDisk(t), Dir(t)
	Write(t, holders+"/dm-3/dm/name", "mpatha\n")
	Write(t, holders+"/dm-3/dm/uuid", "mpath-3600a0b8\n")
	sysfs := "/sys/block/" + strings.TrimPrefix(disk.Path, "/dev/") + "/holders"
	Must(t, exec.Command("mount", "--bind", holders, sysfs).Run())
	defer Unmount(t, sysfs)
	claim, err := os.OpenFile(disk.Path, os.O_RDONLY|os.O_EXCL, 0)
	Must(t, err)
	defer claim.Close()
	Refused(t, StartNode(t).Volume("a", "", disk).Stage(), "DeviceBusy", "/dev/mapper/mpatha (multipath)")
}
