package manual

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func newGatedPod(t *testing.T) *machine {
	m := newMachine(t, "kubelet", "/var/lib/etcd", "/var/lib/etcd")
	Link(t, NewDiskOfSize(t, 1<<30).Path, m.disk)
	m.follow("host.md", "Install")
	m.follow("host.md", "A new kubeadm node")
	m.declare()
	m.reboot()
	return m
}

func (m *machine) snapshot(file string) {
	Run(m, "etcdctl", "--endpoints", m.etcd.URL, "snapshot", "save", file)
}

func revisionOf(t T, etcd *Etcd) int64 {
	var reply struct{ Header struct{ Revision int64 } }
	Must(t, json.Unmarshal([]byte(Run(t, "etcdctl", "--endpoints", etcd.URL, "get", "key", "-w", "json")), &reply))
	return reply.Header.Revision
}

func TestReplaceADiskWithARebootAtEveryStep(t *testing.T) {
	m := newGatedPod(t)
	m.servesAndWrites("", "kept")
	m.snapshot(m.scratch + "/snapshot.db")
	m.env = append(m.env, "SNAPSHOT="+m.scratch+"/snapshot.db", "NAME=a", "PEER_URL=http://localhost:2380", "CLUSTER=a=http://localhost:2380", "TOKEN=new")
	for _, step := range []string{"1. Hold etcd down", "2. Accept the new disk", "1. Stop every member", "2. Restore each"} {
		m.follow("runbooks.md", step)
		m.reboot()
		Equal(t, "etcd would be started after "+step, m.wanted(), false)
		switch step {
		case "1. Hold etcd down":
			Link(t, NewDiskOfSize(t, 1<<30).Path, m.disk)
		case "2. Accept the new disk":
			Contains(t, m.status(), "DataWiped", "MemberMissing")
		}
	}
	m.follow("runbooks.md", "3. Start each")
	m.servesAndWrites("kept", "")
	Lacks(t, m.status(), "DataWiped")
}

// Each member is restored on a machine of its own. They then run side by side, on their disks.
func TestRestoreMakesOneCluster(t *testing.T) {
	const etcdUser = "1234"
	snapshot, names := Dir(t)+"/snapshot.db", []string{"a", "b", "c"}
	peerURLs, cluster := map[string]string{}, []string{}
	for _, name := range names {
		peerURLs[name] = fmt.Sprint("http://127.0.0.1:", Port())
		cluster = append(cluster, name+"="+peerURLs[name])
	}
	var etcds []*Etcd
	var lastRevision int64
	for _, name := range names {
		m := newGatedPod(t)
		wal := m.dataDir + "/wal"
		m.flags = []string{"--wal-dir", wal}
		if m.servesAndWrites("", "kept"); name == names[0] {
			m.snapshot(snapshot)
		}
		Must(t, m.etcd.Put("key", "spoilt"))
		lastRevision = revisionOf(t, m.etcd)
		Run(t, "chown", "-R", etcdUser, m.dataDir)

		m.env = append(m.env, "SNAPSHOT="+snapshot, "NAME="+name, "PEER_URL="+peerURLs[name], "CLUSTER="+strings.Join(cluster, ","), "TOKEN=new", "WAL="+wal)
		for _, step := range []string{"1. Stop every member", "2. Restore each", "3. Start each"} {
			m.follow("runbooks.md", step)
		}
		Equal(t, "files of other owners", Run(t, "find", m.dataDir, "-not", "-uid", etcdUser), "")
		Lacks(t, m.status(), "DataWiped")

		dir := Dir(t)
		Run(t, "mount", "--bind", m.dataDir, dir)
		m.leave()
		cmd, url := EtcdCommand(dir, "--name", name, "--wal-dir", dir+"/wal", "--listen-peer-urls", peerURLs[name])
		etcds = append(etcds, &Etcd{Process: Start(t, cmd), EtcdClient: EtcdClient{URL: url}})
	}
	Eventually(t, "a write", func() error { return etcds[0].Put("new", "shared") })
	for _, etcd := range etcds {
		Eventually(t, "a read", func() error {
			value, _ := etcd.Get("new")
			return Expect(value, "shared")
		})
		etcd.Expect(t, "key", "kept")
		Equal(t, "the revision has not fallen", revisionOf(t, etcd) > lastRevision, true)
	}
}
