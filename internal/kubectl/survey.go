package kubectl

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/mountgate/mountgate/internal/statefulset"
)

// Report is a StatefulSet, as status -o json prints it.
type Report struct {
	Namespace string `json:"namespace"`
	Name      string `json:"name"`
	Replicas  int    `json:"replicas"`
	// Managed means that its pods have mountgate run --statefulset. Without that, only their gates are known.
	Managed bool                `json:"managed"`
	Restore statefulset.Restore `json:"restore,omitzero"`
	// Cluster is as the pod sees it that knows best.
	Cluster statefulset.Cluster `json:"cluster"`
	Pods    []Pod               `json:"pods"`
	// Unused are the claims for data of pods that are scaled away. To have them all, there must be FullReplicas.
	Unused       []string `json:"unusedClaims,omitempty"`
	FullReplicas int      `json:"fullReplicas"`
	Next         string   `json:"next"`
}

// Pod is one that the set has, or is to have.
type Pod struct {
	Name   string `json:"name"`
	Wanted bool   `json:"wanted"`
	// Node is the one that has the pod, or else its claim. NodeTrouble is "" if that is ready, or not known.
	Node        string `json:"node,omitempty"`
	NodeTrouble string `json:"nodeTrouble,omitempty"`
	// Claims begin with the one for etcd's data.
	Claims []string `json:"claims"`
	// Gate is open, held or waiting, or "" if that is not known. Hold is why it is not open.
	Gate string              `json:"gate,omitempty"`
	Hold statefulset.Problem `json:"hold,omitzero"`
	// Status is zero if its mountgate run has not answered, and Silence then says why.
	Status  statefulset.PodStatus `json:"status,omitzero"`
	Silence string                `json:"silence,omitempty"`

	// isUnscheduled means that Node is only that of its claims.
	isUnscheduled bool
	// isReady is kubelet's word that its etcd serves.
	isReady bool

	run container
	// driver is that of its node, if it has been asked and has the volume.
	driver container
	volume string
}

func (p Pod) answers() bool { return p.Silence == "" }

// cannotAsk means that the trouble may be only in the way to the pod.
func (p Pod) cannotAsk() bool { return !p.answers() && p.isReady && p.NodeTrouble == "" }

// answerWithin is how long a pod has. Its own look at the cluster takes up to 3 s.
const answerWithin = 10 * time.Second

// findSet takes "" for the only one that there is, or the only one with mountgate run.
func (c *client) findSet(ctx context.Context, name string) (appsv1.StatefulSet, error) {
	sets, err := list[appsv1.StatefulSet](ctx, c, "statefulsets")
	if err != nil {
		return appsv1.StatefulSet{}, err
	}
	var names []string
	for _, set := range sets {
		names = append(names, set.Name)
	}
	fitting := slices.DeleteFunc(sets, func(set appsv1.StatefulSet) bool {
		return name != "" && set.Name != name || name == "" && len(names) > 1 && !isManaged(set)
	})
	switch {
	case len(fitting) == 1:
		return fitting[0], nil
	case len(names) == 0:
		return appsv1.StatefulSet{}, fmt.Errorf("namespace %s has no StatefulSet; name another with -n. To find it, run: kubectl get statefulsets -A", c.namespace)
	}
	return appsv1.StatefulSet{}, fmt.Errorf("name one of the StatefulSets of namespace %s: %s", c.namespace, strings.Join(names, ", "))
}

func runIn(pod corev1.Pod) container { return containerIn(pod, "run", "--statefulset", "--socket") }

func isManaged(set appsv1.StatefulSet) bool {
	return runIn(corev1.Pod{Spec: set.Spec.Template.Spec}).name != ""
}

// survey asks every pod at once.
func (c *client) survey(ctx context.Context, name string) (Report, error) {
	object, err := c.findSet(ctx, name)
	if err != nil {
		return Report{}, err
	}
	set := statefulset.Of(&object)
	r := Report{Namespace: c.namespace, Name: set.Name, Replicas: set.Replicas, Managed: isManaged(object), Restore: set.Restore}
	pods, err := list[corev1.Pod](ctx, c, "pods")
	if err != nil {
		return r, err
	}
	names := set.Pods()
	for _, pod := range pods {
		if set.Drops(pod.Name) {
			names = append(names, pod.Name)
		}
	}
	r.Pods = make([]Pod, len(names))
	nodes := c.nodeFinder(ctx)
	var asking sync.WaitGroup
	for i, name := range names {
		p := Pod{Name: name, Wanted: set.Wants(name), Silence: "there is no such pod"}
		for _, template := range object.Spec.VolumeClaimTemplates {
			p.Claims = append(p.Claims, template.Name+"-"+name)
		}
		asking.Go(func() {
			if i := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Name == name }); i >= 0 {
				c.askRun(ctx, &p, pods[i])
			}
			if !p.answers() {
				nodes.addTrouble(&p)
				c.askDriver(ctx, &p, nodes)
			}
			r.Pods[i] = p
		})
	}
	asking.Wait()
	r.Cluster = bestView(r.Pods)
	r.Unused, r.FullReplicas = unusedClaims(object, nodes.claims())
	r.Next = r.advise()
	return r, ctx.Err()
}

func (c *client) askRun(ctx context.Context, p *Pod, pod corev1.Pod) {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	switch p.Node, p.run = pod.Spec.NodeName, runIn(pod); {
	case pod.Status.Phase != corev1.PodRunning:
		p.Silence = "the pod is " + string(pod.Status.Phase)
		return
	case p.run.name == "":
		p.Silence = "it has no mountgate run --statefulset"
		return
	}
	status, err := call[statefulset.PodStatus](ctx, c, *p, statefulset.CallStatus, struct{}{})
	if err != nil {
		lines := strings.Split(strings.TrimPrefix(err.Error(), p.Name+": "), "\n")
		p.Silence = lines[len(lines)-1] // kubectl's log comes before its error
		p.isReady = slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
			return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
		})
		return
	}
	p.Status, p.Silence = status, ""
	p.setHold(status.Hold)
}

func (p *Pod) setHold(hold statefulset.Problem) {
	p.Hold, p.Gate = hold, cmp.Or(map[string]string{"": "open", statefulset.Waiting: "waiting"}[hold.Reason], "held")
}

// bestView prefers a cluster with a quorum to one that a member alone still believes in, and then the larger.
func bestView(pods []Pod) (best statefulset.Cluster) {
	for _, p := range pods {
		if c := p.Status.Cluster; c.ID != "" && (best.ID == "" || cmp.Or(cmp.Compare(min(c.Spare, 0), min(best.Spare, 0)), cmp.Compare(c.Voters, best.Voters), cmp.Compare(c.Spare, best.Spare)) > 0) {
			best = c
		}
	}
	return best
}

func unusedClaims(object appsv1.StatefulSet, claims []corev1.PersistentVolumeClaim) (unused []string, fullReplicas int) {
	set := statefulset.Of(&object)
	if len(object.Spec.VolumeClaimTemplates) == 0 {
		return nil, set.Replicas
	}
	all := set
	all.Replicas, fullReplicas = statefulset.MaxReplicas, set.Replicas
	for i, pod := range all.Pods() {
		name := object.Spec.VolumeClaimTemplates[0].Name + "-" + pod
		isIt := func(c corev1.PersistentVolumeClaim) bool {
			return c.Name == name && c.Spec.VolumeName != "" && c.DeletionTimestamp == nil
		}
		if !set.Wants(pod) && slices.ContainsFunc(claims, isIt) {
			unused, fullReplicas = append(unused, name), i+1
		}
	}
	return unused, fullReplicas
}
