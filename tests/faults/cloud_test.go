package faults

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestCloudNodeInfo(t *testing.T) {
	t.Parallel()
	info := func(driver string, args ...string) string {
		node := StartNode(t, append(args, "--mode", "node", "--driver-name", driver)...)
		response, err := node.NodeGetInfo(context.Background(), &csi.NodeGetInfoRequest{})
		if err != nil {
			return err.Error()
		}
		return fmt.Sprint(response.GetNodeId(), " ", response.GetAccessibleTopology().GetSegments())
	}
	fromNode := func(driver, labels string) string {
		api := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "application/json")
			_, _ = fmt.Fprintf(w, `{"metadata": {"name": "n", "labels": {%s}}, "spec": {"providerID": "aws:///z1/i-0abc"}}`, labels)
		}))
		t.Cleanup(api.Close)
		return info(driver, "--node-id", "", "--node-name", NodeID, "--kubeconfig", Kubeconfig(t, api.URL))
	}
	const ebs, azure = "ebs.csi.aws.com", "disk.csi.azure.com"
	Equal(t, "from the Node", fromNode(ebs, `"topology.kubernetes.io/zone": "z1"`),
		"i-0abc map[kubernetes.io/os:linux topology.ebs.csi.aws.com/zone:z1 topology.kubernetes.io/zone:z1]")
	Equal(t, "from flags", info(ebs, "--node-id", "i-1", "--topology", "topology.ebs.csi.aws.com/zone=z2"),
		"i-1 map[kubernetes.io/os:linux topology.ebs.csi.aws.com/zone:z2 topology.kubernetes.io/zone:z2]")
	Equal(t, "in a zone of Azure", fromNode(azure, `"topology.kubernetes.io/zone": "east-1"`), "n map[topology.disk.csi.azure.com/zone:east-1 topology.kubernetes.io/zone:east-1]")
	Equal(t, "in none", fromNode(azure, `"topology.kubernetes.io/zone": "0"`), "n map[topology.disk.csi.azure.com/zone:]")
	for _, driver := range []string{ebs, azure} {
		Contains(t, fromNode(driver, ""), "has no zone yet", "--topology")
	}
}

func TestCloudName(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	disk.Poke(8192, []byte("an encrypted disk's noise"))
	v := StartNode(t, "--mode", "node", "--driver-name", "csi.hetzner.cloud", "--default-format", "Unrecognized").Volume("42", "", disk)
	Equal(t, "a new volume shows its root", Names(t, v.Up().Target), "lost+found")
	// Another volume's disk at a path that the cloud has reused.
	v.Down().ID = "43"
	disk.Untouched(func() { Code(t, v.Stage(), codes.Unavailable, "WrongDisk") })
}

func TestCloudVolumeGrowsAtStage(t *testing.T) {
	t.Parallel()
	for _, fs := range Filesystems {
		disk := NewDisk(t)
		v := StartNode(t, "--mode", "node", "--driver-name", "csi.hetzner.cloud").Volume("42", fs, disk)
		before := v.Up().Status().Usage.TotalBytes
		v.Down()
		Must(t, os.Truncate(disk.File, 2*DiskSize))
		Run(t, "losetup", "--set-capacity", disk.Path)
		// Without CAP_SYS_RESOURCE a mounted ext4 cannot grow, and must be staged all the same.
		if after := v.Up().Status().Usage.TotalBytes; fs == "xfs" {
			Equal(t, "bytes gained", after-before, DiskSize)
		}
	}
}
