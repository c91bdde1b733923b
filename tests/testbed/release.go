package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"sync"
)

// Release is the commit that the Makefile names as the release.
var Release = sync.OnceValue(func() string {
	makefile, _ := os.ReadFile(filepath.Join(Root(), "Makefile"))
	return string(regexp.MustCompile(`(?m)^RELEASE := (\w+)$`).FindSubmatch(makefile)[1])
})

// ReleaseTree is the release's checkout, in which make builds its binary and its package.
func ReleaseTree() string { return filepath.Join(Root(), "bin/tools/release-"+Release()) }

// ReleasedExample is the release's StatefulSet, with small claims.
func ReleasedExample(t T) string {
	return strings.Replace(Read(t, ReleaseTree()+"/deploy/examples/etcd-statefulset.yaml"), "8Gi", "400Mi", 1)
}

func releasedBinary() string { return filepath.Join(ReleaseTree(), "bin/mountgate") }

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
