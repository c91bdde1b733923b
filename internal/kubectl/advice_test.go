package kubectl

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/statefulset"
)

func whole() Report {
	r := Report{Namespace: "ns", Name: "etcd", Replicas: 3, Managed: true, Cluster: statefulset.Cluster{ID: "c", Voters: 3, Spare: 1}}
	for i := range 3 {
		name := fmt.Sprint("etcd-", i)
		r.Pods = append(r.Pods, Pod{Name: name, Wanted: true, Node: fmt.Sprint("node", i), Claims: []string{"data-" + name, "backups-" + name}, Gate: "open", Status: statefulset.PodStatus{HasData: true, MemberID: name}})
		r.Cluster.Members = append(r.Cluster.Members, statefulset.Member{Pod: name, ID: name, Role: "follower"})
	}
	return r
}

func (r *Report) lose(pods ...int) {
	for _, i := range pods {
		r.Pods[i].Status.HasData, r.Cluster.Members[i].Trouble = false, "it is down"
		r.Pods[i].setHold(statefulset.Problem{Reason: "MemberMissing", Next: "Its own cure"})
		r.Cluster.Spare--
	}
}

func (r *Report) silence(pod int, nodeTrouble string) {
	r.lose(pod)
	p := &r.Pods[pod]
	p.Gate, p.Hold, p.Silence, p.NodeTrouble = "", statefulset.Problem{}, "no answer in time", nodeTrouble
}

func TestTheNextStep(t *testing.T) {
	backups := []statefulset.Backup{{Name: "good", Revision: 5, Time: time.Unix(0, 0).UTC()}, {Name: "doubtful", Revision: 9, Doubt: "no quorum"}}
	for want, change := range map[string]func(*Report){
		"1 more member can be lost.":                                                 func(*Report) {},
		"No more members can be lost. etcd-1 is held. Its own cure":                  func(r *Report) { r.lose(1) },
		"kubectl uncordon node1":                                                     func(r *Report) { r.silence(1, nodeCordoned) },
		"kubectl delete -n ns pvc/data-etcd-1 pvc/backups-etcd-1 pod/etcd-1":         func(r *Report) { r.silence(1, nodeGone) },
		"Start node node1. Only if it is gone for good":                              func(r *Report) { r.silence(1, "not ready") },
		"from etcd-2, which has its data, run: kubectl mountgate restore -n ns etcd": func(r *Report) { r.lose(0, 1) },
		"Only if the data of etcd-1 is lost":                                         func(r *Report) { r.lose(0); r.silence(1, "") },
		"To restore the backup of 1970-01-01T00:00:00Z":                              func(r *Report) { r.lose(0, 1, 2); r.Pods[2].Status.Backups = backups },
		"To start afresh with no data, run: kubectl mountgate accept":                func(r *Report) { r.lose(0, 1, 2); r.Pods[2].Status.Backups = backups[1:] },
		"although etcd-0, etcd-1, etcd-2 have their data":                            func(r *Report) { r.Cluster.Spare = -1 },
		"kubectl scale -n ns statefulset etcd --replicas=7":                          func(r *Report) { r.Cluster.Voters, r.Cluster.Spare = 7, -1 },
		"the alarm NOSPACE":                                                          func(r *Report) { r.Cluster.Alarms = []string{"NOSPACE"} },
		"Restore r1 has not finished. To finish it":                                  func(r *Report) { r.Restore = statefulset.Restore{ID: "r1", Pod: "etcd-0"} },
		"It needs etcd-4, which is scaled away":                                      func(r *Report) { r.Restore = statefulset.Restore{ID: "r1", Pod: "etcd-4"} },
		"give it up: kubectl mountgate restore -n ns etcd --cancel --peers-lost": func(r *Report) {
			r.silence(0, "not ready")
			r.Restore = statefulset.Restore{ID: "r1", Pod: "etcd-0", ClusterID: "new"}
		},
		"may have the data. To see, run: kubectl scale -n ns statefulset etcd --replicas=5": func(r *Report) { r.lose(0, 1, 2); r.Unused, r.FullReplicas = []string{"data-etcd-4"}, 5 },
		"own data if its WAL has more": func(r *Report) {
			r.lose(0)
			r.Cluster, r.Pods[0].Status.Backups = statefulset.Cluster{}, backups
			r.Pods[1].Status.Warnings = []statefulset.Problem{{Reason: statefulset.EtcdExited}}
		},
		"etcd-0 has taken its node. That pod has no data. To move it, run: kubectl delete -n ns pvc/data-etcd-0": func(r *Report) {
			r.lose(0)
			r.silence(2, "")
			r.Pods[2].isUnscheduled, r.Pods[0].Node = true, r.Pods[2].Node
		},
		"TWO CLUSTERS take writes: c, with 3 voters, and empty, on etcd-0": func(r *Report) {
			r.Cluster.Spare = 0
			r.Pods[0].Status.Cluster, r.Pods[1].Status.Cluster = statefulset.Cluster{ID: "empty", Voters: 1}, r.Cluster
			r.Cluster = bestView(r.Pods)
		},
		"etcd-1 has no data, and can take it from the others once it runs": func(r *Report) {
			r.lose(1)
			r.Pods[1].Silence = "the pod is Pending"
		},
		"Restore r1 has been carried out, but its request is still open": func(r *Report) {
			r.Restore = statefulset.Restore{ID: "r1", Pod: "etcd-0", ClusterID: r.Cluster.ID}
		},
		"Only if the node is being retired, and another can take the pod, run: kubectl delete -n ns pvc/data-etcd-1": func(r *Report) {
			r.silence(1, nodeCordoned)
		},
		"those beyond 1 are being removed": func(r *Report) { r.Replicas, r.Pods = 1, r.Pods[:1] },
		"scaled to zero":                   func(r *Report) { r.Replicas = 0 },
	} {
		r := whole()
		if change(&r); !strings.Contains(r.advise(), want) {
			t.Errorf("want %q in %q", want, r.advise())
		}
	}
}

func TestTheClaimsOfADrainedPodAreKeptWhileTheyAreNeeded(t *testing.T) {
	for name, change := range map[string]func(*Report){
		"no quorum":         func(r *Report) { r.lose(2) },
		"one replica":       func(r *Report) { r.Replicas, r.Pods, r.Cluster = 1, r.Pods[:1], statefulset.Cluster{} },
		"a restore from it": func(r *Report) { r.Restore = statefulset.Restore{ID: "r1", Pod: "etcd-0", ClusterID: "new"} },
	} {
		r := whole()
		r.silence(0, nodeCordoned)
		if change(&r); strings.Contains(r.advise(), "kubectl delete") || !strings.Contains(r.advise(), "kubectl uncordon node0") {
			t.Errorf("with %s: %q", name, r.advise())
		}
	}
}

func TestANodeThatHasTheQuorumIsNamed(t *testing.T) {
	r := whole()
	if got := r.advise(); got != "1 more member can be lost." {
		t.Errorf("with a node for each: %q", got)
	}
	r.Pods[2].Node = r.Pods[0].Node
	if got := r.advise(); !strings.Contains(got, "NODE node0 CANNOT BE LOST: it has etcd-0, etcd-2") || !strings.HasSuffix(got, "pvc/backups-etcd-2 pod/etcd-2") {
		t.Errorf("with two on a node: %q", got)
	}
	if r.Cluster.Spare = 2; r.advise() != "2 more members can be lost." {
		t.Errorf("with two to spare: %q", r.advise())
	}
}

func TestWhatAPodSaysCannotSteerTheTerminal(t *testing.T) {
	const hostile = "\x1b[2J\r"
	r := whole()
	r.lose(1)
	r.Pods[1].Hold = statefulset.Problem{Reason: hostile, Found: hostile, Next: hostile}
	r.Pods[0].Status.Backups = []statefulset.Backup{{Name: hostile, Doubt: hostile}}
	r.Cluster.ID, r.Cluster.Members[0].Role, r.Next = hostile, hostile, r.advise()
	if text := r.String() + r.backups(); strings.ContainsAny(text, "\x1b\r") {
		t.Errorf("%q", text)
	}
}

func TestSilenceIsNoProof(t *testing.T) {
	r := whole()
	if err := r.checkAllAnswer(); err != nil {
		t.Errorf("clean refuses although every pod answers: %v", err)
	}
	for pod := range 2 {
		r.silence(pod, "")
		r.Pods[pod].isReady = true
	}
	if err := r.checkAllAnswer(); !strings.Contains(fmt.Sprint(err), "not known what is set aside on etcd-0, etcd-1") {
		t.Errorf("clean passes over silent pods: %v", err)
	}
	if r.Next = r.advise(); strings.Contains(r.String(), "NO:") || strings.Contains(r.Next, "mountgate restore") {
		t.Errorf("pods that are ready are called down:\n%s", r)
	}
}
