package kubectl

import (
	"testing"

	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/statefulset"
)

func TestTheFurthestSurvivorIsTheOneThatWouldBeElected(t *testing.T) {
	var pods []Pod
	ends := map[string]raftlog.Position{}
	add := func(name, cluster string, revision int64, end raftlog.Position) {
		pods, ends[name] = append(pods, Pod{Name: name, Status: statefulset.PodStatus{ClusterID: cluster, Revision: revision}}), end
	}
	add("has applied the most", "new", 50, raftlog.Position{Term: 3, Index: 60})
	add("has the most", "new", 40, raftlog.Position{Term: 3, Index: 61})
	add("has an old leader's tail", "new", 30, raftlog.Position{Term: 2, Index: 90})
	add("is from before a restore", "old", 20, raftlog.Position{Term: 9, Index: 900})
	winner, err := furthest(pods, func(p Pod) (statefulset.Survivor, error) { return statefulset.Survivor{End: ends[p.Name]}, nil })
	if err != nil || winner.Name != "has the most" {
		t.Errorf("the survivor that %s was chosen: %v", winner.Name, err)
	}
}
