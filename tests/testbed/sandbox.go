// Package testbed sets up real parts for tests: private namespaces, loop
// devices, the real binary and a real etcd.
package testbed

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

const (
	scratchEnv = "MOUNTGATE_TEST_SCRATCH"
	binaryEnv  = "MOUNTGATE_TEST_BINARY"
	helperEnv  = "MOUNTGATE_TEST_HELPER"
)

// Helpers are programs that a test starts by running its own binary again.
var Helpers = map[string]func(args []string) error{}

// Main runs run in new mount, network and pid namespaces, and exits with its
// result. Whatever it leaves, even by a panic, is removed from outside.
func Main(run func() int) { sandbox(run, false) }

// MainWithCgroups is Main with cgroup and IPC namespaces too, for a kubelet.
func MainWithCgroups(run func() int) { sandbox(run, true) }

func sandbox(run func() int, cgroups bool) {
	var err error
	switch {
	case os.Getenv(helperEnv) != "":
		err = Helpers[os.Getenv(helperEnv)](os.Args[1:])
	case os.Getenv(scratchEnv) != "":
		if err = enter(); err == nil && cgroups {
			err = enterCgroups()
		}
		if err == nil {
			os.Exit(run())
		}
	case os.Geteuid() != 0:
		err = errors.New("this needs root, for loop devices and mounts; run it through make")
	default:
		err = supervise(cgroups)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "testbed:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// Helper returns the command that runs one of the Helpers.
func Helper(name string, args ...string) *exec.Cmd {
	self, _ := os.Executable()
	cmd := exec.Command(self, args...)
	cmd.Env = append(os.Environ(), helperEnv+"="+name)
	return cmd
}

// Root is the checkout's top directory.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "../../..")
}

// Binary is the mountgate binary under test.
func Binary() string { return os.Getenv(binaryEnv) }

func supervise(cgroups bool) (err error) {
	// /tmp may be a tmpfs, which has neither direct I/O nor much room.
	scratch, err := os.MkdirTemp("/var/tmp", "mountgate-")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, sweep(scratch)) }()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGINT, syscall.SIGTERM, syscall.SIGQUIT, syscall.SIGHUP, syscall.SIGPIPE)
	defer stop()
	binary := Binary()
	if binary == "" {
		binary = filepath.Join(scratch, "mountgate")
		build := exec.CommandContext(ctx, "go", "build", "-C", Root(), "-o", binary, "./cmd/mountgate")
		build.Env = append(os.Environ(), "CGO_ENABLED=0")
		if out, err := build.CombinedOutput(); err != nil {
			return fmt.Errorf("%w: %s", err, out)
		}
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	argv := append([]string{self}, os.Args[1:]...)
	if cgroups {
		var dirs []string
		dirs, err = MakeCgroups(filepath.Base(scratch))
		defer func() { err = errors.Join(err, RemoveCgroups(dirs)) }()
		if err != nil {
			return err
		}
		argv = InCgroups(dirs, argv)
	}
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), scratchEnv+"="+scratch, binaryEnv+"="+binary, "PATH="+toolPath()+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS, Pdeathsig: syscall.SIGKILL}
	return errors.Join(os.Chmod(scratch, 0o755), cmd.Run())
}

func enter() error {
	return errors.Join(
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""),
		unix.Mount("proc", "/proc", "proc", 0, ""),
		// As on a real node, and with no peer outside.
		unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, ""),
		exec.Command("ip", "link", "set", "lo", "up").Run(),
	)
}

// LoopsOf lists the loop devices whose file's path contains part.
func LoopsOf(part string) (nodes []string) {
	files, _ := filepath.Glob("/sys/block/loop*/loop/backing_file")
	for _, file := range files {
		if backing, _ := os.ReadFile(file); strings.Contains(string(backing), part) {
			nodes = append(nodes, "/dev/"+strings.Split(file, "/")[3])
		}
	}
	return nodes
}

// detachLoops goes by the backing file, because loop numbers are reused at once.
func detachLoops(part string) error {
	for range 500 {
		nodes := LoopsOf(part)
		if len(nodes) == 0 {
			return nil
		}
		for _, node := range nodes {
			detachNested(node)
			detach(node)
		}
		time.Sleep(10 * time.Millisecond)
	}
	return fmt.Errorf("loop devices %v of %s are still in use", LoopsOf(part), part)
}

// sweep removes a directory with its loop devices and immutable flags.
func sweep(dir string) error {
	err := detachLoops(filepath.Base(dir))
	detachPool(dir + "/*")
	return errors.Join(err, removeSealed(dir))
}

// detachPool finds the loop devices that a container attached: their files show under the container's paths.
func detachPool(dirPattern string) {
	images, _ := filepath.Glob(dirPattern + "/lib/mountgate/pool/*.img")
	for _, image := range images {
		if node, _ := blockdev.FindLoop(image, ""); node != "" {
			detach(node)
		}
	}
}

// removeSealed removes a directory, whatever is immutable in it.
func removeSealed(dir string) (err error) {
	for _, sealed := range SealedUnder(dir) {
		err = errors.Join(err, kmount.Unseal(sealed))
	}
	return errors.Join(err, os.RemoveAll(dir))
}

// SealedUnder lists the immutable directories under dir.
func SealedUnder(dir string) (sealed []string) {
	_ = filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if err == nil && d.IsDir() {
			if at, _ := kmount.Look(path); at.Sealed {
				sealed = append(sealed, path)
			}
		}
		return nil
	})
	return sealed
}

func toolPath() (path string) {
	for _, dir := range []string{"", "k8s/bin", "debian/usr/bin", "debian/usr/sbin"} {
		path += filepath.Join(Root(), "bin/tools", dir) + ":"
	}
	return path
}
