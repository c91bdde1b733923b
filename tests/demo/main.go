// Command demo shows the gate at work on a real etcd, in namespaces of its own.
package main

import (
	"fmt"
	"log"
	"os"
	"slices"

	"google.golang.org/grpc/status"

	"github.com/mountgate/mountgate/internal/testbed"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func main() { testbed.Main(run) }

func run() int {
	t := &script{}
	defer t.cleanUp()

	node := testbed.StartNode(t)
	t.say("Started mountgate csi, with no cluster and no config.")

	v, other := node.MustCreate("etcd-main", "ext4").Up(), node.MustCreate("etcd-events", "ext4").Up().Down()
	t.say("Provisioned two volumes from the pool, and published the first.")

	etcd := testbed.StartEtcd(t, v.Target)
	testbed.Must(t, etcd.Put("greeting", "still here"))
	t.say("Started a real etcd on it, and wrote greeting = %q.", "still here")

	etcd.Kill()
	testbed.UnmountUnder(node.Dir)
	t.say("Killed etcd, and lost the volume's mounts.")

	restart, _ := testbed.EtcdCommand(v.Target)
	out, _ := restart.CombinedOutput()
	testbed.Contains(t, string(out), "operation not permitted")
	t.say("Restarted etcd behind the driver's back: it cannot start empty (operation not permitted).")

	right := v.Context
	v.Context = other.Context
	err := v.Publish()
	testbed.Refused(t, err, mounter.WrongDisk)
	t.say("Swapped in the other volume's disk, and asked to publish:\n\n   %s\n", status.Convert(err).Message())

	v.Context = right
	testbed.Must(t, v.Publish())
	t.say("Put the right disk back, and published again.")

	etcd = testbed.StartEtcd(t, v.Target)
	value, err := etcd.Get("greeting")
	testbed.Must(t, err)
	testbed.Equal(t, "greeting", value, "still here")
	t.say("Started etcd, and read greeting = %q.", value)

	etcd.Stop()
	testbed.Must(t, v.Down().Delete())
	testbed.Must(t, other.Delete())
	t.say("Cleaned up.")
	return 0
}

// script numbers the steps, and stands in for a test.
type script struct {
	step     int
	failed   bool
	cleanups []func()
}

func (s *script) say(format string, args ...any) {
	s.step++
	fmt.Printf("%d. %s\n", s.step, fmt.Sprintf(format, args...))
}

func (s *script) cleanUp() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (*script) Helper()                         {}
func (*script) Logf(format string, args ...any) { log.Printf(format, args...) }
func (s *script) Cleanup(f func())              { s.cleanups = append(s.cleanups, f) }
func (s *script) Failed() bool                  { return s.failed }

func (s *script) Fatalf(format string, args ...any) {
	s.failed = true
	log.Printf(format, args...)
	s.cleanUp()
	os.Exit(1)
}
