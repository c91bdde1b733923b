package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// T is the part of testing.TB that the test bed needs, so that the demo can use it too.
type T interface {
	Helper()
	Fatalf(format string, args ...any)
	Logf(format string, args ...any)
	Cleanup(func())
	Failed() bool
}

// Must ends the test on an error.
func Must(t T, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("%v", err)
	}
}

// Contains ends the test unless text has each of the parts.
func Contains(t T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Fatalf("want %q in:\n%s", part, text)
		}
	}
}

// Lacks ends the test if text has any of the parts.
func Lacks(t T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if strings.Contains(text, part) {
			t.Fatalf("want no %q in:\n%s", part, text)
		}
	}
}

// Equal ends the test unless got is want.
func Equal[V comparable](t T, what string, got, want V) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// Run runs a program, which must succeed, and returns its output.
func Run(t T, name string, args ...string) string {
	t.Helper()
	out, err := exec.Command(name, args...).CombinedOutput()
	if err != nil {
		t.Fatalf("%s %s: %v\n%s", name, strings.Join(args, " "), err, out)
	}
	return strings.TrimSpace(string(out))
}

// Eventually waits for check to return nil. The limit guards against a hang and measures nothing.
func Eventually(t T, what string, check func() error) {
	t.Helper()
	Within(t, 40*time.Second, what, check)
}

// Within is Eventually with another limit.
func Within(t T, limit time.Duration, what string, check func() error) {
	t.Helper()
	for start := time.Now(); ; {
		err := check()
		if err == nil {
			return
		}
		if time.Since(start) > limit {
			t.Fatalf("waiting for %s: %v", what, err)
		}
		time.Sleep(min(time.Since(start)/4+2*time.Millisecond, time.Second))
	}
}

// Dir returns a new directory. It ends with the test, as do its mounts and loop devices.
func Dir(t T) string {
	t.Helper()
	scratch := os.Getenv(scratchEnv)
	if scratch == "" {
		t.Fatalf("TestMain must call testbed.Main")
	}
	dir, err := os.MkdirTemp(scratch, "t")
	Must(t, err)
	Must(t, os.Chmod(dir, 0o755))
	t.Cleanup(func() {
		// First, while the paths of their files still show.
		for _, node := range LoopsOf(dir + "/") {
			detach(node)
		}
		detachPool(dir)
		UnmountUnder(dir)
		// A long run would otherwise fill the disk. What cannot go now is left to the supervisor.
		if len(MountsUnder(dir)) == 0 {
			_ = removeSealed(dir)
		}
	})
	return dir
}

// MountsUnder lists the mount points at and below dir.
func MountsUnder(dir string) (paths []string) {
	mounts, _ := mountinfo.GetMounts(mountinfo.PrefixFilter(dir))
	for _, m := range mounts {
		paths = append(paths, m.Mountpoint)
	}
	return paths
}

// UnmountUnder removes every mount at and below dir, as a reboot would.
func UnmountUnder(dir string) {
	for _, path := range slices.Backward(MountsUnder(dir)) {
		_ = unix.Unmount(path, unix.MNT_DETACH)
	}
}

// Write creates a file and its directory, and flushes it.
func Write(t T, path, content string) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, TryWrite(path, content))
}

// TryWrite writes and flushes a file.
func TryWrite(path, content string) error {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC|os.O_SYNC, 0o644)
	if err != nil {
		return err
	}
	defer f.Close()
	if _, err := f.WriteString(content); err != nil {
		return err
	}
	return f.Sync()
}

// Read returns a file's content.
func Read(t T, path string) string {
	t.Helper()
	b, err := os.ReadFile(path)
	Must(t, err)
	return string(b)
}

// Names lists a directory, separated by spaces.
func Names(t T, dir string) string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	Must(t, err)
	var names []string
	for _, e := range entries {
		names = append(names, e.Name())
	}
	return strings.Join(names, " ")
}

// Shutdown stops the filesystem at path as an I/O error would, and drops all
// that was not flushed.
func Shutdown(t T, path string) {
	t.Helper()
	Must(t, TryShutdown(path))
}

// TryShutdown is Shutdown for a goroutine that may not end the test.
func TryShutdown(path string) error {
	const shutdown, noLogFlush = 0x8004587D, 2
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	// A path that has lost its mount leads to the machine's own root filesystem.
	var stat unix.Statx_t
	if err := unix.Statx(int(f.Fd()), "", unix.AT_EMPTY_PATH, 0, &stat); err != nil {
		return err
	}
	if device, _ := os.Readlink(fmt.Sprintf("/sys/dev/block/%d:%d", stat.Dev_major, stat.Dev_minor)); !strings.Contains(device, "/block/loop") {
		return fmt.Errorf("%s is on no loop device, so it is not shut down", path)
	}
	return unix.IoctlSetPointerInt(int(f.Fd()), shutdown, noLogFlush)
}

// NestedDir returns a directory on a test's own mount. Its name lets the sweep
// find the loop devices of its files even after that mount is gone.
func NestedDir(t T, mountpoint string) string {
	dir := filepath.Join(mountpoint, filepath.Base(os.Getenv(scratchEnv)))
	Must(t, os.MkdirAll(dir, 0o755))
	return dir
}

// Listing describes a tree: its names, owners, modes and types.
func Listing(t T, dir string) string {
	t.Helper()
	return Run(t, "sh", "-c", `cd "$0" && find . -name lost+found -prune -o -printf '%p %U:%G %m %y\n' | sort`, dir)
}
