package promises

import (
	"errors"
	"fmt"
	"os"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// The first release stored format 1 with no mark. A boot on that state has only the volume's record to go by.

func passWithoutMarks(h *Host) {
	AsRelease(h.T, func() { h.Do("host", "--once") })
	Must(h.T, errors.Join(os.RemoveAll(h.StateDir+"/host/marks"), os.RemoveAll(h.StateDir+"/host/members")))
}

func bootOnHold(h *Host) {
	h.Reboot()
	h.Configure("    onLoss: hold")
}

// The record looks the same after a power cut in etcd's very first start.
func TestRecordOfADatabaseAloneGivesNoHold(t *testing.T) {
	h := NewHost(t, NewDisk(t))
	h.Put(Pod("v1", h.DataDir))
	passWithoutMarks(h)
	joiner, _ := EtcdCommand(h.DataDir, "--initial-cluster-state=existing")
	Equal(t, "a join to nobody fails", Start(t, joiner).Wait() != 0, true)
	Equal(t, "what it leaves", Names(t, h.DataDir+"/member"), "snap")
	passWithoutMarks(h)
	bootOnHold(h)
	h.Do("host", "--once")
	Lacks(t, h.Says(), "Member")
	Seed(t, h.DataDir, "first")
}

func TestWipeWithNoMarkIsFrozenAtOnce(t *testing.T) {
	for name, noticed := range map[string]bool{"noticed": true, "unnoticed": false} {
		t.Run(name, func(t *testing.T) {
			h := NewHost(t, NewDisk(t))
			h.Put(Pod("v1", h.DataDir))
			passWithoutMarks(h)
			Seed(t, h.DataDir, "lost")
			passWithoutMarks(h)
			Must(t, os.RemoveAll(h.DataDir+"/member"))
			if noticed {
				passWithoutMarks(h)
			}
			bootOnHold(h)
			h.Fails("host --once", "(MemberMissing)")
			Equal(t, "the manifest", h.Entry(), "absent")
			Contains(t, fmt.Sprint(os.Mkdir(h.DataDir+"/member", 0o700)), "operation not permitted")
		})
	}
}
