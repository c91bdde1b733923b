package proof

import (
	"os"
	"os/exec"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// firstSetup is a run of setup under the trap. It reports whether the node is set up.
type firstSetup func(v *victim, trap *Trap, step int) bool

func goesAhead(v *victim, trap *Trap, step int) bool {
	_, ok := v.interrupt(trap, step, v.Setup()...)
	return ok
}

// goesBack has etcd never start on the new disk. The steps count from the wait for that.
func goesBack(v *victim, trap *Trap, step int) bool {
	v.Kubelet.Refuse(true)
	v.prime(trap)
	command := trap.Start(v.T, v.Command(v.Setup("--timeout", "1s")...))
	Eventually(v.T, "the wait", func() error { return Expect(strings.Contains(command.Log(), "Waiting for etcd to serve"), true) })
	trap.Arm(step)
	if command.Wait(); trap.Sprung() == "" {
		Contains(v.T, command.Log(), "Everything is back as it was")
	}
	v.comeBack(trap, step)
	v.Kubelet.On()
	return false
}

// setupIsInterrupted is a lone member's, which would found an empty cluster at once.
func setupIsInterrupted(t *testing.T, cuts bool, prepare func(*Member), first firstSetup) {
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
		if !first(v, trap, step) {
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
	for name, first := range map[string]firstSetup{"copy": goesAhead, "way-back": goesBack} {
		for how, cuts := range interruptions {
			t.Run(name+"-"+how, func(t *testing.T) {
				t.Parallel()
				setupIsInterrupted(t, cuts, nil, first)
			})
		}
	}
	t.Run("take-over", func(t *testing.T) {
		t.Parallel()
		for how, cuts := range interruptions { // there is one fstab
			t.Run(how, func(t *testing.T) { setupIsInterrupted(t, cuts, func(m *Member) { m.MountByFstab("ext4") }, goesAhead) })
		}
	})
}
