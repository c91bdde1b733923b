// Package setup runs mountgate setup, and the views of status, against real clusters.
package setup

import (
	"flag"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "4") // these tests mostly wait for etcd
	Main(func() int {
		Script(OwnSystem)
		return m.Run()
	})
}

func quorum(t *testing.T, o QuorumOptions) *Quorum {
	t.Helper()
	t.Parallel()
	return NewQuorum(t, o)
}
