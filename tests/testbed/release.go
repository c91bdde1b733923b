package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
)

func releasedBinary() string { return filepath.Join(Root(), "bin/tools/mountgate-release") }

// OfRelease makes a command run the released binary.
func OfRelease(cmd *exec.Cmd) *exec.Cmd {
	cmd.Path = releasedBinary()
	return cmd
}

// AsRelease makes the released binary the one under test while do runs. No test may run beside it.
func AsRelease(t T, do func()) {
	current := Binary()
	Must(t, os.Setenv(binaryEnv, releasedBinary()))
	defer func() { _ = os.Setenv(binaryEnv, current) }()
	do()
}
