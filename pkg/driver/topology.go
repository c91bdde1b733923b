package driver

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"
)

// nodeSegment is the label that pins a pool's volume to this node.
func (d *Driver) nodeSegment() (key, value string) {
	value = d.config.NodeID
	if len(validation.IsValidLabelValue(value)) > 0 {
		sum := sha256.Sum256([]byte(value))
		value = hex.EncodeToString(sum[:16])
	}
	return "topology." + strings.ToLower(d.config.Name) + "/node", value
}

func (d *Driver) topology() *csi.Topology {
	key, value := d.nodeSegment()
	return &csi.Topology{Segments: map[string]string{key: value}}
}

// isHere reports whether any of the topologies allows this node. None at all allows every node.
func (d *Driver) isHere(topologies ...*csi.Topology) bool {
	key, value := d.nodeSegment()
	return len(topologies) == 0 || slices.ContainsFunc(topologies, func(t *csi.Topology) bool {
		named, ok := t.GetSegments()[key]
		return !ok || named == value
	})
}

// whereAmI returns the node's id and topology. Only a cloud's may need the Node
// object, and only kubelet's registration waits for it.
func (d *Driver) whereAmI(ctx context.Context) (id string, segments map[string]string, err error) {
	if d.cloud == nil {
		segments = map[string]string{}
		maps.Copy(segments, d.config.Topology)
		maps.Copy(segments, d.topology().GetSegments())
		return d.config.NodeID, segments, nil
	}
	id = d.config.NodeID
	zone, known := d.config.Topology[d.cloud.TopologyKey]
	if id != "" && !known && d.config.NodeName == "" {
		return id, d.config.Topology, nil
	}
	if id == "" || !known {
		if d.kube == nil {
			return "", nil, errors.New("there is no cluster to read the Node from; give --kubeconfig, or --node-id and --topology")
		}
		var node corev1.Node
		if err := d.kube.Core.Get().Resource("nodes").Name(d.config.NodeName).Do(ctx).Into(&node); err != nil {
			return "", nil, err
		}
		if id = cmp.Or(id, d.cloud.NodeID(&node)); id == "" {
			return "", nil, fmt.Errorf("node %s has no providerID yet; wait for the cloud's controller manager, or give --node-id", node.Name)
		}
		if !known {
			zone, known = d.cloud.Zone(&node)
		}
	}
	// kubelet would keep an empty one as a label, and reject the right one for ever.
	if !known {
		return "", nil, fmt.Errorf("node %s has no zone yet; wait for the cloud's controller manager, or give --topology %s=ZONE", d.config.NodeName, d.cloud.TopologyKey)
	}
	segments = d.cloud.Topology(zone)
	maps.Copy(segments, d.config.Topology)
	return id, segments, nil
}

// untaint lets pods onto a node that waits for its cloud's plugin. It keeps trying for some minutes.
func (d *Driver) untaint(ctx context.Context) {
	if d.cloud == nil || d.cloud.Taint == "" || d.kube == nil || d.config.NodeName == "" {
		return
	}
	_ = wait.ExponentialBackoffWithContext(ctx, wait.Backoff{Duration: time.Second, Factor: 2, Steps: 10}, func(ctx context.Context) (bool, error) {
		err := d.cloud.Untaint(ctx, d.kube.Core, d.config.NodeName)
		if err != nil {
			klog.ErrorS(err, "Cannot remove the node's taint", "taint", d.cloud.Taint)
		}
		return err == nil, nil
	})
}
