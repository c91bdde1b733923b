// Package run gates an etcd from inside its own pod or unit, and then becomes it.
// It is the site of the gate that needs no privilege.
package run

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/record"
)

// Command is an etcd that is to be run.
type Command struct {
	Argv        []string
	OnLoss      record.OnLoss
	RejoinAfter time.Duration
	Client      etcd.Credentials
	// Set is zero unless etcd is a member of a StatefulSet, which Keep is for.
	Set SetOptions
	// Promoter are the arguments with which this program calls Promote.
	Promoter []string
}

func say(line string) { fmt.Fprintln(os.Stderr, "mountgate:", line) }

// Exec waits until etcd may start, and then replaces this process with it. So it returns only an error.
func (c Command) Exec(ctx context.Context) error {
	s, err := c.site()
	if err != nil {
		return err
	}
	w := c.waiter(s)
	if err := w.await(ctx); err != nil {
		return err
	}
	argv, env, err := s.command(c.Argv, os.Environ())
	if err != nil {
		return err
	}
	if w.promote {
		promoter := exec.Command("/proc/self/exe", c.Promoter...)
		promoter.Stderr = os.Stderr
		if err := promoter.Start(); err != nil {
			return err
		}
	}
	return &os.PathError{Op: "run", Path: s.program, Err: syscall.Exec(s.program, argv, env)}
}

// command sets etcd to join, if it must. It leaves the operator's config file alone, which may be read-only.
func (s *site) command(argv, env []string) (newArgv, newEnv []string, _ error) {
	if s.joins == (etcd.Roster{}) {
		return argv, env, nil
	} else if s.settings.ConfigFile.Host == "" {
		newArgv, newEnv = s.joins.InCommand(argv, env)
		return newArgv, newEnv, nil
	}
	text, err := etcd.ReadFile(s.settings.ConfigFile.Host)
	if err == nil {
		text, err = s.joins.InConfigFile(text)
	}
	if err != nil {
		return nil, nil, err
	}
	copied := filepath.Join(s.ownDir(), "etcd.yaml")
	newArgv, newEnv = etcd.WithConfigFile(copied, argv, env)
	return newArgv, newEnv, durable.Save(copied, s.ownDir(), text)
}

// CopyTo puts this program into a directory, for an image that has no cp.
func CopyTo(dir string) error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, "mountgate"), dir, self, 0o755)
}
