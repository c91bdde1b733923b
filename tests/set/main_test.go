// Package set runs the pods of a StatefulSet, and the driver under them, beside a stand-in for the API server. tests/ha has the real one.
package set

import (
	"flag"
	"path/filepath"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "6") // these tests mostly wait for etcd
	Main(func() int {
		Script(OwnSystem)
		Script(NamePods)
		return m.Run()
	})
}

const events, entries = Namespace + "/events", "/api/v1/namespaces/kube-system/configmaps"

func newSet(t *testing.T) *Set {
	t.Parallel()
	return NewSet(t)
}

// withKey brings a set up, and gives it one key.
func withKey(s *Set, replicas int) *Set {
	s.Scale(replicas).UntilWhole(nil)
	Eventually(s.T, "a write", func() error { return s.Pods[0].Put("key", "first") })
	return s
}

// writeTo writes through the first pod, which no scaling takes away.
func writeTo(s *Set) *Writer {
	client := s.Pods[0].EtcdClient
	return StartWriter(s.T, func(key string) error { return client.Put(key, "x") })
}

func idOf(p *SetPod, t T) uint64 { return p.Standing(t).Header.MemberID }

func hasSetAside(p *SetPod) bool {
	paths, _ := filepath.Glob(p.Dir + "/member.set-aside-*/snap/db")
	return len(paths) > 0
}

func wipe(t T, p *SetPod) {
	p.Kill()
	Run(t, "sh", "-c", `rm -rf "$0"/* || true`, p.Dir) // the freeze may be quicker than its last step
}
