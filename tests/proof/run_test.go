package proof

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// pod is a member whose container is mountgate run, with no daemon beside it.
type pod struct {
	*Process
	EtcdClient
	name, dir, peerURL, initialCluster string
	// starts are its containers since the last loss.
	starts []*Process
}

func (p *pod) command() *exec.Cmd {
	// Only the leader knows that a member is stale, so a busy machine must bring on no election.
	flags := []string{"--initial-cluster=" + p.initialCluster, "--election-timeout=3000"}
	cmd := exec.Command(Binary(), slices.Concat([]string{"run", "--on-loss", "rejoin", "--", "etcd"}, EtcdArgs(p.name, p.dir, p.URL, p.peerURL), flags)...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	return cmd
}

func (p *pod) start(t T, start func(T, *exec.Cmd) *Process) {
	p.Process = start(t, p.command())
	p.starts = append(p.starts, p.Process)
}

// kill ends the whole container: a helper that outlived it could finish what the next start must.
func (p *pod) kill() {
	_ = syscall.Kill(-p.Pid, syscall.SIGKILL)
	p.Kill()
}

// isAlone reports whether etcd is all that runs in the container.
func (p *pod) isAlone(t T) bool {
	states := Run(t, "sh", "-c", `for child in $(cat /proc/$0/task/*/children 2>/dev/null); do cut -d' ' -f3 /proc/$child/stat 2>/dev/null; done; true`, fmt.Sprint(p.Pid))
	return strings.Trim(states, "Z\n") == ""
}

// podCluster is three pods. The victim does not lead.
type podCluster struct {
	victim, leader *pod
	all            []*pod
	keys           []string
}

func newPodCluster(t T) *podCluster {
	c := &podCluster{}
	var initial []string
	for _, name := range []string{"a", "b", "c"} {
		p := &pod{name: name, dir: Dir(t), peerURL: fmt.Sprint("http://127.0.0.1:", Port())}
		p.URL = fmt.Sprint("http://127.0.0.1:", Port())
		c.all, initial = append(c.all, p), append(initial, name+"="+p.peerURL)
	}
	for _, p := range c.all {
		p.initialCluster = strings.Join(initial, ",")
		p.start(t, Start)
	}
	c.leader = c.all[0]
	c.write(t)
	for _, p := range c.all {
		if st := p.Standing(t); st.Leader == st.Header.MemberID {
			c.leader = p
		} else {
			c.victim = p
		}
	}
	return c
}

// write adds a key, and waits until every member has all of them.
func (c *podCluster) write(t T) {
	t.Helper()
	key := fmt.Sprint("key-", len(c.keys))
	Eventually(t, "a write", func() error { return c.leader.Put(key, "x") })
	c.keys = append(c.keys, key)
	for _, p := range c.all {
		var has map[string]bool
		Eventually(t, "the keys of "+p.name, func() (err error) {
			has, err = p.Keys()
			return err
		})
		for _, key := range c.keys {
			Equal(t, p.name+" has "+key, has[key], true)
		}
	}
}

// healed returns nil once the victim is a new voter that serves, and run has nothing left to do.
func (c *podCluster) healed(t T, old uint64) error {
	list := c.leader.List(t)
	for _, m := range list.Members {
		if m.ID == old {
			return errors.New("the old member is still listed")
		}
	}
	if len(list.Members) != len(c.all) || list.Learners() > 0 {
		return fmt.Errorf("the members are %+v", list.Members)
	} else if !c.victim.isAlone(t) {
		return errors.New("a process of mountgate still runs")
	}
	_, err := c.victim.Get("key-0")
	return err
}

// neverStartedOnTheLoss goes by etcd's own log: it has not run as the old member, nor begun a cluster.
func (p *pod) neverStartedOnTheLoss(t T, old, now uint64) {
	t.Helper()
	var log string
	for _, start := range p.starts {
		log += start.Log()
	}
	const empty, member = `"member-initialized":false`, `"local-member-id":"%x"`
	Contains(t, log, empty, fmt.Sprintf(member, now)) // or etcd has other words, and the rest proves nothing
	for line := range strings.Lines(log) {
		if Lacks(t, line, fmt.Sprintf(member, old)); strings.Contains(line, empty) {
			Contains(t, line, `"initial-cluster-state":"existing"`)
		}
	}
}

// etcd's steps vary in number, so they are counted apart: run's last ones, which follow them, would be hit only by chance.
func TestRunDiesAtEveryStep(t *testing.T) {
	t.Parallel()
	etcd, err := exec.LookPath("etcd")
	Must(t, err)
	for name, scene := range map[string]struct {
		stale   bool
		program string
		stride  int
	}{
		"wiped":         {false, Binary(), *stride},
		"stale":         {true, Binary(), *stride},
		"as-etcd-joins": {false, etcd, thin(false)},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			c, whole := newPodCluster(t), t
			atSteps(t, scene.stride, func(t *testing.T, trap *Trap, step int) {
				// A new directory has no record of the last round's rejoin, which would forbid another for an hour.
				p, lost := c.victim, Dir(whole)
				if p.kill(); scene.stale {
					Run(t, "cp", "-a", "--sparse=always", p.dir+"/member", lost)
					Write(t, lost+"/member/old-data", "")
				}
				before := c.restart(t)
				Run(t, "find", p.dir, "-mindepth", "1", "-delete")
				p.dir, p.starts = lost, nil

				trap.Only = scene.program
				trap.Arm(step)
				p.start(t, trap.Start)
				Eventually(t, "the kill, or the end of the rejoin", func() error {
					if !p.Alive() {
						return nil
					}
					return c.healed(t, before.Header.MemberID)
				})
				if trap.Sprung() != "" {
					p.kill()
					p.start(t, Start)
				}
				Eventually(t, "the cluster to heal", func() error {
					Equal(t, "the pod runs", p.Alive(), true)
					return c.healed(t, before.Header.MemberID)
				})
				c.write(t)
				after := p.Standing(t).Header
				Equal(t, "the cluster", after.ClusterID, before.Header.ClusterID)
				p.neverStartedOnTheLoss(t, before.Header.MemberID, after.MemberID)
				Equal(t, "the old data is kept", Run(t, "find", p.dir, "-name", "old-data") != "", scene.stale)
			})
		})
	}
}

// restart has the stopped victim acknowledge one more write, and stops it again. It returns who that was.
func (c *podCluster) restart(t T) Reply {
	t.Helper()
	c.victim.start(t, Start)
	defer c.victim.kill()
	c.write(t)
	return c.victim.Standing(t)
}
