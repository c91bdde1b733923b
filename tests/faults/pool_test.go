package faults

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func poolFile(v *Volume) string { return filepath.Join(v.Node.StateDir, "pool", v.ID+".img") }

func holes(t T, path string) int64 {
	var st unix.Stat_t
	Must(t, unix.Stat(path, &st))
	return max(st.Size-st.Blocks*512, 0)
}

func capacity(n *Node, parameters map[string]string) int64 {
	response, err := n.GetCapacity(context.Background(), &csi.GetCapacityRequest{Parameters: parameters})
	Must(n.T, err)
	return response.GetAvailableCapacity()
}

// smallNode keeps its pool on a filesystem of its own, which no other test fills.
func smallNode(t *testing.T) *Node {
	host := Dir(t)
	NewDiskOfSize(t, 1<<30).Mkfs("xfs").Mount(host)
	node := NewNode(t, "--pool-reserve", "100Mi")
	node.StateDir = NestedDir(t, host)
	node.Restart()
	return node
}

func TestPoolFileHasNoHoles(t *testing.T) {
	eachFS(t, func(r rig) {
		v := r.node.MustCreate("a", r.fs)
		v.Flags = []string{"discard"}
		v.Up().Fill()
		_ = exec.Command("fstrim", v.Target).Run() // it fails, since there is nothing to trim with
		Equal(r, "direct I/O", Run(r, "losetup", "-nO", "DIO", "-j", poolFile(v)), "1")
		v.Down()
		Equal(r, "bytes in holes", holes(r, poolFile(v)), 0)
	})
}

func TestPoolSurvivesReboot(t *testing.T) {
	eachFS(t, func(r rig) {
		a, b := r.node.MustCreate("a", r.fs).Up().Fill(), r.node.MustCreate("b", r.fs)
		r.node.Reboot()
		// The old links now lead to someone else's blank disk.
		Link(r, r.disk.Path, a.Context["devicePath"])
		Link(r, r.disk.Path, b.Context["devicePath"])
		r.disk.Untouched(func() {
			b.Up().Fill()
			Must(r, a.Publish())
		})
		a.ShowsOwnData()
	})
}

func TestPoolVolumeIsNotFormattedForAnother(t *testing.T) {
	t.Parallel()
	node := StartNode(t)
	a, b := node.MustCreate("a", ""), node.MustCreate("b", "")
	a.Context = b.Context
	Refused(t, a.Stage(), mounter.DiskBlank)
	b.Up()
}

func TestPoolIsNeverOvercommitted(t *testing.T) {
	t.Parallel()
	node := smallNode(t)
	free := capacity(node, nil)
	_, err := node.Create("into the reserve", "", free+2<<20, nil)
	Code(t, err, codes.ResourceExhausted)
	var results []<-chan error
	for i := range 4 {
		results = append(results, background(func() error {
			_, err := node.Create(fmt.Sprint(i), "", free*2/5, nil)
			return err
		}))
	}
	made := 0
	for _, result := range results {
		if err := <-result; err == nil {
			made++
		} else {
			Code(t, err, codes.ResourceExhausted, "MiB are free")
		}
	}
	Equal(t, "volumes made", made, 2)
}

func TestPoolDelete(t *testing.T) {
	t.Parallel()
	node := smallNode(t)
	v := node.MustCreate("a", "").Up().Fill()
	Code(t, v.Delete(), codes.FailedPrecondition)
	node.Reboot()
	Code(t, v.Delete(), codes.FailedPrecondition) // its pod is still there
	v.Up().ShowsOwnData()
	node.LoseRecords()
	Code(t, v.Delete(), codes.FailedPrecondition)
	Must(t, v.Down().Delete())
	Equal(t, "loop devices", len(LoopsOf(node.StateDir)), 0)
	Equal(t, "the pool", Names(t, node.StateDir+"/pool")+Names(t, node.StateDir+"/pool/dev"), "dev")
	Equal(t, "a new volume of the same name", Names(t, node.MustCreate("a", "").Up().Target), "")
}

func TestAFilesystemThatCannotGrowLetsItsPodStart(t *testing.T) {
	tools := Dir(t)
	Must(t, os.WriteFile(tools+"/resize2fs", []byte("#!/bin/sh\necho Permission denied\nexit 1\n"), 0o755))
	t.Setenv("PATH", tools+":"+os.Getenv("PATH"))
	v := smallNode(t).MustCreate("a", "ext4").Up().Fill()
	Code(t, v.Expand(DiskSize+200<<20), codes.FailedPrecondition, "CAP_SYS_RESOURCE", "Permission denied")
	v.Down().Up().ShowsOwnData()
}

func TestPoolExpand(t *testing.T) {
	t.Parallel()
	v := smallNode(t).MustCreate("a", "xfs").Up().Fill()
	before := v.Status().Usage.TotalBytes
	Code(t, v.Expand(2<<30), codes.OutOfRange)
	for range 2 {
		Must(t, v.Expand(DiskSize+200<<20))
		Equal(t, "MiB gained", (v.Status().Usage.TotalBytes-before)>>20, 200)
	}
	Equal(t, "bytes in holes", holes(t, poolFile(v.ShowsOwnData())), 0)

	static := v.Node.Volume("static", "xfs", NewDisk(t)).Up()
	Code(t, static.Expand(2*DiskSize), codes.OutOfRange, "grow the disk first")
}

func TestPoolFsyncReachesTheDisk(t *testing.T) {
	t.Parallel()
	node := smallNode(t)
	flushes := func() string {
		disk := filepath.Base(Run(t, "findmnt", "-no", "SOURCE", "-T", node.StateDir))
		return Run(t, "awk", "{print $16}", "/sys/block/"+disk+"/stat")
	}
	v := node.MustCreate("a", "").Up()
	before := flushes()
	v.Fill()
	Equal(t, "the disk under the pool was flushed", flushes() != before, true)
}

func TestClassParameters(t *testing.T) {
	t.Parallel()
	node := StartNode(t)
	_, err := node.Create("a", "", 1, map[string]string{"fromat": "never"})
	Code(t, err, codes.InvalidArgument, `"fromat"`)
	v, err := node.Create("a", "", 1, map[string]string{"fstype": "XFS", "owner": "7:8", "csi.storage.k8s.io/pvc/name": "x"})
	Must(t, err)
	Equal(t, "the owner", stat(t, v.Up().Target), "7:8 700")
	Equal(t, "the filesystem", v.Status().FSType, "xfs")
}
