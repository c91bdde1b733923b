package upkeep

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/host/retire"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var retiring = []string{"retire", "etcd-main"}

// isRetired: nothing of the gate is left, and an etcd that is started all the same does not come up empty.
func isRetired(m *Member) {
	m.T.Helper()
	Equal(m.T, "the manifest", m.Entry(), "absent")
	Equal(m.T, "the mounts", fmt.Sprint(MountsUnder(m.Dir), SealedUnder(m.Dir)), "[] []")
	Equal(m.T, "the state", m.Status().State, status.StateReleased)
	Equal(m.T, "the config is there", paths.IsThere(m.Config), false)
	m.Do("host", "--check-removal")
}

func TestALeaderIsRetiredAndThenAllButOne(t *testing.T) {
	q := quorum(t, QuorumOptions{PKI: NewPKI(t)})
	leader, second, _ := byRole(q)
	writer := q.StartWriter()
	second.Kubelet.Off()
	refuses(leader, "no quorum", retiring...)
	second.Kubelet.On()
	q.IsWhole(writer)

	leader, second, last := byRole(q)
	leader.Start()
	Equal(t, "who is removed", ends[retire.Result](leader, outcome.Done, retiring...).Result.Name, leader.Name)
	isRetired(leader)
	Equal(t, "its disk is named", Warns(leader.Status(), volume.OldDiskKept), true)
	stray, _ := EtcdCommand(leader.DataDir)
	Equal(t, "an etcd that is started there has failed", Start(t, stray).Wait() != 0, true)
	ends[retire.Result](leader, outcome.Done, retiring...)

	ends[retire.Result](second, outcome.Done, retiring...)
	q.Members = []*Member{last}
	writer.Stop()
	q.IsWhole(writer)
	refuses(last, "only member", retiring...)
	refuses(last, "etcd runs", append(retiring, "--local")...)
	last.Kubelet.Off()
	ends[retire.Result](last, outcome.Done, append(retiring, "--local")...)
	isRetired(last)
	last.Disk.With(func(root string) { Contains(t, Names(t, root+"/data/member/snap"), "db") })
}

func TestADeadMemberIsRetiredFromAnotherNode(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	refuses(a, "is not dead", append(retiring, "--member", "c")...)
	refuses(a, "own member", append(retiring, "--member", "a")...)
	refuses(a, "has no member", append(retiring, "--member", "nobody")...)
	ends[retire.Result](a, outcome.WrongCall, append(retiring, "--member", "")...)
	id := c.Standing(t).Header.MemberID
	c.PowerOff()
	b.Kubelet.Off()
	refuses(a, "no quorum", append(retiring, "--member", "c")...)
	b.Kubelet.On()
	q.Set("key", "second")
	ends[retire.Result](a, outcome.Done, append(retiring, "--member", fmt.Sprintf("%X", id))...)
	Equal(t, "the members", len(a.List(t).Members), 2)
	Contains(t, a.Says(), "done. Retired: c ")
	c.Boot()
	Contains(t, isHeld(c, verdict.Foreign).Next, "mountgate retire etcd-main", "mountgate rejoin etcd-main")
	unrelated := NewDisk(t).Mkfs("ext4")
	Write(t, c.Config, strings.Replace(Read(t, c.Config), c.Device, unrelated.Path, 1))
	report := ends[retire.Result](c, outcome.Done, retiring...)
	Equal(t, "who is removed", report.Result, retire.Result{})
	Contains(t, fmt.Sprintln(report.Summary), words.Erase(c.Disk.Path))
	Lacks(t, fmt.Sprintln(report.Plan, report.Summary), unrelated.Path+" ")
	isRetired(c)
}

func TestANodeWhoseDiskIsGoneIsRetiredAndSetUpAfresh(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, _, c := q.Three()
	c.PowerOff()
	Must(t, os.Remove(c.Device))
	c.Boot()
	q.Set("key", "second")
	Equal(t, "who is removed", ends[retire.Result](c, outcome.Done, retiring...).Result.Name, "c")
	isRetired(c)
	Equal(t, "the members", len(a.List(t).Members), 2)

	Must(t, os.Remove(c.DataDir+"/member"))
	c.Kubelet.Off()
	c.Declare()
	Link(t, NewDiskOfSize(t, 1<<30).Path, c.Device)
	c.Do(c.Setup("--no-backups")...)
	Equal(t, "the gate", c.Status().State, mounter.StateOpen)
}

func TestAResetNodeGetsNoManifestBack(t *testing.T) {
	pki := NewPKI(t)
	a := quorum(t, QuorumOptions{Size: 1, PKI: pki}).Members[0]
	a.Kubelet.Off()
	Run(t, "rm", "-r", a.Manifest, pki.Dir+"/ca.crt", a.DataDir+"/member")
	a.Boot()
	Contains(t, a.Status().Refusal.Next, "mountgate retire etcd-main")
	ends[retire.Result](a, outcome.Done, retiring...)
	isRetired(a)
	Equal(t, "what the next kubeadm join would find", Names(t, a.DataDir), "")
}
