package kubectl

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/mountgate/mountgate/internal/statefulset"
)

// What the nodes and their drivers know of a pod that does not speak for itself. An operator may not be let in to either.

// nodeFinder lists each kind at most once, and only if it is needed. A list that is refused is nil.
type nodeFinder struct {
	nodes   func() []corev1.Node
	claims  func() []corev1.PersistentVolumeClaim
	drivers func() []corev1.Pod
}

func listOnce[T any](ctx context.Context, c *client, kind string, flags ...string) func() []T {
	return sync.OnceValue(func() []T {
		all, _ := list[T](ctx, c, kind, flags...)
		return all
	})
}

func (c *client) nodeFinder(ctx context.Context) nodeFinder {
	return nodeFinder{
		nodes:  listOnce[corev1.Node](ctx, c, "nodes"),
		claims: listOnce[corev1.PersistentVolumeClaim](ctx, c, "persistentvolumeclaims"),
		// The driver's chart gives its pods this label.
		drivers: listOnce[corev1.Pod](ctx, c, "pods", "--all-namespaces", "--selector=app.kubernetes.io/name=mountgate"),
	}
}

func (f nodeFinder) addTrouble(p *Pod) {
	p.isUnscheduled = p.Node == ""
	for _, claim := range f.claims() {
		if slices.Contains(p.Claims, claim.Name) && claim.Spec.VolumeName != "" {
			p.Node = cmp.Or(p.Node, claim.Annotations["volume.kubernetes.io/selected-node"])
		}
	}
	isReady := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}
	switch i := slices.IndexFunc(f.nodes(), func(n corev1.Node) bool { return n.Name == p.Node }); {
	case p.Node == "" || f.nodes() == nil:
	case i < 0:
		p.NodeTrouble = nodeGone
	case !slices.ContainsFunc(f.nodes()[i].Status.Conditions, isReady):
		p.NodeTrouble = "not ready"
	case f.nodes()[i].Spec.Unschedulable:
		p.NodeTrouble = nodeCordoned
	}
	if p.NodeTrouble != "" {
		p.Silence = "its node is " + p.NodeTrouble
	}
}

const nodeGone, nodeCordoned = "gone", "cordoned"

// volumeStatus is what counts of the driver's mountgate status.
type volumeStatus struct {
	ID, Claim, State, Staging string
	Refusal                   statefulset.Problem
}

// askDriver leaves the pod as it is if no driver on its node has any of its claims.
func (c *client) askDriver(ctx context.Context, p *Pod, f nodeFinder) {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	for _, pod := range f.drivers() {
		driver := containerIn(pod, "csi", "--endpoint", "--state-dir")
		if pod.Spec.NodeName != p.Node || driver.name == "" || !pod.Spec.HostNetwork || p.NodeTrouble != "" && p.NodeTrouble != nodeCordoned {
			continue
		}
		status, _ := decoded[struct{ Volumes []volumeStatus }](ctx, c, nil, driver.exec(false, "status", "--output=json")...)
		for _, v := range status.Volumes {
			namespace, claim, _ := strings.Cut(v.Claim, "/")
			// The volume of an earlier claim of that name is neither staged nor refused.
			if namespace != c.namespace || !slices.Contains(p.Claims, claim) || v.State == "idle" {
				continue
			}
			if v.State == "shut" && !p.answers() {
				p.setHold(v.Refusal)
			} else if p.Gate == "" {
				p.Gate = "open"
			}
			if p.volume == "" && claim == p.Claims[0] || v.State == "shut" {
				p.driver, p.volume = driver, v.ID
			}
		}
	}
}
