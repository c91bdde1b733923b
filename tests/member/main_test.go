// Package member runs the member gate against real etcds, alone and three together.
package member

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // these tests mostly wait for etcd
	Main(m.Run)
}

// peer is one member of a cluster.
type peer struct {
	name, dir, peerURL string
	flags              []string
	*Process
	EtcdClient
}

// rig is a cluster whose first member is a static pod behind a gate with the default settings. The test plays kubelet.
type rig struct {
	*Host
	t       *testing.T
	disk    *Disk
	program string
	us      *peer
	others  []*peer
	writes  int
}

func newPeer(name, dir string, flags []string) *peer {
	return &peer{name: name, dir: dir, flags: flags, peerURL: fmt.Sprint("http://127.0.0.1:", Port()), EtcdClient: EtcdClient{URL: fmt.Sprint("http://127.0.0.1:", Port())}}
}

// newRig starts every member. Like kubeadm's first, ours is afterwards set to found a cluster alone.
func newRig(t *testing.T, members int, program string, flags ...string) *rig {
	t.Helper()
	r := &rig{t: t, disk: NewDiskOfSize(t, 1<<30), program: program}
	r.Host = NewHost(t, r.disk)
	r.Args = []string{"--check-interval", "1h"} // only an event can make these tests pass
	r.us = newPeer("a", r.DataDir, flags)
	for _, name := range []string{"b", "c"}[:members-1] {
		r.others = append(r.others, newPeer(name, Dir(t), flags))
	}
	for _, p := range r.all() {
		p.flags = append(slices.Clone(p.flags), "--initial-cluster="+r.initialCluster())
	}
	r.declare()
	r.Do("host", "--once")
	r.start(r.all()...)
	r.write(5)
	r.us.flags = append(slices.Clone(flags), "--initial-cluster=a="+r.us.peerURL)
	r.declare()
	r.opens()
	return r
}

// each runs a test on one member and on three.
func each(t *testing.T, test func(*rig), flags ...string) {
	t.Helper()
	t.Parallel()
	for _, members := range []int{1, 3} {
		t.Run(fmt.Sprint(members), func(t *testing.T) { test(newRig(t, members, "etcd", flags...)) })
	}
}

func three(t *testing.T, flags ...string) *rig {
	t.Helper()
	t.Parallel()
	return newRig(t, 3, "etcd", flags...)
}

func (r *rig) all() []*peer { return append([]*peer{r.us}, r.others...) }

func (r *rig) initialCluster() string {
	var members []string
	for _, p := range r.all() {
		members = append(members, p.name+"="+p.peerURL)
	}
	return strings.Join(members, ",")
}

func (p *peer) args(dataDir string) []string {
	return append(EtcdArgs(p.name, dataDir, p.URL, p.peerURL), p.flags...)
}

// declare writes our member's manifest, in which this machine's paths are the container's too.
func (r *rig) declare() {
	command, _ := json.Marshal(append([]string{"etcd"}, r.us.args(r.us.dir)...))
	r.Put(fmt.Sprintf(`# etcd
{apiVersion: v1, kind: Pod, metadata: {name: etcd}, spec: {
  containers: [{name: etcd, command: %s, volumeMounts: [{name: all, mountPath: %s}]}], volumes: [{name: all, hostPath: {path: %[2]s}}]}}`, command, r.Dir))
}

func (r *rig) launch(p *peer) { p.Process = Start(r.t, exec.Command(r.program, p.args(p.dir)...)) }

// start waits until each serves.
func (r *rig) start(peers ...*peer) {
	r.t.Helper()
	for _, p := range peers {
		r.launch(p)
	}
	for _, p := range peers {
		Eventually(r.t, "etcd "+p.name, func() error {
			Equal(r.t, "etcd "+p.name+" runs", p.Alive(), true)
			_, err := p.Get("key")
			return err
		})
	}
}

// write puts keys through the first member that runs, and waits until every one that runs has them.
func (r *rig) write(count int) {
	r.t.Helper()
	alive := slices.DeleteFunc(r.all(), func(p *peer) bool { return p.Process == nil || !p.Alive() })
	for range count {
		r.writes++
		Eventually(r.t, "a write", func() error { return alive[0].Put("key", fmt.Sprintf("%0600d", r.writes)) })
	}
	r.haveAll(alive...)
}

func (r *rig) haveAll(peers ...*peer) {
	r.t.Helper()
	for _, p := range peers {
		Eventually(r.t, "the last write on "+p.name, func() error {
			value, _ := p.Get("key")
			return Expect(strings.TrimLeft(value, "0"), fmt.Sprint(r.writes))
		})
	}
}

// copyOf returns a copy of a stopped member's directory.
func (r *rig) copyOf(p *peer) string {
	dir := Dir(r.t)
	Run(r.t, "cp", "-a", "--sparse=always", p.dir+"/member", dir) // a WAL segment is 64 MB, mostly of zeros
	return dir + "/member"
}

func (r *rig) killOthers() {
	for _, p := range r.others {
		p.Kill()
	}
}

func (r *rig) wipe() { Must(r.t, os.RemoveAll(r.us.dir+"/member")) }

// putBack replaces our member, as an operator would while the gate is paused.
func (r *rig) putBack(copied string) {
	r.Do("pause", "etcd-main")
	r.wipe()
	Run(r.t, "cp", "-a", "--sparse=always", copied, r.us.dir)
	r.Do("resume", "etcd-main")
}

// opens makes a pass, which must find nothing against the member.
func (r *rig) opens() {
	r.t.Helper()
	r.Do("host", "--once")
	Equal(r.t, "kubelet can start etcd", r.CanStart(), true)
	Lacks(r.t, r.Says(), "Member")
}

// comesBack is a reboot after which our member serves all that was written.
func (r *rig) comesBack() {
	r.t.Helper()
	r.us.Kill()
	r.Reboot()
	r.opens()
	r.start(r.us)
	r.haveAll(r.us)
	r.opens()
}

// cannotStart plays a kubelet that ignores the withdrawn manifest.
func (r *rig) cannotStart() {
	r.t.Helper()
	files := func() string { return Run(r.t, "find", r.DataDir, "-printf", "%p %s %T@\n") }
	before := files()
	etcd := Start(r.t, exec.Command(r.program, r.us.args(r.us.dir)...))
	Eventually(r.t, "etcd to give up", func() error { return Expect(etcd.Alive(), false) })
	Contains(r.t, etcd.Log(), "operation not permitted")
	Equal(r.t, "the files", files(), before)
}

// refuses makes a pass, after which status must give the reason.
func (r *rig) refuses(reason mounter.Reason) {
	r.t.Helper()
	r.Fails("host --once")
	Equal(r.t, "the refusal", cmp.Or(r.Status().Refusal, &mounter.Refusal{}).Reason, reason)
}

// holds is a verdict that stands before and after a reboot, in the pass, in status and in the kernel.
func (r *rig) holds(reason mounter.Reason, parts ...string) {
	r.t.Helper()
	Equal(r.t, "it is a reason", slices.Contains(verdict.Losses, reason) || reason == verdict.Unknown, true)
	for range 2 {
		r.Fails("host --once", append(parts, "("+string(reason)+")")...)
		Equal(r.t, "the manifest", r.Entry(), "absent")
		r.cannotStart()
		status := r.Status()
		Equal(r.t, "status", fmt.Sprint(status.State, " ", status.Refusal.Reason), fmt.Sprint(mounter.StateShut, " ", reason))
		r.Reboot()
	}
	r.Fails("host --once")
}
