package procedure

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
)

func TestRestoreRules(t *testing.T) {
	silent, old, restored := neighbour{}, neighbour{clusterID: "old", voters: 3, isVoter: true, revision: 10}, neighbour{clusterID: "new", voters: 3, isVoter: true}
	newer, learner := old, old
	newer.revision, learner.isVoter = 11, false
	for name, c := range map[string]struct {
		neighbours []neighbour
		peersLost  bool
		want       string
	}{
		"alone":                           {nil, false, "<nil>"},
		"silent":                          {[]neighbour{old, silent}, false, "--peers-lost"},
		"lost":                            {[]neighbour{silent, silent}, true, "<nil>"},
		"a quorum":                        {[]neighbour{old, old}, true, "have a quorum"},
		"a learner makes no quorum":       {[]neighbour{old, learner}, false, "<nil>"},
		"a survivor with newer data":      {[]neighbour{newer, silent}, true, "survives"},
		"a survivor that does not say":    {[]neighbour{{clusterID: "old", voters: 3}, silent}, true, "may have newer data"},
		"a survivor with no more":         {[]neighbour{old, silent}, true, "<nil>"},
		"a quorum under this very id":     {[]neighbour{restored, restored}, false, "<nil>"},
		"begun, beside one that serves":   {[]neighbour{restored, {clusterID: "old", voters: 3, isVoter: true, revision: 10, serves: true}}, true, "have a quorum"},
		"a survivor that cannot be asked": {[]neighbour{{clusterID: "old", voters: 3, cannotAsk: errors.New("no route")}, silent}, true, "cannot be asked"},
		"begun on another node":           {[]neighbour{restored, newer}, false, "<nil>"},
	} {
		got := fmt.Sprint(decideRestore(restoreFacts{clusterID: "new", revision: 10, neighbours: c.neighbours, peersLost: c.peersLost}))
		if !strings.Contains(got, c.want) {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestPeersThatCannotBeAskedAreNotLost(t *testing.T) {
	f := restoreFacts{clusterID: "new", neighbours: []neighbour{{}, {}}, peersLost: true, silences: errors.New("connection refused")}
	if err := decideRestore(f); err != nil {
		t.Errorf("with peers that are down: %v", err)
	}
	f.silences = errors.Join(f.silences, etcd.HandshakeError{Cause: errors.New("the certificate has expired")})
	if got := fmt.Sprint(decideRestore(f)); !strings.Contains(got, "cannot be asked") || !strings.Contains(got, "has expired") {
		t.Errorf("with a peer that turns this node away: %s", got)
	}
}

func TestTheMembersOfARestore(t *testing.T) {
	learner := func(id uint64) etcddir.Peer {
		p := listed(id)
		p.IsLearner = true
		return p
	}
	added := func(id uint64) etcddir.Peer {
		return etcddir.Peer{ID: id, PeerURLs: listed(id).PeerURLs, IsLearner: true}
	}
	for name, c := range map[string]struct {
		snapshot []etcddir.Peer
		minor    int
		// recorded begins with this node's, and is empty if there is no record.
		recorded []uint64
		want     string
	}{
		"no record":                  {[]etcddir.Peer{listed(2), listed(1), listed(3)}, 6, nil, "1 2 3, without"},
		"a learner beside three":     {[]etcddir.Peer{listed(1), listed(2), listed(3), learner(4)}, 6, []uint64{1, 2, 3, 4}, "1 2 3, without 4"},
		"a learner beside one":       {[]etcddir.Peer{listed(1), added(2)}, 6, []uint64{1, 2}, "1, without 2"},
		"taken during a rejoin":      {[]etcddir.Peer{listed(1), listed(2), learner(3)}, 6, []uint64{1, 2, 3}, "1 2 3, without"},
		"grown since":                {[]etcddir.Peer{listed(1)}, 6, []uint64{1, 2, 3}, "1 2 3, without"},
		"this node has joined since": {[]etcddir.Peer{listed(2)}, 6, []uint64{1, 2, 3}, "1 2 3, without"},
		"one was replaced since":     {[]etcddir.Peer{listed(1), listed(2), listed(3)}, 6, []uint64{1, 2, 4}, "1 2 4, without 3"},
		"3.5.19":                     {[]etcddir.Peer{{ID: 1, Name: "m1", PeerURLs: listed(1).PeerURLs}, added(2), added(3)}, 5, nil, "1 2 3, without"},
		"3.5.19, after 3.4":          {[]etcddir.Peer{listed(1), added(2), added(3)}, 5, nil, "does not show whether"},
		"no member in common":        {[]etcddir.Peer{listed(4), listed(5)}, 6, []uint64{1, 2}, "another cluster's"},
		"only this one in common":    {[]etcddir.Peer{listed(1), listed(5)}, 6, []uint64{1, 2}, "another cluster's"},
		"a database with no member":  {nil, 6, []uint64{1}, "another cluster's"},
	} {
		f := memberFacts{snapshot: etcddir.Database{Peers: c.snapshot, Version: etcddir.Version{Major: 3, Minor: c.minor}}, self: listed(1)}
		for _, id := range c.recorded {
			if f.known.OwnURLs = f.self.PeerURLs; id != 1 {
				f.known.PeerURLs = append(f.known.PeerURLs, listed(id).PeerURLs...)
			}
		}
		chosen, err := chooseMembers(f)
		_, members, _ := snapshot.Restore{InitialCluster: chosen}.Cluster()
		var urls []string
		for _, p := range members {
			urls = append(urls, p.PeerURLs...)
		}
		slices.Sort(urls)
		got := strings.TrimSpace(strings.NewReplacer("http://m", "", ":2380", "").Replace(strings.Join(urls, " ") + ", without " + strings.Join(f.leftOut(members), " ")))
		if err == nil && got != c.want || err != nil && !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %q, %v, want %q", name, got, err, c.want)
		}
	}
}

func TestTheBumpPassesAllThatWasSeen(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		revision, seen := rapid.Int64Range(1, 1<<50).Draw(t, "revision"), rapid.Int64Range(0, 1<<50).Draw(t, "seen")
		if bump := int64(bumpPast(revision, seen)); bump < DefaultBump || revision+bump < seen+DefaultBump/2 {
			t.Fatalf("the bump is %d", bump)
		}
	})
}
