package cloud

import (
	"context"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
)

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
