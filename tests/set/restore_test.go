package set

import (
	"cmp"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/statefulset"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestAServingSetGoesBackToABackup(t *testing.T) {
	s := withKey(newSet(t), 3)
	r := s.Pods[1].PlanRestore()
	Must(t, s.Pods[0].Put("key", "later"))
	before := s.Pods[0].Standing(t).Header.Revision
	s.Pods[2].Kill() // it learns of the restore only once that is done
	s.Replicas = 3
	s.Ask(r)
	for _, p := range s.Pods[:2] {
		Within(t, Patience, p.Name, func() error {
			value, err := p.Get("key")
			return cmp.Or(err, Expect(value, "first"), p.Ready())
		})
	}
	r.Done = true
	s.Ask(r)
	s.Scale(3).UntilRestored(r)
	for _, p := range s.Pods {
		p.Expect(t, "key", "first")
		Equal(t, "old data is set aside on "+p.Name, hasSetAside(p), true)
	}
	Equal(t, "the revision has risen", s.Pods[0].Standing(t).Header.Revision > before, true)
	s.API.UntilHas(events, `"reason":"Restored"`)
}

func TestTheLastSurvivorRestoresTheSet(t *testing.T) {
	s := newSet(t)
	s.Env = append(s.Env, "ETCD_BACKEND_BATCH_INTERVAL=1h")
	withKey(s, 3).API.UntilHas(entries, "data-etcd-0", "data-etcd-1")
	survivor := s.Pods[2]
	// Its WAL gets the write at once. That it is committed is written only with the next one.
	Must(t, survivor.Put("last", "acknowledged"))
	survivor.Kill()
	s.Pods[0].Kill()
	s.Pods[1].Kill()
	s.Pods[0].NewClaim()
	s.Pods[1].NewClaim()
	s.Scale(3).Pods[0].UntilHeld("It cannot be replaced yet")
	_, err := Call[statefulset.Survivor](s.Pods[0], statefulset.CallSurvivor, "")
	Contains(t, fmt.Sprint(err), "does not show a valid member")
	r := survivor.PlanToGoOn()
	survivor.Kill() // a restart is no write
	s.Ask(r)
	s.Scale(3).UntilRestored(r)
	s.Pods[0].Expect(t, "key", "first")
	s.Pods[0].Expect(t, "last", "acknowledged")
}

func TestASurvivorWhoseEtcdCannotRunRestoresTheSet(t *testing.T) {
	s := withKey(newSet(t), 1)
	p := s.Pods[0]
	p.Kill()
	s.Program = "false"
	p.Start().UntilWarned(statefulset.EtcdExited)
	r := p.PlanToGoOn()
	p.Kill()
	s.Program = "etcd"
	s.Ask(r)
	s.Scale(1).UntilRestored(r)
	p.Expect(t, "key", "first")
}

func TestAnExportIsDeletedOnceNoRestoreNeedsIt(t *testing.T) {
	s := withKey(newSet(t), 1)
	p := s.Pods[0]
	r := p.PlanToGoOn()
	_, err := Call[struct{}](p, statefulset.CallDiscard, p.PlanRestore().Snapshot)
	Contains(t, fmt.Sprint(err), "is no name of an export")
	s.Ask(r)
	s.UntilRestored(r)
	_, err = Call[struct{}](p, statefulset.CallDiscard, r.Snapshot)
	Must(t, err)
	Contains(t, Names(t, p.BackupDir), r.Snapshot)

	r.Done = true
	s.Ask(r)
	Run(t, "touch", "-d", "2 hours ago", p.BackupDir+"/"+r.Snapshot)
	p.Kill()
	s.Scale(1).UntilWhole(nil)
	Eventually(t, "the file to go", func() error {
		saved, err := Call[time.Time](p, statefulset.CallSaved, r.Snapshot)
		return cmp.Or(err, Expect(saved.IsZero(), true))
	})
}

// The request stays pending here, as if kubectl had been interrupted.
func TestARestoreIsNeverRepeated(t *testing.T) {
	s := withKey(newSet(t), 1)
	p := s.Pods[0]
	r := p.PlanRestore()
	s.Ask(r)
	s.UntilRestored(r)
	Must(t, p.Put("key", "since"))
	p.Kill()
	s.Scale(1).UntilWhole(nil)
	p.Expect(t, "key", "since")
	s.API.UntilHas(entries, r.ClusterID)

	wipe(t, p)
	p.Start().UntilHeld("MemberMissing")
	p.NewClaim().Start().UntilHeld("has been replaced. To give it up")
	Equal(t, "the new claim holds", Names(t, p.Dir), "mountgate")
}

func TestARestoreThatCannotGoAheadIsCancelled(t *testing.T) {
	s := withKey(newSet(t), 1)
	p := s.Pods[0]
	for name, spoil := range map[string]func(*statefulset.Restore){
		"has taken writes since": func(r *statefulset.Restore) { *r = p.PlanToGoOn() },
		"is corrupt":             func(r *statefulset.Restore) { Must(t, os.Truncate(p.BackupDir+"/"+r.Snapshot, 8192+32)) },
		"is no name of a backup": func(r *statefulset.Restore) { r.Snapshot = "../" + r.Snapshot },
	} {
		r := p.PlanRestore()
		spoil(&r)
		Must(t, p.Put("key", name))
		s.Ask(r)
		p.UntilHeld(name)
		r.Cancelled = true
		s.Ask(r)
		s.UntilWhole(nil)
		p.Expect(t, "key", name)
	}
}

func TestAPodThatWasSilentAtTheCancelGivesItsRestoredMemberUp(t *testing.T) {
	s := withKey(newSet(t), 3)
	source, old := s.Pods[0], s.Pods[0].Standing(t).Header.ClusterID
	r := source.PlanRestore()
	Must(t, source.Put("key", "later"))
	for _, p := range s.Pods[1:] {
		p.Expect(t, "key", "later")
		p.Kill()
	}
	s.Ask(r)
	Within(t, Patience, "the restored member", func() error {
		value, err := source.Get("key")
		return cmp.Or(err, Expect(value, "first"))
	})
	_, err := Call[statefulset.Backup](source, statefulset.CallBackup, statefulset.BackupRequest{})
	Must(t, err)
	source.Kill()

	r.Cancelled = true
	s.Ask(r)
	source.Start().UntilHeld("which has been cancelled. It rejoins the others")
	status, err := Call[statefulset.PodStatus](source, statefulset.CallStatus, struct{}{})
	Must(t, err)
	Equal(t, "it counts as a survivor", status.HasData, false)
	Contains(t, status.Backups[len(status.Backups)-1].Doubt, "given up")
	s.Scale(3).UntilWhole(nil)
	source.Expect(t, "key", "later")
	Equal(t, "its cluster", source.Standing(t).Header.ClusterID, old)
}

func TestAFollowerThatCouldNotSetItsMemberAsideDoesNotStartIt(t *testing.T) {
	s := withKey(newSet(t), 3)
	r, follower := s.Pods[0].PlanRestore(), s.Pods[2]
	Run(t, "chattr", "+i", follower.Dir+"/member")
	s.Ask(r)
	follower.UntilHeld("operation not permitted")
	follower.Kill()
	follower.Start().UntilHeld("operation not permitted")
	Run(t, "chattr", "-i", follower.Dir+"/member")
	s.UntilRestored(r)
	follower.Expect(t, "key", "first")
}
