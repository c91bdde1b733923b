package kubectl

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/statefulset"
)

// What status says to do next. Nothing here does I/O.

func (r Report) command(verb string, flags ...string) string {
	return statefulset.Command(verb, r.Namespace, r.Name, flags...)
}

// wanted returns those of the pods that the set is to have, and that fit.
func (r Report) wanted(fits func(Pod) bool) []Pod {
	return slices.DeleteFunc(slices.Clone(r.Pods), func(p Pod) bool { return !p.Wanted || !fits(p) })
}

func namesOf(pods []Pod) string {
	var names []string
	for _, p := range pods {
		names = append(names, p.Name)
	}
	return strings.Join(names, ", ")
}

// memberOf returns the cluster's entry for a pod, or zero.
func (r Report) memberOf(p Pod) statefulset.Member {
	if i := slices.IndexFunc(r.Cluster.Members, func(m statefulset.Member) bool { return m.Pod == p.Name }); i >= 0 {
		return r.Cluster.Members[i]
	}
	return statefulset.Member{}
}

// votes reports whether the pod's own member is a voter that is up. An alarm does not change that.
func (r Report) votes(p Pod) bool {
	m := r.memberOf(p)
	return m.ID != "" && m.ID == p.Status.MemberID && isVoter(m) && (m.Trouble == "" || len(r.Cluster.Alarms) > 0)
}

func isVoter(m statefulset.Member) bool { return m.Role == "leader" || m.Role == "follower" }

func isHeld(p Pod) bool { return p.Gate == "held" }

func isSilent(p Pod) bool { return !p.answers() }

func hasData(p Pod) bool { return p.Status.HasData }

// canVote leaves out an etcd that keeps exiting, as one does that has been removed.
func canVote(p Pod) bool {
	return hasData(p) && !slices.ContainsFunc(p.Status.Warnings, func(w statefulset.Problem) bool { return w.Reason == statefulset.EtcdExited })
}

// newestMember goes by the revision first: a restore raises that, and begins the log anew. It is zero if there is none.
func newestMember(pods []Pod) Pod {
	return slices.MaxFunc(append(pods, Pod{}), func(a, b Pod) int {
		return cmp.Or(cmp.Compare(a.Status.Revision, b.Status.Revision), cmp.Compare(a.Status.Index, b.Status.Index))
	})
}

// newestBackup returns the good one with the highest revision, and its pod. It is zero if there is none.
func (r Report) newestBackup() (newest statefulset.Backup, on Pod) {
	for _, p := range r.Pods {
		for _, b := range p.Status.Backups {
			if b.Doubt == "" && p.Wanted && cmp.Or(cmp.Compare(b.Revision, newest.Revision), b.Time.Compare(newest.Time)) > 0 {
				newest, on = b, p
			}
		}
	}
	return newest, on
}

// newestKept returns the highest revision that a pod can restore, and what has it. That is "" if there is none.
func (r Report) newestKept() (revision int64, what string) {
	if backup, _ := r.newestBackup(); backup.Name != "" {
		revision, what = backup.Revision, "backup of "+when.UTC(backup.Time)
	}
	for _, p := range r.wanted(Pod.answers) {
		if window := windowOf(p); window.Last > max(revision, 1) {
			revision, what = window.Last, "history up to "+when.UTC(window.To)
		}
	}
	return revision, what
}

// advise: the first row that fits wins.
func (r Report) advise() string {
	held, absent := r.wanted(isHeld), r.wanted(func(p Pod) bool { return !r.votes(p) })
	switch {
	case r.Replicas == 0:
		return "It is scaled to zero, and keeps its members. To start every one that has a claim, run: " + r.scaleTo(max(r.FullReplicas, 1))
	case !r.Managed && len(held) > 0:
		return held[0].Name + " is held. " + held[0].Hold.Next
	case !r.Managed:
		return "No gate is known to hold a pod. Members, quorum and backups are known only with the chart for etcd."
	case r.Restore.Pending():
		return r.adviseOnRestore()
	case len(r.wanted(r.servesAnother)) > 0:
		return r.adviseOnTwoClusters()
	case !r.Cluster.HasQuorum() && len(r.wanted(Pod.cannotAsk)) > 0:
		return fmt.Sprintf("The cluster may well serve, so do not restore. Kubernetes calls %s ready, but kubectl exec gets no answer there. Run this again.", namesOf(r.wanted(Pod.cannotAsk)))
	case !r.Cluster.HasQuorum():
		return r.adviseWithoutQuorum()
	case len(r.Cluster.Alarms) > 0:
		return "The cluster takes no write, because of the alarm " + r.Cluster.Alarms[0] + ". " + r.cureOfAlarm()
	case len(absent) > 0:
		return r.spare() + " " + r.cureOf(append(held, absent...)[0])
	case len(r.Cluster.Members) > r.Replicas:
		return fmt.Sprintf("%s The cluster has %d members, and those beyond %d are being removed. If that lasts, see the leader's log.", r.spare(), len(r.Cluster.Members), r.Replicas)
	}
	return r.spare() + r.aboutSharedNode()
}

// aboutSharedNode is "" unless the loss of one node would take several members, and with them the quorum.
func (r Report) aboutSharedNode() string {
	for _, p := range r.wanted(r.votes) {
		together := r.wanted(func(other Pod) bool { return other.Node == p.Node })
		if p.Node != "" && len(together) > max(r.Cluster.Spare, 1) && r.Cluster.Spare > 0 {
			last := together[len(together)-1]
			return fmt.Sprintf(" But NODE %s CANNOT BE LOST: it has %s. Once another node can take %s, move it with: %s", p.Node, namesOf(together), last.Name, r.newClaims(last))
		}
	}
	return ""
}

func (r Report) scaleTo(replicas int) string {
	return fmt.Sprintf("kubectl scale -n %s statefulset %s --replicas=%d", r.Namespace, r.Name, replicas)
}

func (r Report) adviseOnRestore() string {
	begins := "Restore " + r.Restore.ID + " has not finished. "
	source, held := r.wanted(func(p Pod) bool { return p.Name == r.Restore.Pod }), r.wanted(isHeld)
	switch {
	case r.isRestored():
		return fmt.Sprintf("%s Restore %s has been carried out, but its request is still open. To close it, which changes no data, run: %s", r.spare(), r.Restore.ID, r.command("restore"))
	case len(source) == 0:
		return begins + "It needs " + r.Restore.Pod + ", which is scaled away. Run: " + r.scaleTo(r.FullReplicas) + "\nOr, to give it up: " + r.command("restore", "--cancel", "--peers-lost")
	case isSilent(source[0]) && r.Cluster.ID != r.Restore.ClusterID:
		return begins + r.cureOf(source[0]) + "\nOr, to give it up: " + r.command("restore", "--cancel", "--peers-lost")
	case len(held) > 0:
		return begins + r.cureOf(held[0])
	case hasData(source[0]) && !canVote(source[0]):
		return begins + fmt.Sprintf("The etcd of %s keeps exiting. For the cause, run: kubectl logs -n %s %[1]s", source[0].Name, r.Namespace)
	}
	return begins + "To finish it, run: " + r.command("restore")
}

// servesAnother reports whether a pod takes writes for another cluster than the report's.
func (r Report) servesAnother(p Pod) bool {
	return p.Gate == "open" && p.Status.Cluster.HasQuorum() && p.Status.Cluster.ID != r.Cluster.ID
}

func (r Report) adviseOnTwoClusters() string {
	others := r.wanted(r.servesAnother)
	return fmt.Sprintf("TWO CLUSTERS take writes: %s, with %d voters, and %s, on %s. To keep the first, and set the second's data aside, run: %s",
		r.Cluster.ID, r.Cluster.Voters, others[0].Status.Cluster.ID, namesOf(others), statefulset.Command("rejoin", r.Namespace, others[0].Name, "--cluster-id", r.Cluster.ID))
}

// aboutUnused is "" unless pods that are scaled away have left claims.
func (r Report) aboutUnused() string {
	if len(r.Unused) == 0 {
		return ""
	}
	return "The pods of " + strings.Join(r.Unused, ", ") + " are scaled away, and may have the data. To see, run: " + r.scaleTo(r.FullReplicas)
}

func (r Report) spare() string {
	return cmp.Or(map[int]string{0: "No more members can be lost.", 1: "1 more member can be lost."}[r.Cluster.Spare], fmt.Sprint(r.Cluster.Spare, " more members can be lost."))
}

func (r Report) cureOfAlarm() string {
	if r.Cluster.Alarms[0] == "NOSPACE" {
		return "To make room, and clear it, run: " + r.command("defrag")
	}
	return "Replace the member that a warning names: " + statefulset.Command("rejoin", r.Namespace, "POD")
}

// newClaims is the command that gives a pod those, on any node.
func (r Report) newClaims(p Pod) string {
	return "kubectl delete -n " + r.Namespace + " pvc/" + strings.Join(p.Claims, " pvc/") + " pod/" + p.Name
}

// hasTakenNodeOf reports whether a pod with new, empty claims runs on the one node that another's claims allow.
func (p Pod) hasTakenNodeOf(other Pod) bool {
	isEmpty := p.answers() && p.Hold.Reason == "MemberMissing" && len(p.Status.Backups) == 0
	return other.isUnscheduled && p.Node == other.Node && isEmpty
}

// cureOf is for a pod whose member does not vote.
func (r Report) cureOf(p Pod) string {
	afresh, inTheWay := r.newClaims(p), r.wanted(func(other Pod) bool { return other.hasTakenNodeOf(p) })
	switch {
	case isSilent(p) && p.NodeTrouble == "" && p.Hold.Reason == "MemberMissing" && r.Cluster.HasQuorum(): // that is the driver's word, which knows no peer
		return fmt.Sprintf("%s has no data, and can take it from the others once it runs. If that lasts, run: kubectl describe -n %s pod %[1]s", p.Name, r.Namespace)
	case isHeld(p):
		return p.Name + " is held. " + p.Hold.Next
	case p.NodeTrouble == nodeGone:
		return fmt.Sprintf("The node of %s is gone. To give it new claims on another, run: %s", p.Name, afresh)
	case p.NodeTrouble == nodeCordoned:
		cure := fmt.Sprintf("%s waits for its node. When that is done, run: kubectl uncordon %s", p.Name, p.Node)
		if r.Cluster.HasQuorum() && !r.Restore.Pending() { // otherwise its claims are needed
			cure += "\nOnly if the node is being retired, and another can take the pod, run: " + afresh
		}
		return cure
	case p.NodeTrouble != "":
		return fmt.Sprintf("Start node %s. Only if it is gone for good, run: kubectl delete node %[1]s && %s", p.Node, afresh)
	case len(inTheWay) > 0:
		return fmt.Sprintf("%s cannot start, because %s has taken its node. That pod has no data. To move it, run: %s", p.Name, inTheWay[0].Name, r.newClaims(inTheWay[0]))
	case !p.answers():
		return fmt.Sprintf("%s does not answer. If that lasts, run: kubectl describe -n %s pod %[1]s", p.Name, r.Namespace)
	case isVoter(r.memberOf(p)):
		return fmt.Sprintf("%s does not serve. If that lasts, run: kubectl logs -n %s %[1]s", p.Name, r.Namespace)
	}
	return fmt.Sprintf("%s does not vote yet. If that lasts, run: kubectl logs -n %s %[1]s", p.Name, r.Namespace)
}

func (r Report) adviseWithoutQuorum() string {
	survivors, silent, held := r.wanted(hasData), r.wanted(isSilent), r.wanted(isHeld)
	unknown := r.wanted(func(p Pod) bool { return isSilent(p) && !isHeld(p) })
	kept, what := r.newestKept()
	quorum := max(r.Cluster.Voters, 1)/2 + 1
	if r.Cluster.ID == "" {
		quorum = r.Replicas/2 + 1
	}
	switch {
	case r.Replicas < quorum:
		return fmt.Sprintf("NO QUORUM: the cluster has %d voters. Run: %s", r.Cluster.Voters, r.scaleTo(r.Cluster.Voters))
	case len(held) == 0 && len(survivors) == 0 && len(silent) == 0:
		return "The cluster is starting."
	case len(r.wanted(canVote)) >= quorum:
		return fmt.Sprintf("NO QUORUM, although %s have their data. If that lasts, run: kubectl logs -n %s %s", namesOf(survivors), r.Namespace, survivors[0].Name)
	case len(unknown) == r.Replicas:
		return "No pod answers. " + strings.TrimPrefix(r.cureOf(unknown[0]), unknown[0].Name+" does not answer. ")
	case len(unknown) > 0:
		return "NO QUORUM. " + r.cureOf(unknown[0]) + "\nOnly if the data of " + namesOf(unknown) + " is lost, run: " + r.command("restore", "--peers-lost")
	case r.aboutUnused() != "":
		return "NO QUORUM. " + r.aboutUnused()
	case len(survivors) > 0 && newestMember(survivors).Status.Revision >= kept:
		return fmt.Sprintf("NO QUORUM. To restore the cluster from %s, which has its data, run: %s", newestMember(survivors).Name, r.command("restore"))
	case len(survivors) > 0:
		return fmt.Sprintf("NO QUORUM. To restore the %s, or %s's own data if its WAL has more, run: %s", what, newestMember(survivors).Name, r.command("restore"))
	case what != "":
		return fmt.Sprintf("EVERY MEMBER IS LOST. To restore the %s, run: %s", what, r.command("restore"))
	}
	return "EVERY MEMBER IS LOST, and no pod has a good backup. The old volumes may be retained: see kubectl get pv.\n" +
		"To restore a snapshot of your own, run: " + r.command("restore", "--file", "FILE") + "\nTo start afresh with no data, run: " + r.command("accept")
}
