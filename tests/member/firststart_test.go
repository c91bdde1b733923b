package member

import (
	"os/exec"
	"testing"

	"github.com/mountgate/mountgate/internal/verdict"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// newGate is a rig on which no etcd has run yet.
func newGate(t *testing.T, program string) *rig {
	t.Parallel()
	r := &rig{t: t, disk: NewDiskOfSize(t, 1<<30), program: program}
	r.Host = NewHost(t, r.disk)
	r.us = newPeer("a", r.DataDir, nil)
	return r
}

func (r *rig) cutFirstStart(walDir string) {
	r.us.flags = append(r.us.flags, "--initial-cluster="+r.initialCluster())
	r.declare()
	r.opens()
	CutFirstStart(r.t, exec.Command(r.program, r.us.args(r.us.dir)...), walDir)
}

func (r *rig) beginsAgain() {
	Contains(r.t, r.Do("accept", "etcd-main", "--yes"), "empty WAL")
	r.opens()
	r.start(r.us)
	r.write(2)
	r.comesBack()
}

func TestAcceptUndoesAFirstStartThatWasCutShort(t *testing.T) {
	t.Parallel()
	for version, program := range Programs {
		t.Run(version, func(t *testing.T) {
			r := newGate(t, program)
			r.cutFirstStart(r.DataDir + "/member/wal")
			r.holds(verdict.Damaged, "was cut short", "mountgate accept etcd-main")
			r.beginsAgain()
		})
	}
}

func TestAFirstStartCutShortOnAVolumeWithOnlyTheWAL(t *testing.T) {
	r := newGate(t, "etcd")
	r.us = newPeer("a", r.Dir+"/elsewhere", []string{"--wal-dir=" + r.DataDir + "/wal"})
	r.cutFirstStart(r.DataDir + "/wal")
	r.Fails("host --once", "was cut short")
	r.beginsAgain()
}

func TestAnEmptyWALBesideADatabaseWithDataIsNoFirstStart(t *testing.T) {
	r := newGate(t, "etcd")
	r.us = newPeer("a", r.Dir+"/elsewhere", []string{"--wal-dir=" + r.DataDir + "/wal"})
	r.cutFirstStart(r.DataDir + "/wal")
	used := Dir(t)
	Seed(t, used, "data")
	Run(t, "cp", used+"/member/snap/db", r.db())
	r.Fails("host --once", "(MemberDamaged)", "the database, which lies elsewhere, has data")
	Contains(t, r.Do("accept", "etcd-main", "--yes"), "DANGER")
	Contains(t, Names(t, r.DataDir+"/wal"), ".wal")
}

func TestAnEmptyWALInThePlaceOfAMemberIsALoss(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.us.Kill()
	r.Do("pause", "etcd-main")
	r.wipe()
	CutFirstStart(t, exec.Command(r.program, r.us.args(r.us.dir)...), r.DataDir+"/member/wal")
	r.Try("resume", "etcd-main")
	r.holds(verdict.Stale)
	r.Fails("accept etcd-main --yes", "DANGER (MemberStale)", "was cut short")
	r.Fails("accept etcd-main --yes", "empty WAL", "(MemberMissing)")
	r.holds(verdict.Missing)
}
