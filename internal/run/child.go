package run

import (
	"cmp"
	"context"
	"errors"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/retry"
)

// child is an etcd that this process has started, and outlives. A nil one does not run.
type child struct {
	process *os.Process
	// exited is closed once exit is set.
	exited chan struct{}
	exit   error
	// stopped means that it was told to.
	stopped bool
}

// stopGrace is how long etcd has to hand its leadership over and leave.
const stopGrace = 8 * time.Second

// startChild wakes the loop when it exits.
func startChild(program string, argv, env []string, loop chan<- struct{}) (*child, error) {
	cmd := &exec.Cmd{Path: program, Args: argv, Env: env, Stdout: os.Stdout, Stderr: os.Stderr}
	// In a group of its own, it gets no signal but ours.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	c := &child{process: cmd.Process, exited: make(chan struct{})}
	go func() {
		c.exit = cmp.Or(cmd.Wait(), errors.New("exit status 0"))
		close(c.exited)
		retry.Wake(loop)
	}()
	return c, nil
}

func (c *child) runs() bool {
	if c == nil {
		return false
	}
	select {
	case <-c.exited:
		return false
	default:
		return true
	}
}

func (c *child) stop(ctx context.Context, grace time.Duration) error {
	if !c.runs() {
		return nil
	}
	c.stopped = true
	pids := func() []int { return []int{c.process.Pid} }
	return etcd.Terminate(ctx, pids, grace, func() error {
		if c.runs() {
			return errors.New("etcd does not exit, so its disk may hang")
		}
		return nil
	})
}
