package cli

import (
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/term"
)

// Narrator tells how a long command is getting on.
type Narrator struct {
	out        io.Writer
	onTerminal bool
	last       string // the newest line of progress
}

// NewNarrator writes to standard error.
func NewNarrator() *Narrator {
	return &Narrator{out: os.Stderr, onTerminal: term.IsTerminal(int(os.Stderr.Fd()))}
}

// Progress keeps one line up to date on a terminal, and prints a line for each tenth elsewhere.
func (n *Narrator) Progress(step string, done, total int64) {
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

// Say first ends a line of progress that is still open.
func (n *Narrator) Say(line string) {
	if n.last != "" && !strings.HasSuffix(n.last, "\n") {
		n.last, line = "", "\n"+line
	}
	_, _ = fmt.Fprintln(n.out, line)
}
