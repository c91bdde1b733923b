package cloud

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func TestDisks(t *testing.T) {
	context := map[string]string{"devicePath": "/dev/xvdba", "DevicePath": "/dev/vdb", "LUN": "3"}
	for _, c := range []struct{ driver, id, want string }{
		{"ebs.csi.aws.com", "vol-0abc", "{[nvme-Amazon_Elastic_Block_Store_vol0abc /dev/xvdba] [vol0abc]}"},
		{"ebs.csi.aws.com", "x/../../sda", "{[/dev/xvdba] [x/../../sda]}"},
		{"csi.hetzner.cloud", "12", "{[/dev/xvdba] []}"},
		{"disk.csi.azure.com", "/subscriptions/s/disks/d", "{[/dev/disk/azure/scsi1/lun3 /dev/disk/azure/data/by-lun/3] []}"},
		{"pd.csi.storage.gke.io", "projects/p/zones/z/disks/d", "{[google-d scsi-0Google_PersistentDisk_d] []}"},
		{"pd.csi.storage.gke.io", "projects/p/regions/r/disks/d", "{[google-d_regional scsi-0Google_PersistentDisk_d_regional] []}"},
		{"cinder.csi.openstack.org", "0123456789-123456789-abc", "{[virtio-0123456789-123456789-abc scsi-0QEMU_QEMU_HARDDISK_0123456789-123456789-abc " +
			"virtio-0123456789-123456789 scsi-0QEMU_QEMU_HARDDISK_0123456789-123456789 wwn-0x0123456789123456789abc] " +
			"[0123456789-123456789-abc 0123456789-123456789 0123456789123456789abc]}"},
	} {
		if got := strings.ReplaceAll(fmt.Sprint(ByDriver(c.driver).Disk(c.id, context)), byID, ""); got != c.want {
			t.Errorf("%s %s: got %s, want %s", c.driver, c.id, got, c.want)
		}
	}
	if d := ByDriver("disk.csi.azure.com").Disk("d", map[string]string{"LUN": "../../sda"}); d.Paths != nil {
		t.Errorf("a LUN became the paths %q", d.Paths)
	}
}

func TestNodes(t *testing.T) {
	for _, c := range []struct{ driver, provider, zone, want string }{
		{"ebs.csi.aws.com", "aws:///eu-west-1a/i-0abc", "eu-west-1a", "i-0abc eu-west-1a"},
		{"csi.hetzner.cloud", "hcloud://42", "fsn1-dc14", "42 region"},
		{"cinder.csi.openstack.org", "openstack:///8b1c", "nova", "8b1c nova"},
		{"disk.csi.azure.com", "azure:///subscriptions/s/virtualMachines/vm", "eastus-1", "node-a eastus-1"},
		{"disk.csi.azure.com", "", "0", "node-a "},
		{"pd.csi.storage.gke.io", "gce://p/z/n", "z", "projects/p/zones/z/instances/n z"},
		{"pd.csi.storage.gke.io", "", "z", " z"},
	} {
		var node corev1.Node
		node.Name, node.Spec.ProviderID = "node-a", c.provider
		node.Labels = map[string]string{corev1.LabelTopologyZone: c.zone, corev1.LabelTopologyRegion: "region"}
		zone, known := ByDriver(c.driver).Zone(&node)
		if got := ByDriver(c.driver).NodeID(&node) + " " + zone; got != c.want || !known {
			t.Errorf("%s: got %q (known: %v), want %q", c.driver, got, known, c.want)
		}
		if _, known := ByDriver(c.driver).Zone(&corev1.Node{}); known {
			t.Errorf("%s: a node with no labels has a zone", c.driver)
		}
	}
}
