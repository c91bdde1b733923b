package status

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/pkg/mounter"
)

var commands = map[string][]audit.Event{
	"restored":             {{Time: time.Unix(1, 0), Volume: "v", Action: "restore", Outcome: outcome.Done, What: "mountgate restore v --at 5"}},
	"restored-with-others": {{Time: time.Unix(1, 0), Volume: "v", Action: "restore", Outcome: outcome.Done, ForOthers: "mountgate restore v --snapshot f --restore-id r1"}},
	"long-restored":        {{Time: time.Unix(1, 0), Volume: "v", Action: "restore", Outcome: outcome.Done, LeftOut: []string{"http://gone:2380"}}},
	"serves-restored":      {{Time: time.Now(), Volume: "v", Action: "restore", Outcome: outcome.Done, LeftOut: []string{"http://n2:2380", "http://gone:2380"}}},
	"just-restored":        {{Time: time.Now(), Volume: "v", Action: "restore", Outcome: outcome.Done}},
	"rejoined-later":       {{Time: time.Unix(2, 0), Volume: "v", Action: "rejoin", Outcome: outcome.Done}},
}

// clusterLike has one member for each word, named n1, n2 and so on. This node is n1's.
func clusterLike(members string, alarms ...cluster.Alarm) Cluster {
	o, gates := Overview{OwnURLs: []string{"http://n1:2380"}}, map[string]mounter.Report{}
	o.Alarms = alarms
	logs := map[string][]audit.Event{}
	for i, word := range strings.Fields(members) {
		name, down := "n"+string(rune('1'+i)), errors.New("connection refused")
		m := cluster.Member{Peer: etcddir.Peer{ID: uint64(i + 1), Name: name, PeerURLs: []string{"http://" + name + ":2380"}}}
		m.Status, gates[name] = cluster.Status{URL: "http://" + name + ":2379", MemberID: m.ID, Revision: 50}, volume("v", "open")
		switch word {
		case "learner":
			m.IsLearner, m.Status.Err = true, errors.New("it is a learner")
		case "down":
			m.Status = cluster.Status{Err: down}
		case "silent":
			m.Status, gates[name] = cluster.Status{Err: down}, mounter.Report{}
		case "held":
			m.Status, gates[name] = cluster.Status{Err: down}, refused(volume("v", "shut"), "MemberMissing")
		case "blank":
			m.Status, gates[name] = cluster.Status{Err: down}, refused(volume("v", "shut"), "DiskBlank")
		case "unplugged":
			m.Status, gates[name] = cluster.Status{Err: down}, refused(volume("v", "shut"), "DeviceMissing")
		case "runs":
			m.Status, m.Runs = cluster.Status{Err: down}, true
		case "ahead":
			m.Status = cluster.Status{Err: down, Position: raftlog.Position{Term: 2, Index: 9}}
		case "old", "just-restored", "restored", "restored-with-others", "rejoined-later":
			r := gates[name]
			r.Member = &etcddir.Member{ClusterID: word}
			m.Status, gates[name], logs[name] = cluster.Status{Err: down}, r, commands[word]
		case "serves-restored", "long-restored":
			logs[name] = commands[word]
		case "warned":
			gates[name] = volume("v", "open", "MemberStale")
		case "behind":
			m.Status.Revision, m.LacksData = 20, true
		case "denied":
			m.Status, o.CannotAsk = cluster.Status{Err: cluster.ErrAuth}, cluster.ErrAuth
		}
		o.Members = append(o.Members, m)
	}
	return ClusterOf(o, "v", func(m cluster.Member, _ bool) Document {
		if gates[m.Name].ID == "" {
			return Document{}
		}
		return Document{HostVolumes: reports{gates[m.Name]}, Events: logs[m.Name]}
	})
}

func TestAdvice(t *testing.T) {
	for _, c := range []struct {
		members, alarm string
		spare          int
		// The advice has says, and lacks never.
		says, never string
	}{
		{members: "up", says: "No more members can be lost."},
		{members: "up up up", spare: 1, says: "1 more member can be lost.", never: "mountgate"},
		{members: "up up up up up", spare: 2, says: "2 more members can be lost."},
		{members: "up up learner", says: "No more members can be lost."},
		{members: "down up up", says: "run on n1: mountgate status"},
		{members: "up down up", says: "run on n2: mountgate status", never: "retire"},
		{members: "up silent up", says: "Only if n2 is gone for good, run: mountgate retire v --member 2"},
		{members: "up unplugged up", says: "n2 is down", never: "rejoin"},
		{members: "up held up", says: "On n2, run: mountgate rejoin v", never: "restore"},
		{members: "up blank up", says: "On n2, run: mountgate rejoin v"},
		{members: "up warned up", says: "On n2, run: mountgate rejoin v"},
		{members: "up down down", spare: -1, says: "NO QUORUM. Start n2 and n3. Only if the data of n2 and n3 is gone for good, run on n1: mountgate restore v --alone"},
		{members: "down", spare: -1, says: "NO QUORUM. Start n1.", never: "restore"},
		{members: "runs down ahead", spare: -2, says: "n1 is running. Start n2 or n3.", never: "restore"},
		{members: "down down ahead", spare: -2, says: "Only if the data of n1 and n2 is gone for good, run on n3"},
		{members: "restored old old", spare: -2, says: "n1 has restored the cluster. Start its etcd, if that is down. Then on n2 and n3, run: mountgate rejoin v", never: "--alone"},
		{members: "old restored-with-others old", spare: -2, says: "Then on n1 and n3, with the same file, run: mountgate restore v --snapshot f --restore-id r1", never: "rejoin"},
		{members: "restored rejoined-later down", spare: -2, says: "NO QUORUM", never: "has restored"},
		{members: "serves-restored up", says: "has left out http://gone:2380. Unless that node is retired, run there: mountgate rejoin v", never: "n2"},
		{members: "serves-restored up up", spare: 1, says: "1 more member can be lost.", never: "left out"},
		{members: "long-restored", says: "No more members can be lost.", never: "left out"},
		{members: "just-restored", spare: -1, says: "may still be starting", never: "NO QUORUM"},
		{members: "restored", spare: -1, says: "NO QUORUM. Start n1."},
		{members: "up held down", spare: -1, says: "NO QUORUM. Start n3", never: "rejoin"},
		{members: "up held blank", spare: -1, says: "mountgate restore", never: "rejoin"},
		{members: "held", spare: -1, says: "mountgate restore", never: "rejoin"},
		{members: "up denied denied", says: "cannot ask", never: "NO QUORUM"},
		{members: "denied down down", spare: -1, says: "NO QUORUM", never: "estore"},
		{members: "denied held held", spare: -1, says: "NO QUORUM", never: "estore"},
		{members: "up up behind", says: "mountgate rejoin v"},
		{members: "up behind behind", says: "Do not rejoin n1"},
		{members: "warned behind behind", says: "Do not rejoin n2"},
		{members: "up up up", alarm: "NOSPACE", spare: 1, says: "mountgate defrag v", never: "rejoin"},
		{members: "up up up", alarm: "CORRUPT", spare: 1, says: "On n2, run: mountgate rejoin v"},
		{members: "up down down", alarm: "NOSPACE", spare: -1, says: "NO QUORUM", never: "defrag"},
	} {
		t.Run(c.members+" "+c.alarm, func(t *testing.T) {
			var alarms []cluster.Alarm
			if c.alarm != "" {
				alarms = []cluster.Alarm{{Kind: c.alarm, MemberID: "2"}}
			}
			got := clusterLike(c.members, alarms...)
			if got.Spare != c.spare {
				t.Errorf("%d can be lost, want %d", got.Spare, c.spare)
			}
			if !strings.Contains(got.Advice, c.says) || c.never != "" && strings.Contains(got.Advice, c.never) {
				t.Errorf("want %q, and no %q, in: %s", c.says, c.never, got.Advice)
			}
		})
	}
}
