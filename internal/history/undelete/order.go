package undelete

import (
	"cmp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/types"

	"github.com/mountgate/mountgate/internal/history/kubekey"
)

// In which order keys go back. Nothing here does I/O.
//
// Kubernetes' garbage collector deletes an object whose owner is absent. But an owner's controller makes anew what it
// lacks, such as a password. So an owner goes back in one transaction with what it owns. What that owns in turn waits
// for a later wave, because the collector remembers owners that were absent, and looks there for one that it has yet to see.

// firstKinds come before all others, in this order. A namespace's default account is made anew unless it comes at once.
var firstKinds = []string{kubekey.Definitions, kubekey.Namespaces, "serviceaccounts", "secrets", "configmaps", kubekey.Volumes, kubekey.Claims, kubekey.Services}

type placed struct {
	*version
	// root is its topmost owner among the keys, or itself, and depth how far above it that is.
	root  *version
	depth int
}

func rank(v *version) int {
	if i := slices.Index(firstKinds, v.object.Kind); i >= 0 {
		return i
	}
	return len(firstKinds)
}

// waves returns the keys in order, cut where a pause is needed.
func waves(versions []*version) (ordered [][]*version) {
	byUID := map[types.UID]*version{}
	for _, v := range versions {
		if v.meta != nil {
			byUID[v.meta.UID] = v
		}
	}
	var all []placed
	for _, v := range versions {
		p := placed{version: v}
		p.root, p.depth = topmost(v, byUID, 8)
		all = append(all, p)
	}
	slices.SortFunc(all, func(a, b placed) int {
		return cmp.Or(cmp.Compare(rank(a.root), rank(b.root)), strings.Compare(a.root.key, b.root.key), cmp.Compare(a.depth, b.depth), strings.Compare(a.key, b.key))
	})
	for _, p := range all {
		wave := max(p.depth-1, 0)
		for len(ordered) <= wave {
			ordered = append(ordered, nil)
		}
		ordered[wave] = append(ordered[wave], p.version)
	}
	return ordered
}

// topmost follows the first owner that is known. The limit ends a circle.
func topmost(v *version, byUID map[types.UID]*version, limit int) (root *version, depth int) {
	if v.meta == nil || limit == 0 {
		return v, 0
	}
	for _, ref := range v.meta.OwnerReferences {
		if owner := byUID[ref.UID]; owner != nil {
			root, depth = topmost(owner, byUID, limit-1)
			return root, depth + 1
		}
	}
	return v, 0
}

// What one transaction takes. etcd's own defaults are 128 operations and 1.5 MiB.
const batchKeys, batchBytes = 60, 1 << 20

// batches cuts a list so that etcd takes each part.
func batches(versions []*version) (parts [][]*version) {
	size := 0
	for _, v := range versions {
		last, need := len(parts)-1, len(v.key)*2+len(v.value)
		if size += need; last < 0 || len(parts[last]) == batchKeys || size > batchBytes {
			parts, last, size = append(parts, nil), last+1, need
		}
		parts[last] = append(parts[last], v)
	}
	return parts
}
