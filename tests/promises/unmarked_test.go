package promises

import (
	"fmt"
	"os"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// The release keeps no mark. The first boot on hold has only its record to go by.

func bootOnHold(h *Host) {
	h.Reboot()
	h.Configure("    onLoss: hold")
}

// The record looks the same after a power cut in etcd's very first start.
func TestRecordOfADatabaseAloneGivesNoHold(t *testing.T) {
	h := NewHost(t, NewDisk(t))
	h.Put(Pod("v1", h.DataDir))
	AsRelease(t, func() {
		h.Do("host", "--once")
		joiner, _ := EtcdCommand(h.DataDir, "--initial-cluster-state=existing")
		Equal(t, "a join to nobody fails", Start(t, joiner).Wait() != 0, true)
		Equal(t, "what it leaves", Names(t, h.DataDir+"/member"), "snap")
		h.Do("host", "--once")
	})
	bootOnHold(h)
	h.Do("host", "--once")
	Lacks(t, h.Says(), "Member")
	Seed(t, h.DataDir, "first")
}

func TestWipeUnderTheReleaseIsFrozenAtOnce(t *testing.T) {
	for name, noticed := range map[string]bool{"noticed": true, "unnoticed": false} {
		t.Run(name, func(t *testing.T) {
			h := NewHost(t, NewDisk(t))
			h.Put(Pod("v1", h.DataDir))
			AsRelease(t, func() {
				h.Do("host", "--once")
				Seed(t, h.DataDir, "lost")
				h.Do("host", "--once")
				Must(t, os.RemoveAll(h.DataDir+"/member"))
				if noticed {
					h.Do("host", "--once")
				}
			})
			bootOnHold(h)
			h.Fails("host --once", "refused (MemberMissing)")
			Equal(t, "the manifest", h.Entry(), "absent")
			Contains(t, fmt.Sprint(os.Mkdir(h.DataDir+"/member", 0o700)), "operation not permitted")
		})
	}
}
