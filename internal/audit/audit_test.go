package audit

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/outcome"
)

func TestAFlappingDiskPushesNoCommandOut(t *testing.T) {
	log := In(t.TempDir())
	log.Begin("etcd-main", "restore", "alice", strings.Repeat("\x00", 10*maxText))(Ending{Outcome: outcome.Done, Result: "Restored."})
	for i := range 2 * keep {
		log.NoteGate("etcd-main", []string{"DeviceMissing", ""}[i%2], strings.Repeat("<", 10*maxText))
		In(filepath.Dir(log.files.Dir)).NoteGate("etcd-main", []string{"DeviceMissing", ""}[i%2], "the same, seen by another process")
	}
	events, err := log.Events()
	if err != nil || len(events) != keep+1 || events[0].Who != "alice" || events[0].Outcome != outcome.Done || events[keep].Action != Open || events[keep-1].Action != Hold {
		t.Fatalf("got %d events (%v), the first of which is %v", len(events), err, events[:min(len(events), 1)])
	}
}
