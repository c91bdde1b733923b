package member

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/verdict"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// The rows of the verdict table that hold.

func TestWipedMember(t *testing.T) {
	each(t, func(r *rig) {
		r.us.Kill()
		whole := r.copyOf(r.us)
		r.wipe()
		if r.others == nil {
			r.holds(verdict.Missing, "holds no member", "mountgate restore etcd-main", "mountgate accept etcd-main")
		} else {
			r.write(1) // they have a leader
			r.holds(verdict.Missing, "its peers have a quorum", "To take the data from them, run:\n  mountgate rejoin etcd-main")
			r.killOthers()
			r.holds(verdict.Missing, "no peer answers", "wait for the peers")
			r.start(r.others...)
		}
		Contains(r.t, r.Says(), "hold: etcd's directory is immutable")
		r.Fails("release etcd-main", "MemberMissing")
		r.putBack(whole)
		r.comesBack()
	})
}

func TestBlankDiskAfterForget(t *testing.T) {
	each(t, func(r *rig) {
		r.us.Kill()
		r.Reboot()
		Link(r.t, NewDisk(r.t).Path, r.Device)
		plan := r.Do("forget", "etcd-main")
		Contains(r.t, plan, "held down as MemberMissing")
		Lacks(r.t, plan, "start EMPTY")
		r.holds(verdict.Missing)
	})
}

func TestAdoptOfAnEmptyDisk(t *testing.T) {
	each(t, func(r *rig) {
		r.us.Kill()
		r.Reboot()
		empty := NewDisk(r.t).Mkfs("ext4")
		Link(r.t, empty.Path, r.Device)
		r.Fails("adopt etcd-main --fs-uuid "+empty.UUID(), "MemberMissing")
		r.holds(verdict.Missing)
	})
}

func TestReimagedNode(t *testing.T) {
	r := three(t)
	r.us.Kill()
	r.write(1)
	r.Reboot()
	Must(t, os.RemoveAll(r.StateDir))
	Link(t, NewDisk(t).Path, r.Device)
	r.us.flags = []string{"--initial-cluster=" + r.initialCluster(), "--initial-cluster-state=existing"}
	r.declare()
	r.holds(verdict.Missing, "its peers have a quorum")
	r.killOthers()
	r.holds(verdict.Missing, "no peer answers")
}

func overwrite(t T, path string, offset int64, data []byte) {
	f, err := os.OpenFile(path, os.O_WRONLY, 0)
	Must(t, err)
	defer f.Close()
	_, err = f.WriteAt(data, offset)
	Must(t, err)
}

func (r *rig) segments() []string {
	paths, _ := filepath.Glob(r.us.dir + "/member/wal/*.wal")
	return paths
}

func (r *rig) db() string { return r.us.dir + "/member/snap/db" }

func (r *rig) damages(oldDB string) map[string]func() {
	return map[string]func(){
		"etcd would drop all that was flushed": func() { overwrite(r.t, r.segments()[0], 4096, make([]byte, 512)) },
		"broken before its tail":               func() { overwrite(r.t, r.segments()[0], 4096, bytes.Repeat([]byte{0x55}, 512)) },
		"a WAL, and no database":               func() { Must(r.t, os.Remove(r.db())) },
		"a database, and no WAL":               func() { Must(r.t, os.RemoveAll(r.us.dir+"/member/wal")) },
		"no valid meta page":                   func() { overwrite(r.t, r.db(), 0, make([]byte, 8192)) },
		"is cut short":                         func() { Must(r.t, os.Truncate(r.db(), 8192)) },
		"behind its snapshot":                  func() { Run(r.t, "cp", oldDB, r.db()) },
	}
}

// everyDamage must be found, and the whole member must then open again.
func (r *rig) everyDamage() {
	r.us.Stop()
	young := r.copyOf(r.us)
	r.start(r.us)
	r.write(60)
	r.us.Stop()
	r.opens()
	whole := r.copyOf(r.us)
	for words, damage := range r.damages(young + "/snap/db") {
		damage()
		r.Fails("host --once", "MemberDamaged", words)
		r.cannotStart()
		r.putBack(whole)
		r.opens()
	}
}

func TestDamagedMember(t *testing.T) {
	each(t, func(r *rig) {
		r.everyDamage()
		r.comesBack()
	}, "--snapshot-count=20")
}

// A tool that locks the database looks like a running etcd.
func TestDamageOutlastsALockOnTheDatabase(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.us.Stop()
	overwrite(t, r.db(), 0, make([]byte, 8192))
	r.Fails("host --once", "MemberDamaged")
	db, err := os.Open(r.db())
	Must(t, err)
	defer db.Close()
	Must(t, unix.Flock(int(db.Fd()), unix.LOCK_EX))
	r.Fails("host --once", "MemberDamaged", "no valid meta page")
}

func TestForeignMember(t *testing.T) {
	each(t, func(r *rig) {
		r.us.Kill()
		stranger := &peer{dir: Dir(r.t)}
		Seed(r.t, stranger.dir, "another cluster's")
		Run(r.t, "cp", stranger.dir+"/member/snap/db", r.db())
		r.holds(verdict.Foreign, "lists none of this cluster's members")
		foreign := []*peer{stranger}
		if r.others != nil {
			r.others[0].Kill()
			// Until then it may still claim a quorum, and the advice is to rejoin.
			Eventually(r.t, "the last peer to lose its leader", func() error { return Expect(r.others[1].Standing(r.t).Leader, 0) })
			foreign = append(foreign, r.others[0])
		}
		for _, p := range foreign {
			r.putBack(r.copyOf(p))
			r.holds(verdict.Foreign, "not this node's", "mountgate accept etcd-main")
		}
	})
}

func TestOlderCopyOfTheDisk(t *testing.T) {
	each(t, func(r *rig) {
		r.us.Kill()
		r.Reboot()
		old := r.disk.Clone()
		r.comesBack()
		r.write(3)
		r.opens()
		plug := func(disk *Disk) {
			r.us.Kill()
			r.Reboot()
			Link(r.t, disk.Path, r.Device)
		}
		plug(old)
		r.holds(verdict.Stale, "but was last seen at term")
		Contains(r.t, r.Says(), "Rollback")
		plug(r.disk)
		r.comesBack()
		Lacks(r.t, r.Says(), "Rollback")

		plug(old)
		r.Fails("adopt etcd-main", "MemberStale") // it says whose disk it is, and no more
	})
}

// The copy is newer than the mark, so only the leader knows.
func TestBehindWhatTheLeaderWasTold(t *testing.T) {
	r := three(t)
	r.us.Kill()
	r.write(1)
	old := r.copyOf(r.us)
	r.start(r.us)
	r.write(3)
	r.us.Kill()
	whole := r.copyOf(r.us)
	r.wipe()
	Run(t, "cp", "-a", old, r.us.dir)
	r.holds(verdict.Stale, "has acknowledged")
	r.killOthers()
	r.holds(verdict.Stale, "has acknowledged", "no peer answers")
	r.putBack(whole)
	r.opens()
}

func TestMachineRolledBackWithItsMark(t *testing.T) {
	r := three(t)
	r.us.Kill()
	r.write(1)
	r.opens()
	r.Reboot()
	oldDisk, oldState := r.disk.Clone(), r.Dir+"/old-state"
	Run(t, "cp", "-a", r.StateDir, oldState)
	r.comesBack()
	r.write(3)
	r.us.Kill()
	r.Reboot()
	Link(t, oldDisk.Path, r.Device)
	Must(t, os.RemoveAll(r.StateDir))
	Must(t, os.Rename(oldState, r.StateDir))
	// This reboot has kept the kernel, so the note of the last asking must first grow old.
	Eventually(t, "the leader to be asked", func() error {
		_, open := r.Try("host", "--once")
		return Expect(open, false)
	})
	r.holds(verdict.Stale, "has acknowledged")
}

func TestRestoreByHandNeedsAccept(t *testing.T) {
	each(t, func(r *rig) {
		snapshot, restored := r.Dir+"/snapshot.db", r.Dir+"/restored"
		r.us.Etcdctl(r.t, "snapshot", "save", snapshot)
		for _, p := range r.all() {
			p.Kill()
		}
		Run(r.t, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", restored, "--name=a", "--initial-cluster=a="+r.us.peerURL, "--initial-advertise-peer-urls="+r.us.peerURL)
		r.putBack(restored + "/member")
		r.Fails("host --once", "as after a restore by hand", "mountgate accept etcd-main")

		Contains(r.t, r.Do("accept", "etcd-main", "--dry-run"), "DANGER", "Nothing was changed")
		r.Fails("accept etcd-main", "add --yes")
		r.cannotStart()
		Contains(r.t, r.Do("accept", "etcd-main", "--yes"), "at term 1", "Accepted")
		r.comesBack()
		Equal(r.t, "it warns of a loss", WarnsOfLoss(r.Status()), false)

		// What was accepted once is no licence for later.
		r.us.Kill()
		r.putBack(restored + "/member")
		r.holds(verdict.Stale)
	})
}

// A restore lists every member as not started, which is no invitation to start empty.
func TestOnlyTheOthersWereRestored(t *testing.T) {
	r := three(t)
	snapshot := r.Dir + "/snapshot.db"
	r.us.Etcdctl(r.t, "snapshot", "save", snapshot)
	r.us.flags = []string{"--initial-cluster=" + r.initialCluster()}
	r.declare()
	for _, p := range r.all() {
		p.Kill()
	}
	r.wipe()
	for _, p := range r.others {
		p.dir = Dir(t)
		Run(t, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", p.dir, "--name", p.name, "--initial-cluster", r.initialCluster(), "--initial-advertise-peer-urls", p.peerURL)
	}
	r.start(r.others...)
	r.write(1)
	r.holds(verdict.Missing)
}

func TestAcceptOfAnEmptyStart(t *testing.T) {
	each(t, func(r *rig) {
		for range 2 {
			r.us.Kill()
			r.wipe()
			r.Fails("host --once", "MemberMissing")
			Contains(r.t, r.Do("accept", "etcd-main", "--yes"), "EMPTY")
			r.opens()
			r.killOthers()
			r.start(r.us)
			r.opens()
		}
	})
}

func TestStatusShowsTheMember(t *testing.T) {
	r := three(t)
	r.write(2)
	r.opens()
	before := r.Status().Member
	r.write(2)
	now := r.Status().Member
	Equal(t, "its name", now.Name, "a")
	Equal(t, "its mark", now.Mark, before.Mark)
	Equal(t, "it has moved on", before.Position.Behind(now.Position), true)
	Contains(t, r.us.Etcdctl(r.t, "member", "list"), now.MemberID+", started, a,")
	Contains(t, r.Says(), fmt.Sprintf(`"a" is at term %d`, now.Position.Term), fmt.Sprintf("last recorded at term %d", now.Position.Term))
}

func TestEveryReleaseOfEtcd(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.5", "3.7"} {
		t.Run(version, func(t *testing.T) {
			r := newRig(t, 3, Programs[version], "--snapshot-count=20")
			r.everyDamage()
			r.write(1)
			old := r.copyOf(r.us)
			r.comesBack()
			r.write(3)
			r.us.Kill()
			r.putBack(old)
			r.holds(verdict.Stale, "its peers have a quorum")
			r.putBack(r.copyOf(r.others[0]))
			r.Fails("host --once", "MemberForeign")
			r.Do("pause", "etcd-main")
			r.wipe()
			r.Do("resume", "etcd-main")
			r.holds(verdict.Missing)
		})
	}
}
