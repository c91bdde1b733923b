package testbed

import (
	"fmt"
	"os/exec"
	"strings"
)

// FailOpens makes each open of path by the process fail as if it were out of
// descriptors, until heal is called.
func FailOpens(t T, p *Process, path string) (heal func()) {
	t.Helper()
	tracer := Start(t, exec.Command("strace", append(failOpens(path), "-p", fmt.Sprint(p.Pid))...))
	Eventually(t, "strace", func() error { return Expect(strings.Contains(tracer.Log(), "attached"), true) })
	return func() { tracer.Stop() }
}

// FailingOpens is FailOpens for the whole life of a command.
func FailingOpens(cmd *exec.Cmd, path string) *exec.Cmd {
	return exec.Command("strace", append(failOpens(path), cmd.Args...)...)
}

func failOpens(path string) []string {
	return []string{"-f", "-o", "/dev/null", "-P", path, "-e", "trace=openat", "-e", "inject=openat:error=EMFILE"}
}
