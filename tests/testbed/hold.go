package testbed

import (
	"fmt"
	"time"

	"golang.org/x/sys/unix"
)

// HoldIn starts a container's stand-in: a process that keeps dir's filesystem
// mounted, and has no other mount of any test.
func HoldIn(t T, dir string) *Process {
	t.Helper()
	p := Start(t, Helper("hold", dir))
	Eventually(t, "the holder", func() error {
		if p.Log() != "holding\n" {
			return fmt.Errorf("it printed %q", p.Log())
		}
		return nil
	})
	return p
}

func init() {
	// A detached copy of one mount is all that a container's namespace adds.
	Helpers["hold"] = func(args []string) error {
		if _, err := unix.OpenTree(unix.AT_FDCWD, args[0], unix.OPEN_TREE_CLONE); err != nil {
			return err
		}
		fmt.Println("holding")
		time.Sleep(time.Hour)
		return nil
	}
}
