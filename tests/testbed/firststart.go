package testbed

import (
	"os/exec"
	"path/filepath"
	"slices"
)

// CutFirstStart kills a new etcd just as it goes to write the first entry of the WAL that it has made in walDir.
func CutFirstStart(t T, etcd *exec.Cmd, walDir string) {
	t.Helper()
	segment := filepath.Join(walDir, "0000000000000000-0000000000000000.wal")
	// The head is written while the directory has another name.
	kill := []string{"-f", "-o", "/dev/null", "-P", segment, "-e", "trace=write", "-e", "inject=write:signal=KILL"}
	strace := Start(t, exec.Command("strace", slices.Concat(kill, etcd.Args)...))
	Eventually(t, "etcd to be killed", func() error { return Expect(strace.Alive(), false) })
	Contains(t, Names(t, walDir), filepath.Base(segment))
}
