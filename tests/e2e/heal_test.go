//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"syscall"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// The example heals under the chart's defaults.

func (c cluster) gateOf(pod string) mounter.Report {
	return Status(c, stateDir, c.volumeOf("data-"+pod))
}

// untilReplaced waits for the pod to serve as a new member, of which the driver has nothing to say.
func (c cluster) untilReplaced(pod, old, key, value string) {
	c.Helper()
	c.untilServes(pod, key, value)
	c.until("the driver to know the new member of "+pod, func() error {
		r := c.gateOf(pod)
		warns := slices.ContainsFunc(verdict.Losses, func(reason mounter.Reason) bool { return Warns(r, reason) })
		if warns || r.State != mounter.StateOpen || r.Member == nil || r.Member.MemberID == old {
			return fmt.Errorf("%+v", r)
		}
		return nil
	})
	c.kube.Rollout("statefulset/etcd")
	list := c.kube.EtcdOf(pod).List(c)
	Equal(c, "the members, and the learners", [2]int{len(list.Members), list.Learners()}, [2]int{3, 0})
}

func (c cluster) leader() string {
	for _, pod := range []string{"etcd-0", "etcd-1", "etcd-2"} {
		if st := c.kube.EtcdOf(pod).Standing(c); st.Leader == st.Header.MemberID {
			return pod
		}
	}
	c.Fatalf("no member leads")
	return ""
}

func otherThan(pod string) string {
	if pod == "etcd-0" {
		return "etcd-1"
	}
	return "etcd-0"
}

func wipedMember(c cluster) {
	pod := otherThan(c.leader())
	before := c.gateOf(pod)
	Run(c, "sh", "-c", `rm -rf "$0"/* || true`, before.Targets[0]) // the freeze may be quicker than its last step
	signal("etcd --name="+pod, syscall.SIGKILL)
	c.untilReplaced(pod, before.Member.MemberID, "first", "kept")
}

// The next leader does not know what the last one had, so only the node's mark shows this.
func rolledBackLeader(c cluster) {
	pod, older := c.leader(), Dir(c)
	before := c.gateOf(pod)
	Run(c, "cp", "-a", before.Targets[0]+"/member", older)
	for _, value := range []string{"1", "2", "3"} {
		Must(c, c.kube.EtcdOf(pod).Put("last", value))
	}
	// No container starts while kubelet is stopped.
	c.stop("kubelet")
	signal("etcd --name="+pod, syscall.SIGKILL)
	c.until("another to lead", func() error { return c.kube.EtcdOf(otherThan(pod)).Put("after", "x") })
	Run(c, "cp", "-a", older+"/member", before.Targets[0])
	c.start("kubelet")
	c.untilLogged("default_"+pod+"_*/etcd", "Old data, with every Secret")
	c.untilReplaced(pod, before.Member.MemberID, "last", "3")
}
