// Package system is what the host gate does to the machine around it: systemd, /etc, and a control plane's processes.
package system

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/paths"
)

// DropIn makes a unit wait for its gate.
const DropIn = "etcd-gate.conf"

// SystemdRuns reports whether this machine was booted with it.
func SystemdRuns() bool { return paths.IsThere("/run/systemd/system") }

// Systemctl runs a verb, which may have flags.
func Systemctl(ctx context.Context, verb string, units ...string) error {
	ctx, stop := context.WithTimeout(ctx, 2*time.Minute)
	defer stop()
	args := strings.Fields(verb)
	if len(units) > 0 {
		args = append(append(args, "--"), units...)
	}
	out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("systemctl %s: %s", verb, cmp.Or(strings.Join(strings.Fields(string(out)), " "), err.Error()))
		klog.V(1).ErrorS(err, "systemd has not done as it was asked", "units", units)
	}
	return err
}

// Rewrite keeps the mode and the owner of a file that exists, and any link to it.
func Rewrite(path string, content []byte) error {
	if resolved, err := filepath.EvalSymlinks(path); err == nil {
		path = resolved
	}
	old, err := os.Stat(path)
	if err != nil {
		if err := durable.MkdirAll(filepath.Dir(path), 0o755); err != nil {
			return err
		}
		return durable.WriteFile(path, filepath.Dir(path), content, 0o644)
	}
	// Under another name first, so that etcd's user can read it at every moment.
	next, owner := filepath.Join(filepath.Dir(path), "."+filepath.Base(path)+".new"), old.Sys().(*syscall.Stat_t)
	if err := durable.WriteFile(next, filepath.Dir(path), content, old.Mode()); err != nil {
		return err
	} else if err := os.Chown(next, int(owner.Uid), int(owner.Gid)); err != nil {
		return err
	}
	return durable.Rename(next, path)
}

// CheckWritable finds a read-only filesystem and an immutable flag, which stop root too.
func CheckWritable(path string) error {
	for _, at := range []string{path, filepath.Dir(path), filepath.Dir(filepath.Dir(path))} {
		if err := unix.Access(at, unix.W_OK); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s cannot be written: %w", at, err)
		} else if err == nil && at != path {
			break
		}
	}
	return nil
}
