package configs

import (
	"cmp"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// pod is a member under mountgate run.
type pod struct {
	*Process
	EtcdClient
	dir             string
	runFlags, flags []string
}

func (c config) pods(t *testing.T) (pods []*pod) {
	nodes := c.nodes(t)
	var initial []string
	for _, name := range names {
		initial = append(initial, name+"="+cmp.Or(nodes[name].listedURL, nodes[name].peerURL))
	}
	for _, name := range names {
		n := nodes[name]
		p := &pod{EtcdClient: EtcdClient{URL: n.testURL}, dir: Dir(t)}
		p.flags = slices.Concat(EtcdArgs(name, p.dir, n.testURL, n.peerURL), n.flags, []string{"--initial-cluster=" + strings.Join(initial, ",")})
		p.runFlags = []string{"--user", n.client.User, "--password-file", n.client.PasswordFile, "--cert", n.client.Cert, "--key", n.client.Key, "--cacert", n.client.CACert}
		pods = append(pods, p)
	}
	return pods
}

func (p *pod) start(t *testing.T) {
	p.Process = Start(t, exec.Command(Binary(), slices.Concat([]string{"run", "--on-loss", "rejoin"}, p.runFlags, []string{"--", "etcd"}, p.flags)...))
}

func (p *pod) untilHas(t *testing.T, value string) {
	t.Helper()
	Eventually(t, "a read", func() error {
		got, err := p.Get("key")
		return cmp.Or(err, Expect(got, value))
	})
}

// rollBack stops the pod, and leaves it a copy from before its last write. Only its leader can tell.
func (p *pod) rollBack(t *testing.T) {
	old := Dir(t)
	p.Stop()
	Run(t, "cp", "-a", p.dir+"/member", old)
	p.start(t)
	Eventually(t, "a write", func() error { return p.Put("later", "x") })
	p.Stop()
	Must(t, os.RemoveAll(p.dir+"/member"))
	Run(t, "mv", old+"/member", p.dir)
}

func TestRunFoundsAndHeals(t *testing.T) {
	t.Parallel()
	for name, config := range configs {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			pods := config.pods(t)
			for _, p := range pods {
				p.start(t)
			}
			Eventually(t, "a write", func() error { return pods[0].Put("key", "kept") })
			if config.password {
				pods[0].RequirePassword(t, password)
				for _, p := range pods {
					p.Password = password
				}
			}
			lost := pods[1]
			lost.untilHas(t, "kept")
			if standing := lost.Standing(t); standing.Leader == standing.Header.MemberID {
				lost = pods[2]
			}
			old := lost.Standing(t).Header
			if config.noInitialFlags {
				lost.flags = slices.DeleteFunc(lost.flags, func(flag string) bool { return strings.HasPrefix(flag, "--initial-") })
			}
			if config.rollsBack {
				lost.rollBack(t)
			} else {
				lost.Stop()
				Must(t, os.RemoveAll(lost.dir+"/member"))
			}

			lost.start(t)
			lost.untilHas(t, "kept")
			now := lost.Standing(t).Header
			Equal(t, "a new member of the old cluster", now.MemberID != old.MemberID && now.ClusterID == old.ClusterID, true)
			Equal(t, "the members", len(lost.List(t).Members), 3)
			Lacks(t, lost.Log(), password)
		})
	}
}
