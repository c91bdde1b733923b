package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// Ask starts a command on a terminal, and returns once it waits for an answer.
func Ask(t T, cmd *exec.Cmd) (p *Process, answer func(string)) {
	t.Helper()
	keyboard, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	Must(t, err)
	t.Cleanup(func() { _ = keyboard.Close() })
	Must(t, unix.IoctlSetPointerInt(int(keyboard.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetInt(int(keyboard.Fd()), unix.TIOCGPTN)
	Must(t, err)
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	Must(t, err)
	defer terminal.Close()
	cmd.Stdin = terminal
	p = Start(t, cmd)
	Eventually(t, "the question", func() error { return Expect(strings.HasSuffix(p.Log(), "[y/N] "), true) })
	return p, func(text string) {
		_, err := keyboard.WriteString(text + "\n")
		Must(t, err)
	}
}
