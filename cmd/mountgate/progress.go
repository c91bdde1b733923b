package main

import (
	"fmt"
	"os"

	"golang.org/x/term"
)

// showProgress returns a function that keeps one line up to date on a terminal,
// and prints a line for each tenth elsewhere.
func showProgress() func(step string, done, total int64) {
	every, format, last := int64(10), "%s: %d%%\n", ""
	if term.IsTerminal(int(os.Stderr.Fd())) {
		every, format = 1, "\r%s: %d%%"
	}
	return func(step string, done, total int64) {
		line := fmt.Sprintf(format, step, min(done*100/max(total, 1), 100)/every*every)
		if done >= total && every == 1 {
			line += "\n"
		}
		if line != last {
			last = line
			fmt.Fprint(os.Stderr, line)
		}
	}
}
