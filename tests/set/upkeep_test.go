package set

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/statefulset"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestASetIsDefragmentedAndCleaned(t *testing.T) {
	s := withKey(newSet(t), 3)
	first, last := s.Pods[0], s.Pods[2]
	first.Raise(t, "NOSPACE")
	_, err := Call[statefulset.Plan](first, statefulset.CallDefrag, statefulset.Defrag{FreeBytes: map[string]int64{"etcd-1": 1}})
	Contains(t, fmt.Sprint(err), "the disk of etcd-1")
	done, err := Call[statefulset.Plan](first, statefulset.CallDefrag, statefulset.Defrag{By: "alice"})
	Must(t, err)
	Contains(t, strings.Join(done.Text, "\n"), "3 members", "NOSPACE is cleared")
	s.API.UntilHas(events, "Defragmented", "alice")

	_, err = Call[statefulset.Plan](last, statefulset.CallRejoin, statefulset.Rejoin{})
	Must(t, err)
	s.UntilWhole(nil)
	Eventually(t, "the plan", func() error {
		_, err := Call[statefulset.Plan](last, statefulset.CallClean, statefulset.Clean{DryRun: true})
		return err
	})
	Equal(t, "old data after a dry run", hasSetAside(last), true)
	_, err = Call[statefulset.Plan](last, statefulset.CallClean, statefulset.Clean{By: "alice"})
	Must(t, err)
	Equal(t, "old data", hasSetAside(last), false)
}

func TestAPodWarnsOfAClaimThatFillsUp(t *testing.T) {
	p := withKey(newSet(t), 1).Pods[0]
	warnings := func() string {
		status, err := Call[statefulset.PodStatus](p, statefulset.CallStatus, struct{}{})
		Must(t, err)
		return fmt.Sprint(status.Warnings)
	}
	Lacks(t, warnings(), "LowSpace")
	free, err := room.Free(p.Dir)
	Must(t, err)
	Run(t, "fallocate", "-l", fmt.Sprint(free-room.Low/2), p.Dir+"/filler")
	Contains(t, warnings(), "LowSpace", "kubectl edit -n default pvc/data-etcd-0")
}

func TestAPodDeletesItsBackupsFromBeforeARestore(t *testing.T) {
	s := withKey(newSet(t), 1)
	p := s.Pods[0]
	r := p.PlanRestore()
	s.Ask(r)
	s.UntilRestored(r)
	r.Done = true
	s.Ask(r)
	status, err := Call[statefulset.PodStatus](p, statefulset.CallStatus, struct{}{})
	Must(t, err)
	Contains(t, fmt.Sprint(status.HasEarlierBackups, status.Warnings), "true", "kubectl mountgate clean -n default etcd --earlier-backups")
	Eventually(t, "a plain clean", func() error {
		_, err := Call[statefulset.Plan](p, statefulset.CallClean, statefulset.Clean{})
		return err
	})
	Contains(t, Names(t, p.BackupDir), r.Snapshot)
	_, err = Call[statefulset.Plan](p, statefulset.CallClean, statefulset.Clean{EarlierBackups: true})
	Must(t, err)
	Lacks(t, Names(t, p.BackupDir), r.Snapshot)
	status, err = Call[statefulset.PodStatus](p, statefulset.CallStatus, struct{}{})
	Must(t, err)
	Equal(t, "earlier backups, and all", fmt.Sprint(status.HasEarlierBackups, len(status.Backups)), "false 1")
}
