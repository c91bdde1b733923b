package etcd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/retry"
)

// FromProcess reads a running etcd, in a container or not.
func FromProcess(pid int) (Settings, error) {
	proc, err := procfs.NewProc(pid)
	if err != nil {
		return Settings{}, err
	}
	argv, argvErr := proc.CmdLine()
	env, envErr := proc.Environ()
	dir, dirErr := proc.Cwd()
	theirs, theirErr := kmount.TableOf(pid)
	ours, ourErr := kmount.TableOf(0)
	if err := errors.Join(argvErr, envErr, dirErr, theirErr, ourErr); err != nil {
		return Settings{}, err
	}
	if len(argv) == 0 || !strings.HasPrefix(filepath.Base(argv[0]), "etcd") || strings.HasSuffix(argv[0], "tl") { // etcdctl, etcdutl
		return Settings{}, fmt.Errorf("process %d is not etcd itself", pid)
	}
	l := launch{source: "the running etcd", args: argv[1:], env: env, dir: dir, read: ReadFile}
	l.onHost = func(path string) Path {
		place := theirs.PlaceOf(path)
		if here := ours.PlaceOf(path); here.Device == place.Device && here.Inside == place.Inside {
			return Path{Host: path}
		}
		if host := ours.PathOf(place); host != "" {
			return Path{Host: host}
		}
		return Path{Container: path}
	}
	return l.settings()
}

// Terminate sends SIGTERM to the processes, and SIGKILL if checkDown still fails after grace. It returns that error.
func Terminate(ctx context.Context, processes func() []int, grace time.Duration, checkDown func() error) (err error) {
	for _, signal := range []unix.Signal{unix.SIGTERM, unix.SIGKILL} {
		for _, pid := range processes() {
			if pid > 0 { // 0 stands for one that cannot be seen
				_ = unix.Kill(pid, signal) // it may have exited by itself
			}
		}
		if err = retry.While(ctx, 20*time.Millisecond, grace, retry.AnyError, checkDown); err == nil || ctx.Err() != nil {
			break
		}
	}
	return cmp.Or(err, ctx.Err())
}
