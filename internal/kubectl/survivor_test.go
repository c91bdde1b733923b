package kubectl

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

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

// slowKubectl logs its calls, and never ends the one that saves a snapshot.
const slowKubectl = `#!/bin/sh
echo "$*" >>"$0.log"
case "$*" in
*'survivor ""') echo '{"end": {"term": 1, "commit": 1}}' ;;
*survivor*) exec sleep 600 ;;
*) echo '{}' ;;
esac
`

func TestAnInterruptedSaveLeavesNoCopyOnTheClaim(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/kubectl", []byte(slowKubectl), 0o700); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	name := statefulset.ExportName("etcd-0", true)
	hasCalled := func(verb string) bool {
		log, _ := os.ReadFile(dir + "/kubectl.log")
		return strings.Contains(string(log), verb+` "`+name+`"`)
	}
	ctx, interrupt := context.WithCancel(t.Context())
	go func() {
		for ctx.Err() == nil && !hasCalled(statefulset.CallSurvivor) {
			time.Sleep(10 * time.Millisecond)
		}
		interrupt()
	}()
	r := Report{Pods: []Pod{{Name: "etcd-0", Wanted: true, Status: statefulset.PodStatus{HasData: true}}}}
	request, _, err := new(session).snapshotOfSurvivor(ctx, r)
	if err == nil || !strings.Contains(err.Error(), "interrupted") || request.Snapshot != "" || !hasCalled(statefulset.CallDiscard) {
		t.Errorf("got %q and %v; discarded: %t", request.Snapshot, err, hasCalled(statefulset.CallDiscard))
	}
}
