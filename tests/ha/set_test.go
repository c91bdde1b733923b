//go:build ha

package ha

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// The planned work on a StatefulSet. An operator has only kubectl and helm.

// withDriver runs a scenario in an empty namespace, on nodes that have the host gate too.
func withDriver(t *testing.T, scenario func(s *lab.StatefulSet)) {
	onCluster(t, func(c *lab.Cluster, _, _, _ *lab.Machine) {
		s := c.NewSet()
		defer func() {
			if t.Failed() {
				out, _ := s.Try("set +e; kubectl mountgate status; kubectl get pods,pvc -o wide; kubectl events | tail -n 40")
				t.Log(out)
			}
		}()
		scenario(s)
		s.Writer.Stop()
		t.Logf("The set has all %d acknowledged writes", len(s.Writer.Acknowledged()))
		s.Remove()
	})
}

// onSet runs one on the chart's three members, under a writer.
func onSet(t *testing.T, scenario func(s *lab.StatefulSet)) {
	withDriver(t, func(s *lab.StatefulSet) {
		s.Install().StartWriter()
		s.Writer.UntilMore(t)
		scenario(s)
	})
}

// timed is for the figures of proof.md. It asserts nothing.
func timed(t T, what string, do func()) {
	began := time.Now()
	do()
	t.Logf("Time of %s: %.1f s", what, time.Since(began).Seconds())
}

func TestSetScales(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		s.Sh(s.Manual("Scaling"))
		s.UntilWhole(5)
		s.Sh("kubectl scale statefulset etcd --replicas=3")
		s.UntilWhole(3)

		node := s.MachineOf("etcd-1").Name
		s.Sh("kubectl drain --ignore-daemonsets --delete-emptydir-data " + node)
		s.Writer.UntilMore(t)
		s.UntilAdvised("kubectl uncordon " + node)
		_, err := s.Try("kubectl drain --ignore-daemonsets --delete-emptydir-data --timeout=5s " + s.MachineOf("etcd-2").Name)
		Contains(t, fmt.Sprint(err), "disruption budget")
		s.Sh("kubectl uncordon node1 node2 node3")
		s.UntilWhole(3)

		for _, replicas := range []int{1, 7, 3} {
			s.Sh(fmt.Sprint(`helm upgrade etcd deploy/etcd -f "$VALUES" --force-conflicts --set replicas=`, replicas))
			s.UntilWhole(replicas)
			s.Writer.UntilMore(t)
		}
	})
}

func TestSetIsUpgraded(t *testing.T) {
	const older, containers = "localhost/etcd:3.5", "{.items[*].status.containerStatuses[*].containerID}"
	withDriver(t, func(s *lab.StatefulSet) {
		archive := Image(t, older, "etcd-3.5=etcd")
		for _, m := range s.Machines {
			m.Import(archive)
			m.Run("ctr -n k8s.io images tag --force localhost/mountgate:dev localhost/mountgate:next")
		}
		s.Sh(`helm install etcd deploy/etcd -f "$VALUES" --wait --set etcd.image=` + older)
		s.UseTLS()
		s.StartWriter()
		s.Writer.UntilMore(t)
		Contains(t, s.Sh("kubectl exec etcd-0 -- etcd --version"), "Version: 3.5.")
		s.Sh(`kubectl mountgate backup && helm upgrade etcd deploy/etcd -f "$VALUES" --reset-values --wait`)
		s.UntilWhole(3)
		Contains(t, s.Sh("kubectl exec etcd-0 -- etcd --version"), "Version: 3.6.")

		before := s.Kube().Get("pods -l app=etcd", containers)
		s.Sh("helm upgrade mountgate deploy/chart -n kube-system --set image.tag=next")
		s.Kube().Rollout("-n kube-system daemonset/mountgate")
		s.UntilWhole(3)
		Equal(t, "etcd's containers after the driver's upgrade", s.Kube().Get("pods -l app=etcd", containers), before)
		s.Sh(`helm upgrade etcd deploy/etcd -f "$VALUES" --wait --set image.tag=next`)
		s.UntilWhole(3)
		Lacks(t, s.Sh("kubectl events"), "MemberMissing", "MemberStale", "EtcdExited")
	})
}

func TestSetMovesFromTheReleasedExampleToTLS(t *testing.T) {
	withDriver(t, func(s *lab.StatefulSet) {
		s.Kube().Apply(ReleasedExample(t))
		s.Kube().Rollout("statefulset/etcd")
		s.StartWriter()
		s.Writer.UntilMore(t)
		Contains(t, s.Sh("kubectl mountgate status"), "data-etcd-2", "open")
		members := s.Client("etcd-0").List(t).Members

		s.Sh(s.Manual("Moving the first example to TLS"))
		s.UntilWhole(3)
		plain := s.Client("etcd-0")
		Must(t, plain.Put("key", "plain"))
		s.UseTLS()
		s.Sh(s.Manual("Closing the plain port"))
		s.UntilWhole(3)
		s.Writer.UntilMore(t)
		Equal(t, "a client with no TLS is refused", s.Kube().EtcdOf("etcd-0").Put("key", "plain") != nil, true)
		Equal(t, "the members", fmt.Sprint(s.Client("etcd-0").List(t).Members), fmt.Sprint(members))
		Equal(t, "the peer URLs that were changed", strings.Count(s.Sh("kubectl events"), "peer URL is now https://"), 3)
		t.Logf("The longest wait between two acknowledged writes: %.1f s", s.Writer.LongestGap().Seconds())
	})
}

func TestSetRestartsWithTheAPIServerDown(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		clients := []EtcdClient{s.Client("etcd-0"), s.Client("etcd-1"), s.Client("etcd-2")}
		s.Writer.Stop()
		for _, m := range s.Machines {
			m.Run("mv /etc/kubernetes/manifests/kube-apiserver.yaml /root")
		}
		for _, m := range s.Machines {
			s.Until(m.Name+"'s API server to end", func() error { return Expect(m.Run("pgrep -x kube-apiserver || true"), "") })
		}
		for _, m := range s.Machines { // the driver too
			m.Run("pkill -KILL -f '^mountgate csi' && pkill -KILL -f '^/mountgate/mountgate run'")
		}
		for _, client := range clients {
			s.Writer.FindAllIn(t, client.URL, client.Keys)
		}
		for _, m := range s.Machines {
			m.Run("mv /root/kube-apiserver.yaml /etc/kubernetes/manifests")
		}
		s.Serves(s.Machines...)
		s.Kube().UntilIs("pods -l app=etcd", "{.items[*].status.containerStatuses[*].restartCount}", "1 1 1")
		s.UntilWhole(3)
	})
}

func TestSetBesideTheHostGate(t *testing.T) {
	onSet(t, func(s *lab.StatefulSet) {
		status := s.Sh("kubectl exec -n kube-system daemonset/mountgate -- mountgate status")
		Contains(t, status, ": open", lab.SetNamespace+"/data-etcd-")
		Lacks(t, status, "shut", "MountLost", "kubeadm")

		// A member's own account is refused all but its StatefulSet.
		const asPod = "kubectl --as system:serviceaccount:" + lab.SetNamespace + ":etcd "
		s.Sh(asPod + "get statefulset etcd")
		for _, command := range []string{"get configmaps -n kube-system", "get secrets", "get pv", "scale statefulset etcd --replicas=1", "annotate statefulset etcd a=b", "exec etcd-1 -- etcd --version"} {
			_, err := s.Try(asPod + command)
			Contains(t, fmt.Sprint(err), "orbidden")
		}
	})
}

func TestSetIsDefragmentedAndCleaned(t *testing.T) {
	withDriver(t, func(s *lab.StatefulSet) {
		Write(t, s.Share+"/values.yaml", lab.SetWithRoomToClean)
		s.Install().StartWriter()
		s.Writer.UntilMore(t)
		s.Sh("cd " + s.Share + "\n" + s.Manual("4. Try a client"))
		Contains(t, s.Sh("kubectl mountgate defrag --compact --yes -o json"), `"outcome": "done"`, "Defragmented 3 members")
		s.Sh("kubectl mountgate rejoin etcd-1 --yes")
		s.UntilWhole(3)
		Contains(t, s.Sh("kubectl mountgate clean --yes -o json"), `"outcome": "done"`, "etcd-1: Deleted")
		Contains(t, s.Sh("kubectl mountgate clean --yes"), "Nothing is set aside")

		// The claim grows, or on a machine with no CAP_SYS_RESOURCE does not. Its member starts either way.
		s.Sh(`kubectl patch pvc backups-etcd-0 -p '{"spec":{"resources":{"requests":{"storage":"300Mi"}}}}'`)
		s.Sh("kubectl wait pv/$(kubectl get pvc backups-etcd-0 -o jsonpath={.spec.volumeName}) --for=jsonpath={.spec.capacity.storage}=300Mi --timeout=2m")
		s.Sh("kubectl delete pod etcd-0")
		s.UntilWhole(3)

		s.Writer.Stop()
		Contains(t, s.Sh("kubectl mountgate backup --accept-history"), "Saved and verified", "Nothing was accepted")
		s.Sh("kubectl mountgate restore --backup latest --yes")
		s.StartWriter()
		s.UntilWhole(3)
		Contains(t, s.Sh("kubectl mountgate status"), "BackupsKept", "--earlier-backups")
		Contains(t, s.Sh("kubectl mountgate clean --earlier-backups --yes"), "of an earlier history", "etcd-0: Deleted", "etcd-2: Deleted")
		Lacks(t, s.Sh("kubectl mountgate status"), "BackupsKept")
	})
}
