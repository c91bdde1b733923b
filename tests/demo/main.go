// Command demo shows the gate at work on a real etcd, in namespaces of its own.
package main

import (
	"fmt"

	"google.golang.org/grpc/status"

	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/testbed"
)

func main() {
	testbed.Main(func() int {
		testbed.Script(run)
		return 0
	})
}

var step int

func say(format string, args ...any) {
	step++
	fmt.Printf("%d. %s\n", step, fmt.Sprintf(format, args...))
}

func run(t testbed.T) {
	node := testbed.StartNode(t)
	say("Started mountgate csi, with no cluster and no config.")

	v, other := node.MustCreate("etcd-main", "ext4").Up(), node.MustCreate("etcd-events", "ext4").Up().Down()
	say("Provisioned two volumes from the pool, and published the first.")

	etcd := testbed.StartEtcd(t, v.Target)
	testbed.Must(t, etcd.Put("greeting", "still here"))
	say("Started a real etcd on it, and wrote greeting = %q.", "still here")

	etcd.Kill()
	testbed.UnmountUnder(node.Dir)
	say("Killed etcd, and lost the volume's mounts.")

	restart, _ := testbed.EtcdCommand(v.Target)
	out, _ := restart.CombinedOutput()
	testbed.Contains(t, string(out), "operation not permitted")
	say("Restarted etcd behind the driver's back: it cannot start empty (operation not permitted).")

	right := v.Context
	v.Context = other.Context
	err := v.Publish()
	testbed.Refused(t, err, mounter.WrongDisk)
	say("Swapped in the other volume's disk, and asked to publish:\n\n   %s\n", status.Convert(err).Message())

	v.Context = right
	testbed.Must(t, v.Publish())
	say("Put the right disk back, and published again.")

	etcd = testbed.StartEtcd(t, v.Target)
	value, err := etcd.Get("greeting")
	testbed.Must(t, err)
	testbed.Equal(t, "greeting", value, "still here")
	say("Started etcd, and read greeting = %q.", value)

	etcd.Stop()
	testbed.Must(t, v.Down().Delete())
	testbed.Must(t, other.Delete())
	say("Cleaned up.")
}
