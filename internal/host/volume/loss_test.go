package volume

import (
	"testing"

	"github.com/mountgate/mountgate/internal/etcddir"
)

func TestJudge(t *testing.T) {
	had := etcddir.Member{Path: ".", MemberID: "m", ClusterID: "c", DBBirth: "1", WALBirth: "1"}
	empty := etcddir.Member{Path: ".", MemberID: "m", ClusterID: "c", DBBirth: "2", WALBirth: "2"}
	added := etcddir.Member{Path: ".", MemberID: "n", ClusterID: "c", DBBirth: "2", WALBirth: "2"}
	foreign := etcddir.Member{Path: ".", MemberID: "n", ClusterID: "d", DBBirth: "2", WALBirth: "2"}
	running := func(m etcddir.Member) etcddir.Member {
		m.Running = true
		return m
	}
	aside, known := had, sightingOf(&had, "keys:ca")
	aside.Path = "old"
	for name, c := range map[string]struct {
		known   *sighting
		wasLost bool
		members etcddir.Members
		ca      string
		want    fate
	}{
		"none, ever":                        {nil, false, nil, "", undecided},
		"the first":                         {nil, false, etcddir.Members{had}, "", intact},
		"the same":                          {known, false, etcddir.Members{had}, "keys:ca", intact},
		"the same, under a new CA":          {known, false, etcddir.Members{had}, "keys:new", intact},
		"a copy that adopt made":            {idsOf(&had), false, etcddir.Members{empty}, "", intact},
		"wiped":                             {known, false, nil, "keys:ca", lost},
		"started empty under its old ids":   {known, false, etcddir.Members{running(empty)}, "keys:ca", lost},
		"started empty beside the old one":  {known, false, etcddir.Members{running(empty), aside}, "keys:ca", lost},
		"another cluster's":                 {known, false, etcddir.Members{foreign}, "keys:ca", lost},
		"known only to have been there":     {unseen(), false, etcddir.Members{had}, "", lost},
		"put back, and not yet started":     {known, true, etcddir.Members{had}, "keys:ca", undecided},
		"put back, and running":             {known, true, etcddir.Members{running(had)}, "keys:ca", intact},
		"kubeadm reset, then init":          {known, true, etcddir.Members{empty}, "keys:new", replaced},
		"wiped, with the CA unreadable":     {known, false, etcddir.Members{empty}, "", lost},
		"removed and added again":           {known, true, etcddir.Members{added}, "keys:ca", replaced},
		"a join, after one that had failed": {&sighting{DBBirth: "1"}, false, etcddir.Members{added}, "", replaced},
	} {
		if got, _ := judge(c.known, c.wasLost, sight{members: c.members, ca: c.ca}); got != c.want {
			t.Errorf("%s: got fate %d, want %d", name, got, c.want)
		}
	}
}
