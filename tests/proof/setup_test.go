package proof

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// setupIsInterrupted is a lone member's, which would found an empty cluster at once.
func setupIsInterrupted(t *testing.T, cuts bool, prepare func(*Member)) {
	atSteps(t, thin(cuts), func(t *testing.T, trap *Trap, step int) {
		v := newVictim(t, QuorumOptions{Size: 1, Ungated: true, Disk: DiskSize, Prepare: prepare}, cuts)
		v.boot = func() {
			_ = exec.Command("mount", v.DataDir).Run() // if fstab still has it
			// kubelet may be quicker than the gate.
			v.neverFounds()
			if _, err := os.Stat(v.Config); err == nil {
				v.Try("host", "--once")
			}
			v.Kubelet.On()
		}
		if _, ok := v.interrupt(trap, step, v.Setup()...); !ok {
			says, _ := CLI(v.StateDir, "status") // there may be none yet
			Lacks(t, says, "Run it again: mountgate adopt")
			retry(t, func() *exec.Cmd { return v.Command(v.Setup()...) })
		}
		v.Has("key", "first")
		v.isWell()
		Contains(t, Run(t, "findmnt", "-fno", "SOURCE", v.DataDir), v.Disk.Path+"[/data]")
		Equal(t, "the manifest is linked", strings.HasPrefix(v.Entry(), "link to"), true)
	})
}

func TestSetupIsInterruptedAtEveryStep(t *testing.T) {
	t.Parallel()
	t.Run("copy", func(t *testing.T) {
		t.Parallel()
		for how, cuts := range interruptions {
			t.Run(how, func(t *testing.T) {
				t.Parallel()
				setupIsInterrupted(t, cuts, nil)
			})
		}
	})
	t.Run("take-over", func(t *testing.T) {
		t.Parallel()
		for how, cuts := range interruptions { // there is one fstab
			t.Run(how, func(t *testing.T) { setupIsInterrupted(t, cuts, func(m *Member) { m.MountByFstab("ext4") }) })
		}
	})
}
