package member

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// What a power cut can leave of the arrival of a leader's database.

func TestFarBehindAndThenSentASnapshot(t *testing.T) {
	r := three(t, "--snapshot-count=20", "--snapshot-catchup-entries=5")
	r.us.Stop()
	behind := Read(t, r.db())
	r.write(150)
	r.Start()
	r.opens()
	r.start(r.us)
	r.haveAll(r.us)
	Contains(t, r.us.Log(), "applied snapshot")
	Lacks(t, r.Log(), "Member")

	// As if the power had gone between the snapshot's record and the database's rename.
	r.Kill()
	r.us.Stop()
	snapshots, _ := filepath.Glob(r.us.dir + "/member/snap/*.snap")
	_, index, _ := strings.Cut(filepath.Base(snapshots[len(snapshots)-1]), "-")
	Must(t, os.Rename(r.db(), filepath.Join(filepath.Dir(r.db()), index+".db")))
	Write(t, r.db(), behind)
	r.comesBack()
}
