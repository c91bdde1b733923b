// Package run gates an etcd from inside its own pod or unit, and then becomes it.
// Whether it may start is internal/member's decision.
package run

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"syscall"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	member "github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
)

// Command is an etcd that is to be run.
type Command struct {
	Argv        []string
	OnLoss      member.OnLoss
	RejoinAfter time.Duration
	Client      etcd.Credentials
	// Promoter are the arguments with which this program calls Promote.
	Promoter []string
}

func say(line string) { fmt.Fprintln(os.Stderr, "mountgate:", line) }

func (c Command) gate() (*member.Unrecorded, error) {
	dir, _ := os.Getwd() // only a relative path needs it, and is then refused
	settings, err := etcd.FromCommand(c.Argv, os.Environ(), dir)
	settings.Client, settings.Program = c.Client, c.Argv[0]
	return &member.Unrecorded{Settings: settings, OnLoss: c.OnLoss, RejoinAfter: c.RejoinAfter, Say: say}, err
}

const lookEvery, remindEvery = 500 * time.Millisecond, time.Minute

// Exec waits until etcd may start, and then replaces this process with it. So it returns only an error.
func (c Command) Exec(ctx context.Context) error {
	program, err := exec.LookPath(c.Argv[0])
	if err != nil {
		return fmt.Errorf("%w; give etcd's command after --", err)
	}
	gate, err := c.gate()
	if err != nil {
		return err
	}
	ruling, err := await(ctx, gate)
	if err != nil {
		return err
	}
	argv, env := c.Argv, os.Environ()
	if ruling.Joins != (etcd.Roster{}) {
		if argv, env, err = joining(gate, ruling.Joins, argv, env); err != nil {
			return err
		}
	}
	if ruling.Promote {
		promoter := exec.Command("/proc/self/exe", c.Promoter...)
		promoter.Stderr = os.Stderr
		if err := promoter.Start(); err != nil {
			return err
		}
	}
	gate.Starting()
	return &os.PathError{Op: "run", Path: program, Err: syscall.Exec(program, argv, env)}
}

func await(ctx context.Context, gate *member.Unrecorded) (member.Ruling, error) {
	var port peerPort
	defer port.close()
	said, saidAt := "", time.Now()
	for {
		ruling, err := gate.Rule(ctx)
		if ctx.Err() != nil {
			return ruling, errors.New("stopped before etcd had started")
		} else if err != nil || ruling.Held == "" {
			return ruling, err
		}
		if !ruling.Empty {
			port.close()
		} else if err := port.sayEmpty(gate.Settings); err != nil {
			return ruling, fmt.Errorf("the peers cannot be told that this member is empty: %w", err)
		}
		if since := time.Since(saidAt); said == "" || since > remindEvery || ruling.Held != said && since > 2*time.Second {
			said, saidAt = ruling.Held, time.Now()
			say(fmt.Sprintf("etcd is held on %s: %s.", gate.Settings.DataDir, ruling.Held))
		}
		select {
		case <-ctx.Done():
		case <-time.After(lookEvery):
		}
	}
}

// joining leaves the operator's config file alone, which may be read-only.
func joining(gate *member.Unrecorded, roster etcd.Roster, argv, env []string) (newArgv, newEnv []string, _ error) {
	if gate.Settings.ConfigFile.Host == "" {
		newArgv, newEnv = roster.InCommand(argv, env)
		return newArgv, newEnv, nil
	}
	text, err := etcd.ReadFile(gate.Settings.ConfigFile.Host)
	if err == nil {
		text, err = roster.InConfigFile(text)
	}
	if err != nil {
		return nil, nil, err
	}
	copied := filepath.Join(gate.OwnDir(), "etcd.yaml")
	newArgv, newEnv = etcd.WithConfigFile(copied, argv, env)
	if err := durable.MkdirAll(gate.OwnDir(), 0o700); err != nil {
		return nil, nil, err
	}
	return newArgv, newEnv, durable.WriteFile(copied, gate.OwnDir(), text, 0o600)
}

// Promote runs beside a new member's etcd, which is its parent. It ends once that votes, or has exited.
func (c Command) Promote(ctx context.Context) error {
	gate, err := c.gate()
	if err != nil {
		return err
	}
	for etcdPid, said := os.Getppid(), ""; os.Getppid() == etcdPid && ctx.Err() == nil; time.Sleep(lookEvery) {
		limited, stop := context.WithTimeout(ctx, 10*time.Second)
		err := gate.Promote(limited)
		if stop(); err == nil {
			break
		} else if err.Error() != said {
			said = err.Error()
			say("the new member does not vote yet: " + said)
		}
	}
	return nil
}

// CopyTo puts this program into a directory, for an image that has no cp.
func CopyTo(dir string) error {
	self, err := os.ReadFile("/proc/self/exe")
	if err != nil {
		return err
	}
	return durable.WriteFile(filepath.Join(dir, "mountgate"), dir, self, 0o755)
}
