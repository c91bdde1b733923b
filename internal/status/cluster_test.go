package status

import (
	"testing"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func TestAVerdictOutranksAHigherRevision(t *testing.T) {
	var o Overview
	for name, revision := range map[string]int64{"intact": 20, "wiped": 50, "wiped too": 50} {
		o.Members = append(o.Members, cluster.Member{Peer: etcddir.Peer{Name: name}, Status: cluster.Status{Revision: revision}, LacksData: revision < 50})
	}
	c := ClusterOf(o, "v", func(m cluster.Member, _ bool) Document {
		report := mounter.Report{ID: "v", State: mounter.StateOpen}
		if m.Name != "intact" {
			report.Warnings = []mounter.Warning{{Reason: verdict.Stale}}
		}
		return Document{HostVolumes: []mounter.Report{report}}
	})
	if c.Holder != "intact" {
		t.Errorf("the member with the data is %q: %s", c.Holder, c.Advice)
	}
}
