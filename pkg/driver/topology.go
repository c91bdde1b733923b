package driver

import (
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strings"

	"github.com/container-storage-interface/spec/lib/go/csi"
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
