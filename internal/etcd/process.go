package etcd

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// FromProcess reads a running etcd, in a container or not.
func FromProcess(pid int) (Settings, error) {
	proc := fmt.Sprint("/proc/", pid)
	cmdline, cmdlineErr := os.ReadFile(proc + "/cmdline")
	environ, environErr := os.ReadFile(proc + "/environ")
	dir, dirErr := os.Readlink(proc + "/cwd")
	theirs, theirErr := kmount.TableOf(pid)
	ours, ourErr := kmount.TableOf(0)
	if err := errors.Join(cmdlineErr, environErr, dirErr, theirErr, ourErr); err != nil {
		return Settings{}, err
	}
	argv := strings.Split(string(cmdline), "\x00")
	if !strings.HasPrefix(filepath.Base(argv[0]), "etcd") || strings.HasSuffix(argv[0], "tl") { // etcdctl, etcdutl
		return Settings{}, fmt.Errorf("process %d is not etcd itself", pid)
	}
	l := launch{source: "the running etcd", args: argv[1:], env: strings.Split(string(environ), "\x00"), dir: dir, read: ReadFile}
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
