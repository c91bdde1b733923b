package main

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// narrator tells how a long command is getting on.
type narrator struct {
	out        io.Writer
	onTerminal bool
	last       string // the newest line of progress
}

func newNarrator() *narrator {
	return &narrator{out: os.Stderr, onTerminal: term.IsTerminal(int(os.Stderr.Fd()))}
}

// progress keeps one line up to date on a terminal, and prints a line for each tenth elsewhere.
func (n *narrator) progress(step string, done, total int64) {
	percent := min(done*100/max(total, 1), 100)
	line := fmt.Sprintf("%s: %d%%\n", step, percent/10*10)
	if n.onTerminal {
		if line = fmt.Sprintf("\r%s: %d%%", step, percent); done >= total {
			line += "\n"
		}
	}
	if line != n.last {
		n.last = line
		_, _ = fmt.Fprint(n.out, line)
	}
}

// say first ends a line of progress that is still open.
func (n *narrator) say(line string) {
	if n.last != "" && !strings.HasSuffix(n.last, "\n") {
		n.last, line = "", "\n"+line
	}
	_, _ = fmt.Fprintln(n.out, line)
}
