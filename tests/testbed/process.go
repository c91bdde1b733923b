package testbed

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
)

// Process is a program that runs until it is stopped or the test ends.
type Process struct {
	Pid  int
	log  string
	cmd  *exec.Cmd
	done chan struct{}
}

// Start starts cmd. The end of its output is shown if the test fails.
func Start(t T, cmd *exec.Cmd) *Process {
	t.Helper()
	log, err := os.CreateTemp(os.Getenv(scratchEnv), "log")
	Must(t, err)
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	Must(t, cmd.Start())
	p := &Process{Pid: cmd.Process.Pid, log: log.Name(), cmd: cmd, done: make(chan struct{})}
	go func() {
		_ = cmd.Wait()
		close(p.done)
	}()
	t.Cleanup(func() {
		p.Kill()
		if out := p.Log(); t.Failed() && strings.Count(out, "\n") > 1 {
			t.Logf("output of %s:\n%s", filepath.Base(cmd.Path), out[max(len(out)-2500, 0):])
		}
	})
	return p
}

// Log returns all that the process has printed.
func (p *Process) Log() string {
	b, _ := os.ReadFile(p.log)
	return string(b)
}

// Kill ends the process at once.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// Stop sends SIGTERM and returns the exit code.
func (p *Process) Stop() int {
	_ = p.cmd.Process.Signal(syscall.SIGTERM)
	return p.Wait()
}

// Wait returns the exit code once the process has ended.
func (p *Process) Wait() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Alive reports whether the process still runs.
func (p *Process) Alive() bool {
	select {
	case <-p.done:
		return false
	default:
		return true
	}
}
