package recovery

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// pod is a member of a StatefulSet, whose container runs as nobody in particular.
type pod struct {
	*Process
	EtcdClient
	t                  *testing.T
	name, dir, peerURL string
	onLoss, program    string
	flags              []string
}

const user = 2379

func newPods(t *testing.T, version, onLoss string, pki *PKI) (a, b, c *pod) {
	t.Parallel()
	var pods []*pod
	var initial []string
	for _, name := range []string{"a", "b", "c"} {
		p, scheme := &pod{t: t, name: name, onLoss: onLoss, program: Programs[version]}, "http"
		if pki != nil {
			scheme, p.Transport, p.flags = "https", pki.Transport(), pki.Flags(name)
		}
		p.URL, p.peerURL = fmt.Sprint(scheme, "://127.0.0.1:", Port()), fmt.Sprint(scheme, "://127.0.0.1:", Port())
		pods, initial = append(pods, p.newClaim()), append(initial, name+"="+p.peerURL)
	}
	for _, p := range pods {
		p.flags = append(p.flags, "--initial-cluster="+strings.Join(initial, ","))
	}
	return pods[0], pods[1], pods[2]
}

func (p *pod) newClaim() *pod {
	if p.Process != nil {
		p.Kill()
	}
	p.dir = Dir(p.t)
	Must(p.t, os.Chown(p.dir, user, user))
	return p
}

func (p *pod) start() *pod {
	argv := slices.Concat([]string{"run", "--on-loss", p.onLoss, "--", p.program}, EtcdArgs(p.name, p.dir, p.URL, p.peerURL), p.flags)
	p.Process = Start(p.t, AsUser(user, exec.Command(Binary(), argv...)))
	return p
}

func (p *pod) untilSays(words string) {
	p.t.Helper()
	Within(p.t, Patience, p.name+" to say "+words, func() error {
		Equal(p.t, p.name+" runs", p.Alive(), true)
		return Expect(strings.Contains(p.Log(), words), true)
	})
}

func (p *pod) isHeld(words string) {
	p.t.Helper()
	p.untilSays(words)
	Equal(p.t, "the program", Run(p.t, "readlink", fmt.Sprint("/proc/", p.Pid, "/exe")), Binary())
}

// share writes through the first pod, and reads through each. The write comes after each pod's start:
// a killed etcd may forget that the last entry of its log was committed, and so that a peer has started.
func share(value string, pods ...*pod) {
	t := pods[0].t
	t.Helper()
	for _, p := range pods {
		p.Standing(t)
	}
	Eventually(t, "a write", func() error { return pods[0].Put(value, value) })
	for _, p := range pods {
		Eventually(t, "a read from "+p.name, func() error {
			got, _ := p.Get(value)
			return Expect(got, value)
		})
	}
}

func TestRunFoundsAndHeals(t *testing.T) {
	t.Parallel()
	for version := range Programs {
		t.Run(version, func(t *testing.T) {
			a, b, c := newPods(t, version, "rejoin", NewPKI(t))
			a.start()
			b.start().isHeld("may hold the cluster's data")
			a.isHeld("no new cluster is bootstrapped")
			Equal(t, "on a waiting member's disk", Names(t, a.dir), "")
			share("founded", a, b, c.start())
			old := a.Standing(t).Header

			a.newClaim().start().untilSays("It votes and serves")
			share("healed", a, b, c)
			a.Expect(t, "founded", "founded")
			now := a.Standing(t).Header
			Equal(t, "a new member of the old cluster", now.MemberID != old.MemberID && now.ClusterID == old.ClusterID, true)
			Equal(t, "the members, and the learners", [2]int{len(b.List(t).Members), b.List(t).Learners()}, [2]int{3, 0})

			a.Kill()
			share("restarted", a.start(), b)
			Lacks(t, a.Log(), "mountgate:")
		})
	}
}

func TestRunBeginsAgainAfterFirstStartsThatWereCutShort(t *testing.T) {
	a, b, c := newPods(t, "3.6", "hold", nil)
	for _, p := range []*pod{a, b} {
		CutFirstStart(t, exec.Command(p.program, append(EtcdArgs(p.name, p.dir, p.URL, p.peerURL), p.flags...)...), p.dir+"/member/wal")
		Run(t, "chown", "-R", fmt.Sprint(user), p.dir)
		p.start().isHeld("may hold the cluster's data")
		Contains(t, p.Log(), "was cut short")
	}
	share("founded", a, b, c.start())
}

func TestRunFoundsNoSecondCluster(t *testing.T) {
	a, b, c := newPods(t, "3.6", "rejoin", nil)
	share("founded", a.start(), b.start(), c.start())
	c.Kill()
	a.newClaim()
	b.newClaim().start()
	a.start().isHeld(c.peerURL + `"] may hold the cluster's data`)
	b.isHeld(c.peerURL + `"] may hold the cluster's data`)

	c.start()
	a.isHeld("It cannot be replaced yet")
	b.isHeld("It cannot be replaced yet")
	Lacks(t, Names(t, a.dir)+Names(t, b.dir), "member")
}

func TestRunHoldsOnEachVerdict(t *testing.T) {
	a, b, c := newPods(t, "3.6", "hold", nil)
	share("founded", b.start(), c.start(), a.start())
	if id := a.Standing(t); id.Leader == id.Header.MemberID { // a new leader would not know what it has acknowledged
		a, b = b, a
	}
	copyOf := func(p *pod) string {
		p.Stop()
		dir := Dir(t)
		Run(t, "cp", "-a", p.dir+"/.", dir)
		return dir
	}
	older := copyOf(a)
	share("acknowledged", a.start(), b, c)
	newest := copyOf(a)

	a.dir = older
	a.start().isHeld("MemberStale")
	a.newClaim().start().isHeld("MemberMissing")
	Equal(t, "the exit code of a run that is stopped", a.Stop(), 1)

	a.dir = newest
	broken := copyOf(a)
	share("back", a.start(), b, c)
	a.Kill()
	a.dir = copyOf(c)
	a.start().isHeld("MemberForeign")
	a.Kill()
	share("c is back", c.start(), b)

	a.dir = broken
	Must(t, os.Remove(a.dir+"/member/snap/db"))
	a.start().isHeld("MemberDamaged")
	a.Kill()
	a.onLoss = "rejoin"
	a.start().untilSays("It votes and serves")
	share("replaced", a, b, c)
	Contains(t, Names(t, a.dir), "member.set-aside-")

	a.Kill()
	Must(t, os.RemoveAll(a.dir+"/member"))
	a.start().isHeld("less than an hour after")
}

func TestRunBecomesEtcd(t *testing.T) {
	t.Parallel()
	tools := Dir(t)
	Run(t, Binary(), "copy-to", tools)
	etcd, url := EtcdCommand(Dir(t))
	running := ServeEtcd(t, exec.Command(tools+"/mountgate", append([]string{"run", "--"}, etcd.Args...)...), url)
	Equal(t, "the program", Run(t, "readlink", fmt.Sprint("/proc/", running.Pid, "/exe")), Run(t, "realpath", etcd.Path))
	Equal(t, "its children", Run(t, "sh", "-c", `cat /proc/$0/task/*/children`, fmt.Sprint(running.Pid)), "")
	Equal(t, "the exit code, as a signal leaves it", running.Stop(), -1)

	script := tools + "/start"
	Must(t, os.WriteFile(script, []byte("#!/bin/sh\nexec etcd \"$@\"\n"), 0o755))
	for args, want := range map[string]string{
		"-- etcd --data-dir=" + Dir(t) + " --no-such-flag": "exit status 2",
		"":                 "give etcd's command",
		"-- sh -ec etcd":   "cannot be seen",
		"-- env " + script: "names no data directory",
		"-- " + script + " --data-dir=" + Dir(t) + " --no-such-flag": "exit status 2",
		"-- no-such-etcd":        "not found",
		"--on-loss=warn -- etcd": "use hold or rejoin",
	} {
		out, err := exec.Command(Binary(), append([]string{"run"}, strings.Fields(args)...)...).CombinedOutput()
		Contains(t, fmt.Sprint(string(out), err), want)
	}
}
