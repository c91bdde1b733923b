package main

import (
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/tests/testbed"
)

const recoveryRounds = 3

func bigQuorum(t testbed.T, size int) *testbed.Quorum {
	flags := slices.Concat(patientEtcd, bigEtcd)
	return testbed.NewQuorum(t, testbed.QuorumOptions{Size: size, Disk: 6 << 30, Prepare: func(m *testbed.Member) { m.Flags = flags }})
}

func untilServes(t testbed.T, etcd testbed.EtcdClient) {
	testbed.Within(t, testbed.Patience, "etcd", func() error {
		_, err := etcd.Get("key")
		return err
	})
}

// recovery alternates each command with etcd's own way.
func recovery(t testbed.T) {
	lone, dir := bigQuorum(t, 1).Members[0], testbed.Dir(t)
	for _, size := range []int64{200 << 20, 2 << 30} {
		lone.Kubelet.On()
		untilServes(t, lone.EtcdClient)
		fill(lone.EtcdClient, lone.DataDir, size)
		fmt.Printf("%d MiB\n", size>>20)
		snapshot := backups(t, lone, dir)
		lone.Kubelet.Off()
		restores(t, lone, snapshot)
		testbed.Script(func(t testbed.T) { rejoins(t, snapshot) })
	}
}

func backups(t testbed.T, m *testbed.Member, dir string) (snapshot string) {
	var ours, theirs cost
	snapshot = dir + "/etcdctl.db"
	for range recoveryRounds {
		testbed.Run(t, "sh", "-c", `rm -f "$0"/*.db && sync`, dir)
		ours.run(t, m.Command("backup", "etcd-main", "--to", dir).Args...)
		testbed.Run(t, "sh", "-c", `rm -f "$0"/*.db && sync`, dir)
		theirs.run(t, "etcdctl", "--endpoints", m.URL, "snapshot", "save", snapshot)
	}
	fmt.Printf("  backup %s; etcdctl %s; %.2f times\n", ours, theirs, ours.median()/theirs.median())
	return snapshot
}

func restores(t testbed.T, m *testbed.Member, snapshot string) {
	var ours, theirs cost
	tidy := func() { testbed.Run(t, "sh", "-c", `rm -rf "$0"/*.set-aside-* "$0"/etcdutl && sync`, m.DataDir) }
	for range recoveryRounds {
		tidy()
		ours.run(t, m.Command("restore", "etcd-main", "--yes", "--snapshot", snapshot).Args...)
		tidy()
		theirs.run(t, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", m.DataDir+"/etcdutl", "--bump-revision", "1000000000", "--mark-compacted")
	}
	tidy()
	fmt.Printf("  restore %s; etcdutl %s; %.2f times\n", ours, theirs, ours.median()/theirs.median())
}

func rejoins(t testbed.T, snapshot string) {
	q := bigQuorum(t, 3)
	a, b, _ := q.Three()
	for _, m := range q.Members {
		m.Kubelet.Off()
	}
	for _, m := range q.Members {
		m.Do("restore", "etcd-main", "--yes", "--peers-lost", "--snapshot", snapshot, "--restore-id", "bench", "--initial-cluster", q.InitialCluster())
	}
	for _, m := range q.Members {
		m.Kubelet.On()
	}
	var ours cost
	var theirs samples
	settle := func() {
		q.IsWhole(nil)
		a.Wipe()
		testbed.Run(t, "sync")
		time.Sleep(6 * time.Second) // until etcd takes changes of its members
	}
	for _, m := range q.Members {
		untilServes(t, m.EtcdClient)
	}
	for range recoveryRounds {
		id := a.Standing(t).Header.MemberID
		settle()
		a.Do("pause", "etcd-main")
		a.Kubelet.Off()
		b.Etcdctl(t, "member", "remove", fmt.Sprintf("%x", id))
		added := strings.Fields(b.Etcdctl(t, "member", "add", a.Name, "--learner", "--peer-urls", a.PeerURL))[1]
		var etcd *testbed.Process
		theirs.time(t, func() error {
			join := append(testbed.EtcdArgs(a.Name, a.DataDir, a.URL, a.PeerURL), "--initial-cluster-state=existing", "--initial-cluster="+q.InitialCluster())
			etcd = testbed.Start(t, exec.Command("etcd", append(join, a.Flags...)...))
			for etcd.Alive() && !strings.Contains(etcd.Log(), "ready to serve client requests") {
				time.Sleep(50 * time.Millisecond)
			}
			b.Etcdctl(t, "member", "promote", added)
			untilServes(t, a.EtcdClient)
			return nil
		})
		etcd.Kill()
		testbed.Must(t, os.RemoveAll(a.DataDir+"/member"))
		a.Do("resume", "etcd-main")
		a.Boot()
		testbed.Run(t, "sync")
		time.Sleep(6 * time.Second)
		ours.run(t, a.Command("rejoin", "etcd-main", "--yes").Args...)
	}
	fmt.Printf("  rejoin %s; etcd's own catch-up %s; %+.1f s\n", ours, theirs, (ours.median()-theirs.median())/1000)
	for _, m := range q.Members {
		m.PowerOff()
		testbed.Must(t, os.Remove(m.Disk.File))
	}
}
