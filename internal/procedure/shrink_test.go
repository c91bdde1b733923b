package procedure

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
)

func TestShrinkingNeverCostsTheQuorum(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		size := rapid.IntRange(1, 7).Draw(t, "members")
		view, replicas := lostFirst(size).view, rapid.Uint64Range(1, 7).Draw(t, "replicas")
		view.Source.Leader = rapid.Uint64Range(1, uint64(size)).Draw(t, "leader")
		for i := range view.Members {
			m := &view.Members[i]
			if m.Status = (cluster.Status{}); m.ID != view.Source.Leader && rapid.IntRange(0, 3).Draw(t, "down") == 0 {
				m.Status, m.IsLearner = down, rapid.Bool().Draw(t, "learner")
			}
		}
		unwanted := func(m cluster.Member) bool { return m.ID > replicas }
		allServe := len(view.Serving(0)) == size
		for range 2 * size {
			step, err := decideShrink(view, unwanted)
			switch {
			case err != nil && allServe:
				t.Fatalf("a whole cluster cannot shrink: %v", err)
			case err != nil:
				return
			case step.leader.ID != 0:
				if view.Source.Leader = step.leader.ID; unwanted(step.leader) || step.leader.Status.Err != nil {
					t.Fatalf("member %d is to lead", step.leader.ID)
				}
			case step.remove.ID != 0:
				view.Members = slices.DeleteFunc(view.Members, func(m cluster.Member) bool { return m.ID == step.remove.ID })
				if !unwanted(step.remove) || step.remove.ID == view.Source.Leader || len(view.Serving(0)) <= etcddir.CountVoters(view.Peers())/2 {
					t.Fatalf("member %d is removed, and leaves %+v", step.remove.ID, view.Members)
				}
			}
		}
		if slices.ContainsFunc(view.Members, unwanted) {
			t.Fatalf("it ends with %+v", view.Members)
		}
	})
}

func TestNoOtherMemberIsRemovedWhileANewOneHasYetToStart(t *testing.T) {
	view := lostFirst(5).view
	view.Members = append(view.Members, cluster.Member{Peer: etcddir.Peer{ID: 9, IsLearner: true}, Status: down})
	for id, refused := range map[uint64]bool{1: true, 2: true, 9: false} {
		if err := CheckRemoval(view, id); (err != nil) != refused {
			t.Errorf("member %d: %v", id, err)
		}
	}
}

func TestACorruptMemberIsNamedAsWhatARemovalWaitsFor(t *testing.T) {
	view := lostFirst(3).view
	view.Members[0].Status.Alarms = []string{"CORRUPT"}
	if err := CheckRemoval(view, 2); !strings.Contains(fmt.Sprint(err), "alarm CORRUPT") {
		t.Errorf("got %v", err)
	}
}

// A set that is scaled back while it grows has a new member that will never start.
func TestAnUnwantedLearnerGoesFirst(t *testing.T) {
	for at := range 5 {
		view := lostFirst(4).view
		view.Members = slices.Insert(view.Members, at, cluster.Member{Peer: etcddir.Peer{ID: 9, IsLearner: true}, Status: down})
		if step, err := decideShrink(view, func(m cluster.Member) bool { return m.ID == 1 || m.ID == 9 }); step.remove.ID != 9 {
			t.Errorf("listed at %d: member %d goes first; %v", at, step.remove.ID, err)
		}
	}
}
