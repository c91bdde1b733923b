package kubectl

import (
	"context"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/mountgate/mountgate/internal/statefulset"
)

// The commands on single members.

func (s *session) rejoin(ctx context.Context, pod string, request statefulset.Rejoin) error {
	r, err := s.surveyManaged(ctx, setOf(pod))
	if err != nil {
		return fmt.Errorf("%w. rejoin takes the name of one of its pods", err)
	}
	isIt := func(p Pod) bool { return p.Name == pod }
	found := r.wanted(isIt)
	if len(found) == 0 {
		return fmt.Errorf("name one of the pods of StatefulSet %s: %s", r.Name, namesOf(r.Pods))
	} else if isSilent(found[0]) {
		return fmt.Errorf("%s. %s", found[0].Silence, r.cureOf(found[0]))
	}
	request.DryRun = true
	plan, err := call[statefulset.Plan](ctx, &s.client, found[0], statefulset.CallRejoin, request)
	if err != nil {
		return err
	} else if err := s.confirm(ctx, plan.Text...); err != nil {
		return err
	}
	request.DryRun, request.By = false, s.operator(ctx)
	if _, err := call[statefulset.Plan](ctx, &s.client, found[0], statefulset.CallRejoin, request); err != nil {
		return err
	}
	r, err = s.await(ctx, r.Name, func(r Report) ([]Pod, error) {
		return r.wanted(func(p Pod) bool { return isIt(p) && !r.votes(p) }), nil
	})
	if err != nil {
		return err
	}
	return conclude(s, r, fmt.Sprintf("Rejoined: %s is member %s. It votes and serves.", pod, r.memberOf(found[0]).ID))
}

// heldPods finds those of a StatefulSet, the pod of that name, or the one that has a claim of that name. Any pod can be held.
func (s *session) heldPods(ctx context.Context, name string) (held []Pod, _ error) {
	pods, err := list[corev1.Pod](ctx, &s.client, "pods")
	nodes, found := s.nodeFinder(ctx), false
	for _, pod := range pods {
		p := Pod{Name: pod.Name}
		for _, v := range pod.Spec.Volumes {
			if v.PersistentVolumeClaim != nil {
				p.Claims = append(p.Claims, v.PersistentVolumeClaim.ClaimName)
			}
		}
		if len(p.Claims) == 0 || pod.Name != name && !slices.Contains(p.Claims, name) && !(statefulset.Set{Name: name}).Owns(pod.Name) {
			continue
		}
		found = true
		s.askRun(ctx, &p, pod)
		if s.askDriver(ctx, &p, nodes); isHeld(p) {
			held = append(held, p)
		}
	}
	switch {
	case err == nil && !found:
		err = fmt.Errorf("namespace %s has no StatefulSet, pod or claim in use that is called %.200q", s.namespace, name)
	case err == nil && len(held) == 0:
		err = fmt.Errorf("no gate is known to hold %s, so nothing was changed. For a pod that has not started, this needs the right to exec in the driver's pod", name)
	}
	return held, err
}

// accept shows every plan before it carries out any.
func (s *session) accept(ctx context.Context, name string) error {
	held, err := s.heldPods(ctx, name)
	if err != nil {
		return err
	}
	if err := s.checkFreshStart(ctx, held); err != nil {
		return err
	}
	var text []string
	for _, p := range held {
		plan, err := s.acceptOn(ctx, p, true)
		if err != nil {
			return err
		}
		text = append(text, p.Name+": "+plan)
	}
	if err := s.confirm(ctx, text...); err != nil {
		return err
	}
	for _, p := range held {
		if _, err := s.acceptOn(ctx, p, false); err != nil {
			return err
		}
	}
	return conclude(s, held, "Accepted "+namesOf(held)+". A pod that has not started waits for kubelet's next try, which is at most two minutes away.")
}

// checkFreshStart lets no empty pod of the chart found a cluster while the old one may be left.
func (s *session) checkFreshStart(ctx context.Context, held []Pod) error {
	i := slices.IndexFunc(held, func(p Pod) bool { return p.run.name != "" && p.Hold.Reason == "MemberMissing" })
	if i < 0 {
		return nil
	}
	r, err := s.survey(ctx, setOf(held[i].Name))
	switch survivors := r.wanted(hasData); {
	case err != nil:
		return err
	case len(survivors) > 0:
		return fmt.Errorf("there is still data on %s, so no empty member may start, and nothing was changed. %s", namesOf(survivors), r.Next)
	case r.aboutUnused() != "":
		return fmt.Errorf("nothing was changed. %s\nTo start afresh all the same, first delete those claims", r.aboutUnused())
	}
	return nil
}

func setOf(pod string) string { return pod[:max(strings.LastIndex(pod, "-"), 0)] }

// acceptOn goes to the driver if the volume is its own, since that has the record.
func (s *session) acceptOn(ctx context.Context, p Pod, dryRun bool) (plan string, err error) {
	if p.volume == "" {
		plan, err := call[statefulset.Plan](ctx, &s.client, p, statefulset.CallAccept, statefulset.Accept{DryRun: dryRun})
		return strings.Join(plan.Text, "\n"), err
	}
	plan, err = s.text(ctx, p.driver.exec(false, "accept", "--kind=csi", "--yes", fmt.Sprint("--dry-run=", dryRun), "--", p.volume)...)
	return strings.ReplaceAll(strings.TrimSuffix(plan, "\nNothing was changed."), "Volume "+p.volume, "Its claim"), err
}
