package volume

import (
	"testing"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

func TestWhatAnInterruptedRejoinLeaves(t *testing.T) {
	alone := etcd.Settings{Name: "m1", InitialCluster: "m1=http://m1:2380", InitialClusterState: "new"}
	if j := judgeUnrecorded(unrecordedFacts{settings: alone, hadCluster: true}); j.verdict != Missing {
		t.Errorf("with its data set aside: %+v", j)
	}
	var head etcddir.Contents
	head.HasLog, head.HasDB, head.MemberID = true, true, "9"
	if j := judgeUnrecorded(unrecordedFacts{settings: alone, found: head}); j.verdict != Damaged {
		t.Errorf("with only the head of a log: %+v", j)
	}
}

func TestWhatAnEmptyMemberDoes(t *testing.T) {
	own := listed(1).PeerURLs
	says := func(id uint64, leads bool, members ...etcddir.Peer) etcd.Answer {
		a := etcd.Answer{URL: listed(id).PeerURLs[0], ClusterID: "c", Members: members, Empty: members == nil}
		if leads {
			a.Leader = &etcd.Leader{}
		}
		return a
	}
	unstarted, added := etcddir.Peer{ID: 1, Name: "m1", PeerURLs: own}, etcddir.Peer{ID: 9, PeerURLs: own}
	for name, c := range map[string]struct {
		answers []etcd.Answer
		state   string
		want    string
	}{
		"all are silent":                      {nil, "new", "waits"},
		"one is empty, and one silent":        {[]etcd.Answer{says(2, false)}, "new", "waits"},
		"all are empty":                       {[]etcd.Answer{says(2, false), says(3, false)}, "new", "starts"},
		"all are empty, and it may only join": {[]etcd.Answer{says(2, false), says(3, false)}, "existing", "waits"},
		"one is founding":                     {[]etcd.Answer{says(2, false, unstarted)}, "new", "starts"},
		"two have founded":                    {[]etcd.Answer{says(2, true, unstarted)}, "new", "joins"},
		"it has been added":                   {[]etcd.Answer{says(2, false, added)}, "new", "joins"},
		"it has run":                          {[]etcd.Answer{says(2, false), says(3, false, listed(1))}, "new", "MemberMissing"},
		"one peer is behind":                  {[]etcd.Answer{says(2, false, unstarted), says(3, false, listed(1))}, "new", "MemberMissing"},
		"it has been removed":                 {[]etcd.Answer{says(2, true, listed(2))}, "new", "MemberMissing"},
	} {
		settings := etcd.Settings{Name: "m1", PeerURLs: own, InitialCluster: "m1=http://m1:2380,m2=http://m2:2380,m3=http://m3:2380", InitialClusterState: c.state}
		j := judgeUnrecorded(unrecordedFacts{settings: settings, answers: c.answers})
		got := string(j.verdict)
		switch {
		case j.waits:
			got = "waits"
		case j.joins.ID != 0:
			got = "joins"
		case got == "":
			got = "starts"
		}
		if got != c.want {
			t.Errorf("%s: got %s, want %s", name, got, c.want)
		}
	}
}
