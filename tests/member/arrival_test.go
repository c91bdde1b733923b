package member

import (
	"encoding/hex"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"go.etcd.io/bbolt"

	"github.com/mountgate/mountgate/internal/verdict"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// What a power cut can leave of the arrival of a leader's database.

// sentASnapshot has the member catch up by one, and stops it. It returns the database
// that the member had before, and the path at which etcd receives that of its newest snapshot.
func sentASnapshot(t *testing.T) (r *rig, behind, received string) {
	r = three(t, "--snapshot-count=20", "--snapshot-catchup-entries=5")
	r.us.Stop()
	behind = Read(t, r.db())
	r.write(150)
	r.Start()
	r.opens()
	r.start(r.us)
	r.haveAll(r.us)
	Contains(t, r.us.Log(), "applied snapshot")
	Lacks(t, r.Log(), "Member")
	r.Kill()
	r.us.Stop()
	snapshots, _ := filepath.Glob(r.us.dir + "/member/snap/*.snap")
	_, index, _ := strings.Cut(filepath.Base(snapshots[len(snapshots)-1]), "-")
	return r, behind, filepath.Join(filepath.Dir(r.db()), index+".db")
}

// The power has gone between the snapshot's record and the database's rename.
func TestFarBehindAndThenSentASnapshot(t *testing.T) {
	r, behind, received := sentASnapshot(t)
	Must(t, os.Rename(r.db(), received))
	Write(t, r.db(), behind)
	r.comesBack()
}

// The power cut has undone the rename, after etcd had written the new index into the old database.
func TestOldDatabaseWithTheIndexOfTheNew(t *testing.T) {
	r, behind, received := sentASnapshot(t)
	Must(t, os.Rename(r.db(), received))
	Write(t, r.db(), behind)
	index, err := hex.DecodeString(strings.TrimSuffix(filepath.Base(received), ".snap.db"))
	Must(t, err)
	db, err := bbolt.Open(r.db(), 0o600, nil)
	Must(t, err)
	Must(t, db.Update(func(tx *bbolt.Tx) error { return tx.Bucket([]byte("meta")).Put([]byte("consistent_index"), index) }))
	Must(t, db.Close())
	r.holds(verdict.Damaged, "has less in it than", filepath.Base(received))
}

// A leader may send one twice, or to a member that no longer needs it.
func TestAReceivedDatabaseThatWasNotNeeded(t *testing.T) {
	r, _, received := sentASnapshot(t)
	Write(t, received, Read(t, r.db()))
	r.comesBack()
}
