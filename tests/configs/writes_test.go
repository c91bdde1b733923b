package configs

import (
	"fmt"
	"slices"
	"testing"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/status"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestAnAlarmOfAnyIDIsAProblem(t *testing.T) {
	q := config{}.quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	lagIsNoLoss(q)
	address := watch(a)
	for _, alarm := range []struct {
		kind string
		id   uint64
	}{{"NOSPACE", b.Standing(t).Header.MemberID}, {"NOSPACE", 0xdead}, {"CORRUPT", 0}} {
		b.RaiseFor(t, alarm.id, alarm.kind)
		Contains(t, untilChecks(a, problem), alarm.kind)
		Equal(t, "a write is refused", a.EtcdClient.Put("key", "x") != nil, true)
		c := untilCluster(a, are("NNN"))
		Equal(t, "the alarms", slices.Equal(c.Alarms, []cluster.Alarm{{Kind: alarm.kind, MemberID: fmt.Sprintf("%x", alarm.id)}}), true)
		Equal(t, "the spare members", c.Spare, 1)
		untilWarns(a, status.EtcdAlarm)
		untilSeries(t, address, `mountgate_etcd_alarm 1 alarm="`+alarm.kind+`"`, "mountgate_etcd_serving 0")

		b.Disarm(t, alarm.id, alarm.kind)
		untilChecks(a, ok)
		untilSeries(t, address, `mountgate_etcd_alarm 0 alarm="`+alarm.kind+`"`, "mountgate_etcd_serving 1")
	}
}

// A follower whose disk hangs goes on naming the last leader that it has known.
func TestAMemberWhoseDiskHangsDoesNotServe(t *testing.T) {
	q := config{}.quorum(t, QuorumOptions{})
	rows := untilCluster(q.Members[0], isHealthy).Members
	at := slices.IndexFunc(rows, func(m status.Member) bool { return m.Role == "leader" })
	leader, first, second := q.Members[at], q.Members[(at+1)%3], q.Members[(at+2)%3]
	address := watch(leader)

	Run(t, "fsfreeze", "--freeze", first.DataDir)
	defer Run(t, "fsfreeze", "--unfreeze", first.DataDir)
	Must(t, leader.EtcdClient.Put("key", "second"))
	untilCluster(leader, func(c status.Cluster) bool { return c.Spare == 0 && !c.Members[(at+1)%3].Serves })
	untilSeries(t, address, "mountgate_cluster_spare_members 0", "mountgate_etcd_serving 1")

	Run(t, "fsfreeze", "--freeze", second.DataDir)
	defer Run(t, "fsfreeze", "--unfreeze", second.DataDir)
	Equal(t, "a write is refused", leader.EtcdClient.Put("key", "third") != nil, true)
	untilCluster(leader, func(c status.Cluster) bool { return are("NNN")(c) && c.Spare < 0 })
}

func TestTwoEmptyMembersBesideTheOneWithTheData(t *testing.T) {
	q := config{}.quorum(t, QuorumOptions{OnLoss: "warn"})
	a, b, c := q.Three()
	for range 20 {
		q.Set("key", "kept")
	}
	a.Has("key", "kept")
	snapshot := a.Backup()
	for _, m := range q.Members {
		m.Kubelet.Off()
		Run(t, "rm", "-r", m.DataDir+"/member")
		m.InitialCluster = q.InitialCluster()
		m.Declare()
	}
	// With its own log, the survivor's fate would hang on the terms of two elections. This one begins as the others' do.
	Run(t, "etcdutl", "snapshot", "restore", snapshot, "--name", "a", "--data-dir", a.DataDir+"/new", "--initial-advertise-peer-urls", a.PeerURL, "--initial-cluster", q.InitialCluster())
	Run(t, "mv", a.DataDir+"/new/member", a.DataDir)
	b.Boot()
	c.Boot()
	b.Has("key", "")
	a.Boot()
	a.Has("key", "kept")
	a.Do("accept", "etcd-main", "--yes")

	for _, m := range []*Member{a, b} {
		Equal(t, "the member with the data", untilCluster(m, are("SLL")).Holder, "a")
		untilWarns(m, status.MembersDiffer)
	}
	Contains(t, untilChecks(a, problem), string(status.MembersDiffer))
	untilSeries(t, watch(a), "mountgate_cluster_members_lacking_data 2")
}

// lagIsNoLoss looks at members that are asked at different moments of a stream of writes.
func lagIsNoLoss(q *Quorum) {
	writer := q.StartWriter()
	defer writer.Stop()
	writer.UntilMore(q)
	for range 10 {
		Equal(q, "the member that alone has the data", untilCluster(q.Members[0], func(status.Cluster) bool { return true }).Holder, "")
	}
}
