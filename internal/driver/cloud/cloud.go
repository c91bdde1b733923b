// Package cloud knows how five clouds' controllers name disks and nodes. It
// calls none of them.
package cloud

import (
	"context"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

// Disk is where a volume's disk may appear, and the serial that it must have.
type Disk struct{ Paths, Serials []string }

// Cloud is one controller's naming.
type Cloud struct {
	// Disk takes a volume id that is known to hold no NUL, and the publish context.
	Disk        func(id string, context map[string]string) Disk
	TopologyKey string
	// Taint, if set, keeps pods off a node until its plugin removes it.
	Taint     string
	zoneLabel string
	// standardZone and standardOS say whether the cloud's own plugin reports those keys too.
	standardZone, standardOS bool
	// nodeID takes the node's name, and the parts of its providerID after the scheme.
	nodeID func(name string, provider []string) string
}

const byID = "/dev/disk/by-id/"

func last(_ string, provider []string) string { return provider[len(provider)-1] }

var clouds = map[string]Cloud{
	"ebs.csi.aws.com": {
		TopologyKey: "topology.ebs.csi.aws.com/zone", zoneLabel: corev1.LabelTopologyZone, nodeID: last,
		Taint: "ebs.csi.aws.com/agent-not-ready", standardZone: true, standardOS: true,
		Disk: func(id string, context map[string]string) Disk {
			serial := strings.ReplaceAll(id, "-", "")
			return Disk{append(named(serial, "nvme-Amazon_Elastic_Block_Store_"), given(context["devicePath"])...), []string{serial}}
		},
	},
	"csi.hetzner.cloud": {
		TopologyKey: "csi.hetzner.cloud/location", zoneLabel: corev1.LabelTopologyRegion, nodeID: last,
		Disk: func(_ string, context map[string]string) Disk { return Disk{Paths: given(context["devicePath"])} },
	},
	// Nova's DevicePath is only what it asked for, so it is not used. virtio cuts a serial at 20 bytes.
	"cinder.csi.openstack.org": {
		TopologyKey: "topology.cinder.csi.openstack.org/zone", zoneLabel: corev1.LabelTopologyZone, nodeID: last,
		Disk: func(id string, _ map[string]string) (d Disk) {
			d.Serials = []string{id, id[:min(len(id), 20)], strings.ReplaceAll(id, "-", "")}
			for _, serial := range d.Serials[:2] {
				d.Paths = append(d.Paths, named(serial, "virtio-", "scsi-0QEMU_QEMU_HARDDISK_")...)
			}
			d.Paths = append(d.Paths, named(d.Serials[2], "wwn-0x")...)
			return d
		},
	},
	"disk.csi.azure.com": {
		TopologyKey: "topology.disk.csi.azure.com/zone", zoneLabel: corev1.LabelTopologyZone,
		Taint: "disk.csi.azure.com/agent-not-ready", standardZone: true,
		nodeID: func(name string, _ []string) string { return name },
		Disk: func(_ string, context map[string]string) Disk {
			lun, err := strconv.ParseUint(context["LUN"], 10, 16)
			if err != nil {
				return Disk{}
			}
			return Disk{Paths: []string{fmt.Sprint("/dev/disk/azure/scsi1/lun", lun), fmt.Sprint("/dev/disk/azure/data/by-lun/", lun)}}
		},
	},
	"pd.csi.storage.gke.io": {
		TopologyKey: "topology.gke.io/zone", zoneLabel: corev1.LabelTopologyZone,
		nodeID: func(_ string, provider []string) string {
			if len(provider) != 3 {
				return ""
			}
			return fmt.Sprintf("projects/%s/zones/%s/instances/%s", provider[0], provider[1], provider[2])
		},
		Disk: func(id string, _ map[string]string) Disk {
			name := path.Base(id)
			if strings.Contains(id, "/regions/") {
				name += "_regional"
			}
			return Disk{Paths: named(name, "google-", "scsi-0Google_PersistentDisk_")}
		},
	},
}

// named returns udev's links for a name, or none if the name could leave their directory.
func named(name string, prefixes ...string) (paths []string) {
	for _, prefix := range prefixes {
		if !strings.Contains(name, "/") {
			paths = append(paths, byID+prefix+name)
		}
	}
	return paths
}

func given(path string) []string {
	if path == "" {
		return nil
	}
	return []string{path}
}

// ByDriver returns the cloud whose CSI driver has this name, or nil.
func ByDriver(name string) *Cloud {
	if c, ok := clouds[name]; ok {
		return &c
	}
	return nil
}

// NodeID returns the id by which the cloud's controller knows the node, or "".
func (c *Cloud) NodeID(node *corev1.Node) string {
	_, rest, _ := strings.Cut(node.Spec.ProviderID, "://")
	return c.nodeID(node.Name, strings.Split(rest, "/"))
}

// Zone returns the node's value for TopologyKey, if the cloud has told it. A label
// that the cloud's own plugin left counts most: kubelet rejects a driver that contradicts one.
func (c *Cloud) Zone(node *corev1.Node) (zone string, known bool) {
	if zone, ok := node.Labels[c.TopologyKey]; ok {
		return zone, true
	}
	zone = node.Labels[c.zoneLabel]
	// Outside a zone, Azure labels a node with the number of its fault domain.
	if _, err := strconv.Atoi(zone); err == nil && strings.Contains(c.TopologyKey, "azure") {
		return "", true
	}
	return zone, zone != ""
}

// Topology returns what the cloud's own plugin reports in a zone.
func (c *Cloud) Topology(zone string) map[string]string {
	segments := map[string]string{c.TopologyKey: zone}
	if c.standardZone && zone != "" {
		segments[corev1.LabelTopologyZone] = zone
	}
	if c.standardOS {
		segments[corev1.LabelOSStable] = "linux"
	}
	return segments
}

// Untaint removes the cloud's Taint from a node, and no other.
func (c *Cloud) Untaint(ctx context.Context, core rest.Interface, name string) error {
	for {
		var node corev1.Node
		if err := core.Get().Resource("nodes").Name(name).Do(ctx).Into(&node); err != nil {
			return err
		}
		i := slices.IndexFunc(node.Spec.Taints, func(t corev1.Taint) bool { return t.Key == c.Taint })
		if i < 0 {
			return nil
		}
		patch := fmt.Appendf(nil, `[{"op": "test", "path": "/spec/taints/%d/key", "value": %q}, {"op": "remove", "path": "/spec/taints/%[1]d"}]`, i, c.Taint)
		if err := core.Patch(types.JSONPatchType).Resource("nodes").Name(name).Body(patch).Do(ctx).Error(); err != nil {
			return err
		}
	}
}
