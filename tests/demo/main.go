// Command demo shows the gate at work on a real etcd, in namespaces of its own.
package main

import (
	"fmt"
	"os"
	"strings"

	grpcstatus "google.golang.org/grpc/status"

	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/testbed"
)

func main() {
	testbed.Main(func() int {
		testbed.Script(oneVolume)
		testbed.Script(threeMembers)
		testbed.Script(undelete)
		say("Cleaned up.")
		return 0
	})
}

var step int

func say(format string, args ...any) {
	step++
	fmt.Printf("%d. %s\n", step, fmt.Sprintf(format, args...))
}

func cannotStart(t testbed.T, dataDir string) {
	restart, _ := testbed.EtcdCommand(dataDir)
	out, _ := restart.CombinedOutput()
	testbed.Contains(t, string(out), "operation not permitted")
}

func oneVolume(t testbed.T) {
	node := testbed.StartNode(t)
	say("Started mountgate csi, with no cluster and no config.")

	v, err := node.Create("etcd-main", "ext4", testbed.DiskSize, nil)
	testbed.Must(t, err)
	other := node.MustCreate("etcd-events", "ext4").Up().Down()
	v.Up()
	say("Provisioned two volumes from the pool, with no parameters, and published the first.")

	etcd := testbed.StartEtcd(t, v.Target)
	testbed.Must(t, etcd.Put("greeting", "still here"))
	say("Started a real etcd on it, and wrote greeting = %q.", "still here")

	etcd.Kill()
	testbed.UnmountUnder(node.Dir)
	say("Killed etcd, and lost the volume's mounts.")

	cannotStart(t, v.Target)
	say("Restarted etcd behind the driver's back: it cannot start empty (operation not permitted).")

	right := v.Context
	v.Context = other.Context
	err = v.Publish()
	testbed.Refused(t, err, mounter.WrongDisk)
	say("Swapped in the other volume's disk, and asked to publish:\n\n   %s\n", grpcstatus.Convert(err).Message())

	v.Context = right
	testbed.Must(t, v.Publish())
	say("Put the right disk back, and published again.")

	etcd = testbed.StartEtcd(t, v.Target)
	value, err := etcd.Get("greeting")
	testbed.Must(t, err)
	testbed.Equal(t, "greeting", value, "still here")
	say("Started etcd, and read greeting = %q.", value)

	etcd.Stop()
	_ = os.RemoveAll(v.Target + "/member") // the hold may be quicker than its last step
	testbed.Eventually(t, "the hold", func() error { return testbed.Expect(len(testbed.SealedUnder(v.Staging)), 1) })
	cannotStart(t, v.Target)
	say("Wiped the member, on the right disk, and restarted etcd at once: it cannot start empty.")

	testbed.Must(t, v.Down().Stage())
	err = v.Publish()
	testbed.Refused(t, err, verdict.Missing)
	say("Asked to publish for a new pod:\n\n   %s\n", grpcstatus.Convert(err).Message())

	testbed.Must(t, v.Down().Delete())
	testbed.Must(t, other.Delete())
}

func indented(text string) string {
	return "\n\n   " + strings.ReplaceAll(strings.TrimSpace(text), "\n", "\n   ") + "\n"
}

func threeMembers(t testbed.T) {
	cluster := testbed.NewQuorum(t, testbed.QuorumOptions{})
	first := cluster.Members[0]
	cluster.Set("greeting", "welcome back")
	config := testbed.Read(t, first.Config)
	testbed.Lacks(t, config, "onLoss")
	say("Started three members, each behind a host gate with default settings, and wrote greeting = %q:%s", "welcome back", indented(config))

	first.Wipe()
	testbed.Equal(t, "its etcd can start", first.CanStart(), false)
	say("Wiped the first, whose manifest would found a new cluster. It is held:%s", indented(status.Explain(first.Status().Refusal)))

	say("Ran mountgate rejoin etcd-main:%s", indented(first.Do("rejoin", "etcd-main", "--yes")))

	value, err := first.Get("greeting")
	testbed.Must(t, err)
	testbed.Equal(t, "greeting", value, "welcome back")
	say("Read greeting = %q from the first member.", value)
}

func undelete(t testbed.T) {
	m := testbed.NewQuorum(t, testbed.QuorumOptions{Size: 1}).Members[0]
	m.Settings = []string{"    backup: {dir: " + testbed.Dir(t) + "}"}
	m.Reconfigure()
	m.Start()
	testbed.Eventually(t, "the first backup", func() error { return testbed.Expect(strings.Contains(m.Says(), "; proved "), true) })
	say("Started a member whose config schedules backups, so every change is kept too.")

	testbed.Must(t, m.EtcdClient.Put("/shop/price", "12"))
	m.Etcdctl(t, "del", "--prefix", "/shop/")
	testbed.Must(t, m.EtcdClient.Put("/other/work", "goes on"))
	say("Wrote /shop/price after that backup, deleted all of /shop/ by mistake, and went on writing.")

	say("Ran mountgate undelete etcd-main --prefix /shop/:%s", indented(m.Do("undelete", "etcd-main", "--prefix", "/shop/", "--yes")))
	m.Expect(t, "/shop/price", "12")
	m.Expect(t, "/other/work", "goes on")
	say("Read /shop/price = %q, and the later write too. etcd has never stopped.", "12")
}
