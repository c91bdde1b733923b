package procedure

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/record"
	_ "github.com/mountgate/mountgate/tests/seeded"
)

func listed(id uint64) etcddir.Peer {
	return etcddir.Peer{ID: id, Name: fmt.Sprint("m", id), PeerURLs: []string{fmt.Sprint("http://m", id, ":2380")}, ClientURLs: []string{fmt.Sprint("http://m", id, ":2379")}}
}

var down = cluster.Status{Err: errors.New("it is down")}

// lostFirst is a cluster whose first member, this node's, is down.
func lostFirst(size int) rejoinFacts {
	f := rejoinFacts{asked: true, known: record.Member{MemberID: "1", ClusterID: "c", Position: raftlog.Position{Index: 50}}, ownURLs: listed(1).PeerURLs}
	for id := range uint64(size) {
		p := listed(id + 1)
		f.view.Members = append(f.view.Members, cluster.Member{Peer: p, Status: cluster.Status{URL: p.ClientURLs[0], MemberID: p.ID, Position: raftlog.Position{Index: 60}}})
	}
	f.view.ClusterID, f.view.Source, f.view.Members[0].Status = "c", f.view.Members[size-1].Status, down
	return f
}

// TestRejoinRules changes one fact at a time.
func TestRejoinRules(t *testing.T) {
	added := func(f *rejoinFacts) {
		f.view.Members[0].Peer = etcddir.Peer{ID: 9, PeerURLs: f.ownURLs, IsLearner: true}
	}
	removed := func(f *rejoinFacts) { f.view.Members = f.view.Members[1:] }
	for name, c := range map[string]struct {
		change func(*rejoinFacts)
		want   string
	}{
		"lost":                    {func(*rejoinFacts) {}, "remove 1"},
		"the record is lost":      {func(f *rejoinFacts) { f.known = record.Member{} }, "remove 1"},
		"removed":                 {removed, "add"},
		"added":                   {added, "start 9"},
		"started":                 {func(f *rejoinFacts) { added(f); f.localID, f.whole = "9", true }, "keep 9"},
		"started, and broken":     {func(f *rejoinFacts) { added(f); f.localID = "9" }, "remove 9"},
		"started, with no quorum": {func(f *rejoinFacts) { added(f); f.localID, f.whole, f.view.Members[1].Status = "9", true, down }, "keep 9"},
		"removed by us":           {func(f *rejoinFacts) { removed(f); f.automatic, f.underway.ClusterID = true, "c" }, "add"},

		"no leader":       {func(f *rejoinFacts) { f.view.Source = cluster.Status{} }, "none of them serves"},
		"another cluster": {func(f *rejoinFacts) { f.view.ClusterID = "d" }, "answer as cluster d"},
		"peers behind us": {func(f *rejoinFacts) { f.known.Position.Index = 61 }, "have lost data too"},
		"two entries":     {func(f *rejoinFacts) { f.known.MemberID = "2" }, "lists both"},
		"another learner": {func(f *rejoinFacts) {
			f.view.Members = append(f.view.Members, cluster.Member{Peer: etcddir.Peer{ID: 4, IsLearner: true}, Status: down})
		}, "another learner"},
		"no quorum":         {func(f *rejoinFacts) { f.view.Members[1].Status = down }, "only 1 of the 3"},
		"two members":       {func(f *rejoinFacts) { *f = lostFirst(2) }, "one or two"},
		"it runs elsewhere": {func(f *rejoinFacts) { f.view.Members[0].Status = cluster.Status{MemberID: 1} }, "does not run here"},
		"our learner is removed": {func(f *rejoinFacts) {
			removed(f)
			f.automatic, f.underway = true, record.Rejoin{ClusterID: "c", Added: "9"}
		}, "someone else has removed"},
		"joined by hand": {func(f *rejoinFacts) {
			f.automatic, f.whole, f.localID, f.underway = true, true, "1", record.Rejoin{ClusterID: "c", Removed: "7"}
		}, "someone else has given"},
		"cannot be asked":            {func(f *rejoinFacts) { f.view.Source, f.view.CannotAsk = cluster.Status{}, errors.New("no login") }, "cannot ask no login. Fix this"},
		"one cannot be asked":        {func(f *rejoinFacts) { f.view.Members[1].Status, f.view.CannotAsk = down, errors.New("no route") }, "cannot ask no route"},
		"the only one with the data": {func(f *rejoinFacts) { f.database = etcddir.Database{Peers: f.view.Peers(), Revision: 9} }, "the only one"},
		"one peer has lost data": {func(f *rejoinFacts) {
			f.database, f.view.Members[1].Status.Revision = etcddir.Database{Peers: f.view.Peers(), Revision: 9}, 9
		}, "behind first"},
		"it has run empty and alone":   {func(f *rejoinFacts) { f.database = etcddir.Database{Peers: f.view.Peers()[:1], Revision: 9} }, "remove 1"},
		"a successor":                  {func(f *rejoinFacts) { f.known, f.ownURLs = record.Member{}, listed(7).PeerURLs }, "--replace 1"},
		"a successor, by the operator": {func(f *rejoinFacts) { f.known, f.ownURLs, f.replaces = record.Member{}, listed(7).PeerURLs, "1" }, "remove 1"},
		"removed by another":           {func(f *rejoinFacts) { removed(f); f.automatic = true }, "someone else has removed"},
	} {
		f := lostFirst(3)
		c.change(&f)
		course, err := decideRejoin(f)
		got := "start " + course.entry.MemberID()
		switch {
		case err != nil:
			got = err.Error()
		case course.remove:
			got = "remove " + course.entry.MemberID()
		case course.keep:
			got = "keep " + course.entry.MemberID()
		case course.entry.ID == 0:
			got = "add"
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestARemovalLeavesAQuorum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(2, 7).Draw(t, "size")
		f, serving := lostFirst(size), size-1
		for i := 1; i < size-1; i++ {
			if rapid.Bool().Draw(t, "down") {
				f.view.Members[i].Status, serving = down, serving-1
			}
		}
		if course, err := decideRejoin(f); (err == nil && course.remove) != (2*serving > size) {
			t.Fatalf("with %d of %d serving: %+v, %v", serving, size, course, err)
		}
	})
}
