package set

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/statefulset"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMembersFollowReplicas(t *testing.T) {
	s := withKey(newSet(t), 3)
	w, first := writeTo(s), idOf(s.Pods[2], t)
	s.Pods[0].Etcdctl(t, "--endpoints", s.Pods[1].URL+","+s.Pods[2].URL, "move-leader", fmt.Sprintf("%x", first))

	// Both pods are ended at once, the leader's too, and the one that stays is no quorum of three.
	s.Scale(1).UntilWhole(w)
	w.UntilMore(t)
	s.API.UntilHas(events, "MemberRemoved", "of pod etcd-1", "of pod etcd-2")

	s.Scale(3).UntilWhole(w)
	Equal(t, "a claim that has returned has a new member", idOf(s.Pods[2], t) != first, true)
	Equal(t, "its old data is set aside", hasSetAside(s.Pods[2]), true)

	// A return is no loss, so it does not count against the one automatic rejoin of an hour.
	wipe(t, s.Pods[2])
	s.Scale(3).UntilWhole(w)
}

func TestAPodThatIsOnlyGoneKeepsItsMember(t *testing.T) {
	s := withKey(newSet(t), 3)
	before := idOf(s.Pods[2], t)
	Equal(t, "the exit code of a pod that is deleted", s.Pods[2].Stop(), 0)
	s.Scale(0)
	s.Scale(3).UntilWhole(nil)
	Equal(t, "its member", idOf(s.Pods[2], t), before)
	Lacks(t, s.API.Text(events), "MemberRemoved")
}

func TestAMemberThatIsDownIsScaledAway(t *testing.T) {
	s := withKey(newSet(t), 3)
	w := writeTo(s)
	s.Pods[1].Kill()
	s.Scale(1).UntilWhole(w)
	w.UntilMore(t)
}

func TestNoMemberIsRemovedWhileThoseThatStayAreDown(t *testing.T) {
	s := withKey(newSet(t), 3)
	s.Pods[0].Kill()
	s.Replicas = 1
	s.Ask(statefulset.Restore{}) // which stores that, and ends no pod
	Eventually(t, "the leader to refuse", func() error {
		return Expect(strings.Contains(s.Pods[1].Log()+s.Pods[2].Log(), "none of the members that are to stay serves"), true)
	})
	Equal(t, "the members", len(s.Pods[1].List(t).Members), 3)
	s.Scale(1).UntilWhole(nil)
	s.Pods[0].Expect(t, "key", "first")
}

func TestMembersRestartWithTheAPIServerDown(t *testing.T) {
	s := withKey(newSet(t), 3)
	s.API.Down.Store(true)
	for _, p := range s.Pods {
		p.Kill()
		p.Claim.Down()
	}
	s.Pods[0].Claim.Node.Restart()
	for _, p := range s.Pods {
		p.Claim.Up()
		p.Start()
	}
	s.UntilWhole(nil).Pods[1].Expect(t, "key", "first")
}

func TestAnEtcdThatExitsIsStartedAgain(t *testing.T) {
	s := withKey(newSet(t), 1)
	p := s.Pods[0]
	Run(t, "pkill", "--signal", "KILL", "--parent", fmt.Sprint(p.Pid))
	s.API.UntilHas(events, "EtcdExited", "killed")
	s.UntilWhole(nil)
	p.Expect(t, "key", "first")
	Equal(t, "run has stayed", p.Alive(), true)
}

func TestBadFlagsOfASet(t *testing.T) {
	t.Parallel()
	const set = "--statefulset=default/etcd --backup-dir=/b "
	for flags, want := range map[string]string{
		"--backup-dir=/b -- etcd":            "--backup-dir needs --statefulset",
		"--statefulset=etcd -- etcd":         "give NAMESPACE/NAME",
		"--statefulset=default/etcd -- etcd": "needs a --backup-dir",
		set + "--backup-keep=0 -- etcd":      "give 1 to",
		set + "--backup-every=1ms -- etcd":   "a second or more",
		set + "-- etcd --name=a":             "give it the pod's name",
		set + "-- etcd --name=etcd-0 --initial-advertise-peer-urls=http://10.0.0.1:2380": "whose host begins with etcd-0.",
		set + "-- etcd --name=etcd-0 --initial-advertise-peer-urls=http://etcd-0.a:2380": "needs a service account",
	} {
		out, err := exec.Command(Binary(), strings.Fields("run "+flags)...).CombinedOutput()
		Contains(t, fmt.Sprint(err, string(out)), "exit status", want)
	}
}
