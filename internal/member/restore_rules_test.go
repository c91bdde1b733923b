package member

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcd"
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
		"alone":                        {nil, false, "<nil>"},
		"silent":                       {[]neighbour{old, silent}, false, "--peers-lost"},
		"lost":                         {[]neighbour{silent, silent}, true, "<nil>"},
		"a quorum":                     {[]neighbour{old, old}, true, "have a quorum"},
		"a learner makes no quorum":    {[]neighbour{old, learner}, false, "<nil>"},
		"a survivor with newer data":   {[]neighbour{newer, silent}, true, "survives"},
		"a survivor that does not say": {[]neighbour{{clusterID: "old", voters: 3}, silent}, true, "may have newer data"},
		"a survivor with no more":      {[]neighbour{old, silent}, true, "<nil>"},
		"a quorum under this very id":  {[]neighbour{restored, restored}, false, "<nil>"},
		"begun on another node":        {[]neighbour{restored, newer}, false, "<nil>"},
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
	f.silences = errors.Join(f.silences, etcd.Barred{Cause: errors.New("the certificate has expired")})
	if got := fmt.Sprint(decideRestore(f)); !strings.Contains(got, "cannot be asked") || !strings.Contains(got, "has expired") {
		t.Errorf("with a peer that turns this node away: %s", got)
	}
}

func TestTheMembersOfASnapshot(t *testing.T) {
	learner := listed(4)
	learner.IsLearner = true
	snapshot := etcddir.Database{Peers: []etcddir.Peer{listed(2), learner, listed(1), {ID: 5, PeerURLs: listed(5).PeerURLs}}}
	for _, c := range []struct {
		own, peer uint64
		want      string
	}{{1, 2, "m1=http://m1:2380,m2=http://m2:2380<nil>"}, {3, 2, "another cluster's"}, {1, 3, "another cluster's"}, {4, 2, "another cluster's"}} {
		members, err := membersOf(snapshot, listed(c.own).PeerURLs, listed(c.peer).PeerURLs)
		if got := members + fmt.Sprint(err); !strings.Contains(got, c.want) {
			t.Errorf("for member %d, whose peer is %d: got %q, want %q", c.own, c.peer, got, c.want)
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
