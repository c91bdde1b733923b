package member

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// No guess lifts a hold.

func one(t *testing.T) *rig {
	t.Helper()
	t.Parallel()
	return newRig(t, 1, "etcd")
}

func newCA(t T) string { return Read(t, NewPKI(t).Dir+"/ca.crt") }

// trust gives our stopped member a CA file, and returns its path.
func (r *rig) trust(ca string) string {
	path := r.Dir + "/pki/ca.crt"
	Write(r.t, path, ca)
	r.us.flags = append([]string{"--peer-trusted-ca-file=" + path}, r.us.flags...)
	r.declare()
	r.opens()
	return path
}

func TestOtherBytesInTheCAFileAreNoNewCluster(t *testing.T) {
	r, ca := one(t), newCA(t)
	r.us.Kill()
	older := r.copyOf(r.us)
	r.start(r.us)
	r.write(3)
	r.us.Kill()
	path := r.trust(ca)
	r.wipe()
	for _, text := range []string{ca + "\n", ca + newCA(t), "# ours\r\n" + strings.ReplaceAll(ca, "\n", "\r\n"), "no certificate"} {
		Write(t, path, text)
		r.declare()
		r.refuses(verdict.Missing)
	}
	r.putBack(older)
	for _, text := range []string{ca + "\n", newCA(t)} {
		Write(t, path, text)
		r.declare()
		r.refuses(verdict.Stale)
	}
}

func TestANewCAIsNoNewClusterBesideTheOldOne(t *testing.T) {
	r := three(t)
	r.us.Kill()
	path := r.trust(newCA(t))
	r.wipe()
	Write(t, path, newCA(t))
	r.declare()
	r.holds(verdict.Missing)
}

// rollBack leaves our stopped member an older copy of itself, and returns the newest.
func (r *rig) rollBack() (newest string) {
	r.us.Kill()
	older := r.copyOf(r.us)
	r.start(r.us)
	r.write(3)
	r.us.Kill()
	r.opens()
	newest = r.copyOf(r.us)
	r.putBack(older)
	return newest
}

// byHand runs a script in the data directory, while the gate is paused.
func (r *rig) byHand(script string) {
	r.Do("pause", "etcd-main")
	Run(r.t, "sh", "-ec", `cd "$0"; `+script, r.DataDir)
	r.Do("resume", "etcd-main")
}

func TestStrayFilesAndLinksHideNothing(t *testing.T) {
	r := one(t)
	newest := r.rollBack()
	older := r.copyOf(r.us)
	for _, script := range []string{
		`cp member/wal/0*.wal member/wal/backup.wal; mkdir member/wal/old.wal`,
		`mv member real; ln -s real member`,
		`mv member/wal log; ln -s "$0/log" member/wal`,
		`mv member/snap/db db; ln -s ../../db member/snap/db`,
		`cd member/wal; for s in 0*.wal; do mv "$s" ../segment; ln -s ../segment "$s"; done`,
	} {
		for _, copied := range []string{older, newest} {
			r.byHand(`rm -rf ./*; cp -a ` + copied + ` .; ` + script)
			if copied == older {
				r.refuses(verdict.Stale)
			} else {
				r.opens()
			}
		}
	}
	r.comesBack()
	r.us.Kill()
	r.byHand(`rm -r member; ln -s /nowhere member`)
	r.holds(verdict.Unknown)
}

func (r *rig) openAsANewerEtcd() *bbolt.DB {
	db, err := bbolt.Open(r.db(), 0o600, nil)
	Must(r.t, err)
	Must(r.t, db.Update(func(tx *bbolt.Tx) error {
		return tx.Bucket([]byte("meta")).Put([]byte("storageVersion"), []byte("3.9.0"))
	}))
	return db
}

func TestAFormatThatWeDoNotKnow(t *testing.T) {
	r := one(t)
	r.us.Stop()
	older := r.copyOf(r.us)
	r.start(r.us)
	r.write(3)
	r.us.Stop()
	r.opens()
	Must(t, r.openAsANewerEtcd().Close())
	r.holds(verdict.Unknown)

	// The gate sees a program at work on the files, as after an upgrade of etcd.
	running := r.openAsANewerEtcd()
	r.Do("host", "--once")
	Must(t, running.Close())
	r.Reboot()
	r.Do("host", "--once")
	Equal(t, "it opens, and warns", r.CanStart() && Warns(r.Status(), verdict.Unknown), true)

	Run(t, "cp", "-a", older+"/wal", r.DataDir+"/member")
	r.refuses(verdict.Stale)
}

func TestALogThatEndsBeforeItsDatabase(t *testing.T) {
	r := one(t)
	r.us.Stop()
	older := r.copyOf(r.us)
	r.opens()
	r.start(r.us)
	r.write(20)
	r.us.Stop() // no gate has seen these writes
	Run(t, "cp", "-a", older+"/wal", r.DataDir+"/member")
	r.holds(verdict.Damaged)
}

func TestAnEmptyStartDoesNotOutgrowItsVerdict(t *testing.T) {
	r := one(t)
	r.us.Stop()
	older := r.copyOf(r.us)
	r.start(r.us)
	r.write(1)
	r.us.Stop()
	r.opens()
	whole := r.copyOf(r.us)
	for _, loss := range []string{`rm -r member`, `find . -type f -delete`, `cp -a ` + older + `/. member/`} {
		Run(t, "sh", "-ec", `cd "$0"; `+loss, r.DataDir)
		for range 3 { // past the mark's term, index and revision
			r.start(r.us)
			r.write(10)
			r.us.Stop()
		}
		r.holds(verdict.Stale)
		r.putBack(whole)
		r.opens()
	}
}

func TestTheRecordedRevisionIsEvidence(t *testing.T) {
	r := one(t)
	snapshot := r.Dir + "/snapshot.db"
	r.us.Etcdctl(t, "snapshot", "save", snapshot)
	r.us.Stop()
	restore := func(flags ...string) string {
		dir := Dir(t)
		Run(t, "etcdutl", slices.Concat([]string{"snapshot", "restore", snapshot, "--data-dir", dir, "--name=a", "--initial-cluster=a=" + r.us.peerURL, "--initial-advertise-peer-urls=" + r.us.peerURL}, flags)...)
		return dir + "/member"
	}
	r.putBack(restore("--bump-revision=1000000000", "--mark-compacted"))
	r.Do("accept", "etcd-main", "--yes")
	// These files have the same ids and the same log, and are written over the old ones.
	Run(t, "cp", "-a", restore(), r.DataDir)
	r.holds(verdict.Stale)
}

func TestAnEtcdThatKeepsExitingHasItsDatabaseRead(t *testing.T) {
	r := one(t)
	for i := range 40 {
		Must(t, r.us.Put(fmt.Sprint("key-", i, "."), strings.Repeat("x", 2000)))
	}
	r.us.Stop()
	whole := r.copyOf(r.us)
	for _, size := range []int{4096, 1} { // a page, and only the head of a value
		db := []byte(Read(t, r.db()))
		for _, at := range regexp.MustCompile(`\n\x07key-20\.`).FindAllIndex(db, -1) {
			overwrite(t, r.db(), int64(at[0]/size*size), make([]byte, size))
		}
		r.opens() // a normal start waits for no such read
		Eventually(t, "the verdict", func() error {
			r.launch(r.us)
			r.us.Wait()
			_, open := r.Try("host", "--once")
			return Expect(open, false)
		})
		r.holds(verdict.Damaged)
		r.putBack(whole)
		r.opens()
	}
	r.comesBack()
}

func (r *rig) mark() string {
	marks, _ := filepath.Glob(r.StateDir + "/host/records/*.json")
	return marks[0]
}

func TestANewerMarkRefuses(t *testing.T) {
	r := one(t)
	const newer = `{"version": 99}`
	r.Configure("    onLoss: warn")
	Write(t, r.mark(), newer)
	r.refuses(mounter.RecordTooNew)
	r.write(1)
	r.us.Kill()
	r.refuses(mounter.RecordTooNew)
	r.cannotStart()
	Equal(t, "the mark", Read(t, r.mark()), newer)
	r.Do("accept", "etcd-main", "--yes")
	r.comesBack()
}

func TestADamagedMarkWarnsAndThePeersAreAsked(t *testing.T) {
	r := three(t)
	r.us.Kill()
	r.write(1) // another leads
	newest := r.rollBack()
	Write(t, r.mark(), "{broken")
	r.holds(verdict.Stale)
	r.putBack(newest)
	r.Do("host", "--once")
	Equal(t, "it warns", Warns(r.Status(), mounter.RecordDamaged), true)
	r.Do("accept", "etcd-main", "--yes")
	Equal(t, "it warns after accept", Warns(r.Status(), mounter.RecordDamaged), false)
}

func TestABadSectorIsDamageThatCanBeAccepted(t *testing.T) {
	r := one(t)
	r.us.Kill()
	segment := filepath.Join(r.Staging, "data/member/wal", filepath.Base(r.segments()[0]))
	failing := func(args ...string) (string, error) {
		argv := append([]string{"-f", "-o", os.DevNull, "-P", segment, "-e", "trace=pread64", "-e", "inject=pread64:error=EIO"}, r.Command(args...).Args...)
		out, err := exec.Command("strace", argv...).CombinedOutput()
		return string(out), err
	}
	out, _ := failing("host", "--once")
	Contains(t, out, "("+string(verdict.Damaged)+")")
	r.opens() // a read that works again ends it
	_, err := failing("accept", "etcd-main", "--yes")
	Must(t, err)
}

func TestAReimagedNodeDoesNotBootstrapAmongRestoredPeers(t *testing.T) {
	r := three(t)
	snapshot := r.Dir + "/snapshot.db"
	r.us.Etcdctl(t, "snapshot", "save", snapshot)
	for _, p := range r.all() {
		p.Kill()
	}
	for _, p := range r.others {
		p.dir = Dir(t)
		Run(t, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", p.dir, "--name", p.name, "--initial-cluster", r.initialCluster(),
			"--initial-advertise-peer-urls", p.peerURL)
	}
	r.start(r.others...)
	r.Reboot()
	Must(t, os.RemoveAll(r.StateDir))
	Link(t, NewDisk(t).Path, r.Device)
	r.us.flags = []string{"--initial-cluster=" + r.initialCluster()}
	r.declare()
	r.holds(verdict.Missing)
}

func TestAnEtcdThatKeepsExitingForLackOfItsSnapshotFile(t *testing.T) {
	r := one(t)
	snapshot, restored := r.Dir+"/snapshot.db", Dir(t)
	r.us.Etcdctl(t, "snapshot", "save", snapshot)
	r.us.Stop()
	Run(t, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", restored, "--name=a", "--initial-cluster=a="+r.us.peerURL, "--initial-advertise-peer-urls="+r.us.peerURL)
	r.putBack(restored + "/member")
	r.Do("accept", "etcd-main", "--yes")
	r.comesBack()
	r.us.Stop()
	// A segment is named for its first entry, so this log no longer reaches back to the start.
	r.byHand(`mv member/wal/0*.wal member/wal/0000000000000000-0000000000000001.wal; truncate -s 0 member/snap/*.snap`)
	Eventually(t, "the verdict", func() error {
		r.launch(r.us)
		r.us.Wait()
		_, open := r.Try("host", "--once")
		return Expect(open, false)
	})
	r.holds(verdict.Damaged)
}
