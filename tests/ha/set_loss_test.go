//go:build ha

package ha

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// The losses of a StatefulSet.

// deleteClaims takes these kinds of claim from the pods, and waits until they are gone.
func deleteClaims(s *lab.StatefulSet, kinds string, pods ...string) {
	objects := "kubectl delete"
	for kind := range strings.FieldsSeq(kinds) {
		objects += " pvc/" + kind + "-" + strings.Join(pods, " pvc/"+kind+"-")
	}
	s.Sh(objects + " pod/" + strings.Join(pods, " pod/"))
}

// untilAllHeld also shows that the pods' events say why.
func untilAllHeld(s *lab.StatefulSet, advice string, pods ...string) {
	s.Helper()
	s.UntilAdvised(advice)
	for _, pod := range pods {
		s.Kube().UntilDescribed("pod/"+pod, "MemberMissing", "etcd is held on /var/lib/etcd")
		s.Kube().UntilIs("pod/"+pod, "{.status.phase}", "Running")
		Lacks(s, s.Sh("kubectl logs "+pod), `"level"`) // etcd has not run
	}
}

// claimDir is where a pod's claim of this kind is on its node.
func claimDir(s *lab.StatefulSet, kind, pod string) string {
	return "/var/lib/kubelet/pods/" + s.Kube().Get("pod/"+pod, "{.metadata.uid}") + "/volumes/kubernetes.io~csi/" + s.Kube().Get("pvc/"+kind+"-"+pod, "{.spec.volumeName}") + "/mount"
}

// wipePod empties a pod's data directory from its node, and kills its etcd.
func wipePod(s *lab.StatefulSet, pod string) {
	dir := claimDir(s, "data", pod)
	// The freeze may be quicker than the last step of rm, and etcd may have ended by itself.
	s.MachineOf(pod).Run("test -d " + dir + "/member; rm -rf " + dir + "/* || true; pkill -KILL -f '^etcd --name=" + pod + " ' || true")
}

func idOf(s *lab.StatefulSet, pod string) uint64 { return s.Client(pod).Standing(s).Header.MemberID }

// untilReplaced waits for a pod to serve as another member than old.
func untilReplaced(s *lab.StatefulSet, pod string, old uint64) {
	s.Helper()
	s.Until(pod+" to vote as a new member", func() error {
		client := s.Client(pod)
		if _, err := client.Get("any"); err != nil { // which a learner refuses
			return err
		}
		return Expect(client.Standing(s).Header.MemberID != old, true)
	})
}

func TestSetLosesEveryClaim(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		first := s.UntilWhole(3).Cluster.ID
		s.Writer.Stop()
		Contains(t, s.Sh(`rm -f "$FILE"; `+s.Manual("Backups")), "Saved and verified", "Copied it to")
		Contains(t, s.Sh(`etcdutl snapshot status "$FILE" && kubectl mountgate backup --list`), "REVISION", ".db")

		deleteClaims(s, "data", pods...)
		untilAllHeld(s, "EVERY MEMBER IS LOST. To restore the", pods...)
		t.Log(s.Sh("kubectl mountgate status"))
		timed(t, "a restore of three members from a backup", func() { t.Log(s.Sh("kubectl mountgate restore --yes")) })
		restored := s.UntilWhole(3).Cluster.ID
		Equal(t, "the restored cluster has a new id", restored != first, true)
		s.Kube().UntilDescribed("pods", "Restored", "Rejoined")

		Must(t, s.Client("etcd-0").Put("key", "a mistake"))
		timed(t, "a restore of three members that serve", func() { s.Sh(`kubectl mountgate restore --file "$FILE" --yes`) })
		s.UntilWhole(3)
		s.Client("etcd-2").Expect(t, "key", "")

		s.DeleteOldVolumes()
		deleteClaims(s, "data backups", pods...)
		untilAllHeld(s, "no pod has a good backup", pods...)
		Contains(t, s.Sh("kubectl mountgate accept etcd --yes"), "EMPTY", "Accepted etcd-0, etcd-1, etcd-2")
		s.StartWriter()
		s.Writer.UntilMore(t)
		Equal(t, "the empty cluster has a new id", strings.Contains(first+restored, s.UntilWhole(3).Cluster.ID), false)
	})
}

func TestSetLosesOneMemberAndThenTwo(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		for _, pod := range pods {
			old := idOf(s, pod)
			timed(t, "a deleted claim, to a voting member", func() {
				s.Sh("POD=" + pod + "; " + s.Manual("A new claim for one member"))
				untilReplaced(s, pod, old)
			})
			s.UntilWhole(3)
		}

		// That was its one automatic rejoin of the hour.
		wipePod(s, "etcd-1")
		s.UntilAdvised("kubectl mountgate rejoin -n store etcd-1")
		s.Kube().UntilDescribed("pod/etcd-1", "less than an hour")
		Contains(t, s.Sh("kubectl mountgate rejoin etcd-1 --yes"), "It votes and serves")
		s.Writer.Stop()
		s.UntilWhole(3)

		s.DeleteOldVolumes()
		deleteClaims(s, "data backups", "etcd-0", "etcd-1")
		untilAllHeld(s, "To restore the cluster from etcd-2", "etcd-0", "etcd-1")
		_, err := s.Try("kubectl mountgate accept etcd --yes")
		Contains(t, fmt.Sprint(err), "there is still data on etcd-2")
		restoresThatEndEarly(s, "etcd-2")
		interrupted, answer := Ask(t, s.Command("exec kubectl mountgate restore"))
		Contains(t, s.Sh("kubectl mountgate restore --dry-run"), "The data of etcd-2, with all of its WAL")
		answer("y")
		s.Until("the request", func() error {
			return Expect(strings.Contains(s.Kube().Get("statefulset/etcd", "{.metadata.annotations}"), "survivor"), true)
		})
		interrupted.Stop()
		s.Sh("kubectl delete pod etcd-2")
		_, err = s.Try("kubectl mountgate restore --yes --backup latest")
		Contains(t, fmt.Sprint(err), "of another snapshot")
		Contains(t, s.Sh("kubectl mountgate restore --yes"), "has been asked for already")
		s.UntilWhole(3)
	})
}

// restoresThatEndEarly must stop no member, and leave no copy of the survivor's data.
func restoresThatEndEarly(s *lab.StatefulSet, survivor string) {
	node, dir := s.MachineOf(survivor), claimDir(s, "backups", survivor)
	node.Run("fallocate -l $(($(df -B1 --output=avail " + dir + " | tail -1) - 8192)) " + dir + "/filler")
	_, err := s.Try("kubectl mountgate restore --yes")
	Contains(s, fmt.Sprint(err), "not enough space for a copy", "to give its data up")
	node.Run("rm " + dir + "/filler")

	overtaken, answer := Ask(s, s.Command("exec kubectl mountgate restore"))
	_, err = s.Try("kubectl mountgate restore </dev/null")
	Contains(s, fmt.Sprint(err), "--yes")
	answer("y")
	overtaken.Wait()
	Contains(s, overtaken.Log(), "replaced or deleted since the plan")

	hungUp, _ := Ask(s, s.Command("exec kubectl mountgate restore"))
	Contains(s, node.Run("ls "+dir), "to-restore")
	Must(s, syscall.Kill(-hungUp.Pid, syscall.SIGHUP))
	hungUp.Wait()
	s.Until("the copy to go", func() error { return Expect(strings.Contains(node.Run("ls "+dir), "to-restore"), false) })
	Lacks(s, s.Kube().Get("statefulset/etcd", "{.metadata.annotations}"), "survivor")
}

func TestSetFoundsNoClusterBesideClaimsThatAreScaledAway(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		node := s.Kube().Get("pod/etcd-0", "{.spec.nodeName}")
		s.Sh("kubectl scale statefulset etcd --replicas=0 && kubectl delete pvc data-etcd-0 backups-etcd-0 && kubectl wait --for=delete pods -l app=etcd --timeout=3m")
		// So it lands on the node of another member's claims, as it may by chance.
		s.Sh("kubectl cordon " + node + " && kubectl scale statefulset etcd --replicas=1")
		s.Until("the pod to be held", func() error {
			_, err := s.Try("kubectl mountgate accept etcd --dry-run")
			return Expect(strings.Contains(fmt.Sprint(err), "first delete those claims"), true)
		})
		_, cure, _ := strings.Cut(s.UntilAdvised("data-etcd-1, data-etcd-2 are scaled away"), "run: ")
		_, err := s.Try("kubectl mountgate accept etcd --yes")
		Contains(t, fmt.Sprint(err), "first delete those claims")
		s.Sh("kubectl uncordon " + node + " && " + cure)
		_, cure, _ = strings.Cut(s.UntilAdvised("etcd-0 has taken its node"), "run: ")
		s.Sh(strings.Split(cure, "\n")[0])
		s.UntilWhole(3)
	})
}

func TestSetLosesANodeForGood(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		lost := s.MachineOf("etcd-2")
		lost.PowerCut()
		s.Writer.UntilMore(t)
		_, cure, _ := strings.Cut(s.UntilAdvised("Only if it is gone for good"), "run: ")
		s.Sh(cure)
		s.UntilWhole(3)
		Equal(t, "the pod is on another node", s.MachineOf("etcd-2") != lost, true)

		// The next scenario needs the machine, and its pool's room.
		lost.Boot()
		s.Until("the node", func() error {
			_, err := s.Try("kubectl label --overwrite node " + lost.Name + " node-role.kubernetes.io/control-plane=")
			return err
		})
		s.UntilWhole(3)
		s.DeleteOldVolumes()
		_, cure, _ = strings.Cut(s.UntilAdvised("CANNOT BE LOST"), "move it with: ")
		s.Sh(cure)
		Lacks(t, s.UntilWhole(3).Next, "CANNOT BE LOST")
	})
}

func TestSetLeavesANodeThatIsRetired(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		retired := s.MachineOf("etcd-1")
		files := func() int { return len(strings.Fields(retired.Run("find /var/lib/mountgate/pool -type f -size +1M"))) }
		Equal(t, "the files in its pool", files(), 2)
		s.Sh("kubectl drain --ignore-daemonsets --delete-emptydir-data " + retired.Name)
		_, cure, _ := strings.Cut(s.UntilAdvised("is being retired"), "can take the pod, run: ")
		s.Sh(cure)
		s.Writer.UntilMore(t)
		s.Sh("kubectl uncordon " + retired.Name) // it stands in for the new node
		s.UntilWhole(3)
		Equal(t, "the files, with those that are retained", files(), 4)

		list, remove, _ := strings.Cut(s.Manual("Delete a node's volumes"), "kubectl patch")
		for line := range strings.Lines(s.Sh(list)) {
			if row := strings.Fields(line); row[1] == "Released" && row[2] == retired.Name {
				s.Sh("PV=" + row[0] + "\nkubectl patch" + remove)
			}
		}
		s.Until("the old files to go", func() error { return Expect(files(), 2) })
	})
}

func TestSetStartsAfreshOnlyInANewNamespace(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		first := s.UntilWhole(3).Cluster.ID
		s.Sh("helm uninstall etcd && kubectl wait --for=delete pods -l app=etcd --timeout=3m")
		Equal(t, "the cluster after a new install", s.Install().UntilWhole(3).Cluster.ID, first)

		s.Writer.Stop()
		s.Kube().Remove("namespace/" + lab.SetNamespace)
		s.DeleteOldVolumes()
		s.MakeNamespace()
		s.Install().StartWriter()
		s.Writer.UntilMore(t)
		Equal(t, "it is a new cluster", s.UntilWhole(3).Cluster.ID != first, true)
		s.Until("the old namespace's records to go", func() error {
			return Expect(strings.Count(s.Sh("kubectl get configmaps -n kube-system"), "mountgate-member-"), 3)
		})
	})
}

// With no mountgate run in the pod, the driver alone holds it.
func TestSetOfPlainEtcdLosesEveryClaim(t *testing.T) {
	withDriver(t, func(s *lab.StatefulSet) {
		s.Kube().Apply(strings.Replace(ReleasedExample(t), "/mountgate/mountgate, run, --on-loss=rejoin, --, ", "", 1))
		s.Kube().Rollout("statefulset/etcd")
		s.Until("a record of each member", func() error {
			return Expect(strings.Count(s.Sh("kubectl get configmaps -n kube-system"), "mountgate-member-"), 3)
		})
		deleteClaims(s, "data", pods...)
		for _, pod := range pods {
			s.Kube().UntilDescribed("pod/"+pod, "MemberMissing", "kubectl mountgate accept -n store data-"+pod)
		}
		s.UntilAdvised("etcd-0 is held")
		Equal(t, "the pods", s.Kube().Get("pods", "{.items[*].status.phase}"), "Pending Pending Pending")
		Contains(t, s.Sh("kubectl mountgate accept etcd --yes"), fmt.Sprint("Accepted ", strings.Join(pods, ", ")))
		s.StartWriter()
		s.Writer.UntilMore(t)
	})
}
