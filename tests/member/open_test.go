package member

import (
	"bytes"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"go.etcd.io/bbolt"

	"github.com/mountgate/mountgate/internal/verdict"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// A wrong hold is an outage. All of these open.

// endOfLog returns where the zeros begin that the newest segment was made with.
func (r *rig) endOfLog() (path string, end int64) {
	path = r.segments()[len(r.segments())-1]
	return path, int64(len(bytes.TrimRight([]byte(Read(r.t, path)), "\x00")))
}

func TestTornTail(t *testing.T) {
	each(t, func(r *rig) {
		r.us.Stop()
		r.opens()
		path, end := r.endOfLog()
		// A record of 2 KiB, of which one sector was written.
		overwrite(r.t, path, (end+7)&^7, append([]byte{0, 8, 0, 0, 0, 0, 0, 0}, bytes.Repeat([]byte{8, 2}, 200)...))
		r.comesBack()
		Contains(r.t, Names(r.t, filepath.Dir(path)), ".broken")
	})
}

// This etcd flushes nothing, which holds open the moment between a write and its flush.
func TestMarkIsNeverAheadOfTheDisk(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.us.flags = append(r.us.flags, "--unsafe-no-fsync")
	r.us.Stop()
	for _, killedFirst := range []bool{false, true} {
		r.start(r.us)
		if r.write(5); killedFirst {
			r.us.Kill()
		}
		r.opens()
		Shutdown(t, r.DataDir)
		r.us.Kill()
		r.Reboot()
		r.disk.UntilFree()
		r.opens()
	}
}

func TestAllPeersDownOrHanging(t *testing.T) {
	r := three(t)
	for _, p := range r.all() {
		p.Kill()
	}
	hanging, err := net.Listen("tcp", strings.TrimPrefix(r.others[0].peerURL, "http://"))
	Must(t, err)
	r.Reboot()
	r.opens()
	Must(t, hanging.Close())
	r.start(r.all()...)
	r.haveAll(r.us)
}

func TestDefragmentation(t *testing.T) {
	each(t, func(r *rig) {
		r.Start()
		for range 3 {
			r.us.Etcdctl(r.t, "defrag")
			r.opens()
		}
		Lacks(r.t, r.Log(), "Member")
		r.comesBack()
	})
}

func TestSegmentsPurged(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd", "--snapshot-count=10", "--max-wals=1")
	early := Read(t, r.mark())
	r.Start()
	for i := 0; len(r.segments()) < 2 || i%15 != 0; i++ {
		Must(t, r.us.Put("bulk", strings.Repeat("x", 1<<20)))
	}
	r.write(25)
	r.opens()
	r.us.Stop()
	first := r.segments()[0]
	r.start(r.us) // it purges as it starts
	Eventually(t, "the purge", func() error { return Expect(r.segments()[0] != first, true) })
	Lacks(t, r.Log(), "Member")
	r.comesBack()

	// The member has run on with no gate, and is then copied.
	r.us.Kill()
	r.putBack(r.copyOf(r.us))
	Write(t, r.mark(), early)
	r.opens()
}

func TestUpgradeOfEtcd(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, Programs["3.4"], "--snapshot-count=20")
	for version, next := range []string{"etcd-3.5", "etcd", "etcd-3.7"} {
		Eventually(t, "the cluster's version", func() error {
			return Expect(strings.Contains(Scrape(t, strings.TrimPrefix(r.us.URL, "http://")), fmt.Sprintf(`cluster_version="3.%d`, 4+version)), true)
		})
		r.write(25)
		r.program = next
		r.comesBack()
	}
}

// The test may not set the kernel's clock, so it sets every time that a jump would have left.
func TestClockThatJumps(t *testing.T) {
	each(t, func(r *rig) {
		for _, years := range []int{10, -10} {
			r.us.Kill()
			Run(r.t, "find", r.StateDir, r.DataDir, "-exec", "touch", "-h", "-d", time.Now().AddDate(years, 0, 0).Format(time.RFC3339), "{}", "+")
			r.comesBack()
		}
		marks, _ := filepath.Glob(r.StateDir + "/host/records/*.json")
		Lacks(r.t, Read(r.t, marks[0]), time.Now().Format(time.DateOnly))
	})
}

func TestLostRecord(t *testing.T) {
	each(t, func(r *rig) {
		marks, _ := filepath.Glob(r.StateDir + "/host/records/*.json")
		Must(r.t, os.Remove(marks[0]))
		r.comesBack()
		r.us.Kill()
		r.Reboot()
		Must(r.t, os.RemoveAll(r.StateDir))
		r.comesBack()
		r.us.Kill()
		r.wipe()
		r.holds(verdict.Missing)
	})
}

// readd removes our member and adds it again, and returns the flags that it must be given.
func (r *rig) readd() []string {
	id := regexp.MustCompile(`(\w+), \w+, \w*, ` + r.us.peerURL).FindStringSubmatch(r.others[0].Etcdctl(r.t, "member", "list"))[1]
	r.others[0].Etcdctl(r.t, "member", "remove", id)
	time.Sleep(time.Second) // a new id is made from the time, in seconds
	r.others[0].Etcdctl(r.t, "member", "add", "a", "--peer-urls", r.us.peerURL)
	return []string{"--initial-cluster=" + r.initialCluster(), "--initial-cluster-state=existing"}
}

// A member that has applied its own removal lists only the others, which must still be asked.
func TestRemovedWhileItRan(t *testing.T) {
	r := three(t)
	id := r.Status().Member.MemberID
	r.us.Stop()
	// Whether it applies the removal before it is cut off is a race, so the test does it.
	db, err := bbolt.Open(r.db(), 0o600, nil)
	Must(t, err)
	Must(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("members")).Delete([]byte(id)) }))
	Must(t, db.Close())
	r.opens()
	r.write(1)
	r.wipe()
	r.holds(verdict.Missing, "its peers have a quorum")
}

// kubeadm reset and join do the same.
func TestRemovedAndAddedByHand(t *testing.T) {
	r := three(t)
	r.us.Kill()
	r.write(1)
	r.wipe()
	flags := r.readd()
	r.holds(verdict.Missing, "is set to bootstrap a cluster of its own")
	r.us.flags = flags
	r.declare()
	r.Do("host", "--once")
	r.start(r.us)
	r.comesBack()

	// And while no daemon watches.
	r.us.Kill()
	r.write(1)
	r.wipe()
	r.readd()
	r.start(r.us)
	r.comesBack()
}

func TestFirstJoinThatFailed(t *testing.T) {
	each(t, func(r *rig) {
		joiner := &rig{t: r.t, program: r.program, Host: NewHost(r.t, NewDiskOfSize(r.t, 1<<30))}
		joiner.us, joiner.others, joiner.writes = newPeer("d", joiner.DataDir, nil), r.all(), r.writes
		joiner.us.flags = []string{"--initial-cluster=" + joiner.initialCluster(), "--initial-cluster-state=existing"}
		joiner.declare()
		joiner.opens()
		joiner.launch(joiner.us) // nobody has added it
		Equal(r.t, "it fails", joiner.us.Wait() != 0, true)
		Contains(r.t, Names(r.t, filepath.Dir(joiner.db())), "db")
		joiner.opens()
		joiner.wipe()
		joiner.opens()

		r.us.Etcdctl(r.t, "member", "add", "d", "--peer-urls", joiner.us.peerURL)
		joiner.opens()
		joiner.start(joiner.us)
		joiner.comesBack()
	})
}

func TestResetAndInit(t *testing.T) {
	each(t, func(r *rig) {
		ca := r.Dir + "/pki/ca.crt"
		Write(r.t, ca, newCA(r.t))
		plain := r.us.flags
		r.us.Kill()
		r.us.flags = append([]string{"--peer-trusted-ca-file=" + ca}, plain...)
		r.declare()
		r.opens()
		r.killOthers()

		r.wipe()
		r.Fails("host --once", "MemberMissing")
		Write(r.t, ca, newCA(r.t)) // that alone is no new cluster
		r.holds(verdict.Missing)
		Run(r.t, "find", filepath.Dir(r.Manifest), filepath.Dir(ca), "-mindepth", "1", "-delete")
		r.Fails("host --once", "run kubeadm init or join")

		Write(r.t, ca, newCA(r.t))
		r.declare()
		r.opens()
		r.opens()
		r.us.flags, r.others = plain, nil
		r.start(r.us)
		r.write(1)
		r.comesBack()
	})
}

func TestAnEtcdThatHasMovedOffTheVolumeIsNotHeld(t *testing.T) {
	r := one(t)
	r.us.Kill()
	r.us.dir = r.Dir + "/elsewhere"
	Run(t, "cp", "-a", r.DataDir, r.us.dir)
	Must(t, os.RemoveAll(r.DataDir+"/member"))
	r.declare()
	r.Do("host", "--once")
	Equal(t, "it warns", Warns(r.Status(), "Ungated") && Warns(r.Status(), verdict.Missing), true)
}

func TestTheLastOfThreeToBootstrapIsNotHeld(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, program: "etcd", Host: NewHost(t, NewDiskOfSize(t, 1<<30))}
	r.us, r.others = newPeer("a", r.DataDir, nil), []*peer{newPeer("b", Dir(t), nil), newPeer("c", Dir(t), nil)}
	for _, p := range r.all() {
		p.flags = []string{"--initial-cluster=" + r.initialCluster()}
	}
	r.start(r.others...)
	r.write(20)
	r.declare()
	r.opens()
	r.start(r.us)
	r.haveAll(r.us)
}
