package etcddir

import (
	"fmt"
	"os"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestNoLockIsMissedWhileOthersComeAndGo(t *testing.T) {
	dir := t.TempDir()
	create := func() int {
		f, err := os.CreateTemp(dir, "")
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = f.Close() })
		return int(f.Fd())
	}
	var held []string
	for range 120 { // more than a page of lines
		var st unix.Stat_t
		if fd := create(); unix.Flock(fd, unix.LOCK_EX) != nil || unix.Fstat(fd, &st) != nil {
			t.Fatal("a file cannot be locked")
		}
		held = append(held, deviceField(st.Dev)+fmt.Sprint(st.Ino, " "))
	}
	var other sync.WaitGroup
	fd := create()
	t.Cleanup(other.Wait)
	other.Go(func() {
		for t.Context().Err() == nil {
			_, _ = unix.Flock(fd, unix.LOCK_EX), unix.Flock(fd, unix.LOCK_UN)
		}
	})
	for range 100 {
		locks, err := readLocks()
		for _, file := range held {
			if !strings.Contains(locks, file) {
				t.Fatalf("the lock on%sis missing; the error is %v", file, err)
			}
		}
	}
}
