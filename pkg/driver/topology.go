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

	"github.com/container-storage-interface/spec/lib/go/csi"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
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
	id, segments = d.config.NodeID, map[string]string{}
	maps.Copy(segments, d.config.Topology)
	if d.cloud == nil {
		maps.Copy(segments, d.topology().GetSegments())
		return id, segments, nil
	}
	_, hasZone := segments[d.cloud.TopologyKey]
	if id != "" && (hasZone || d.config.NodeName == "") {
		return id, segments, nil
	}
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
	if !hasZone {
		segments[d.cloud.TopologyKey] = d.cloud.Zone(&node)
	}
	return id, segments, nil
}
