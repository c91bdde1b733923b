package main

import (
	"strings"
	"testing"
)

func TestWordsNeverShareALineWithProgress(t *testing.T) {
	for onTerminal, want := range map[bool]string{
		true:  "\rcopying: 42%\nWaiting.\n\rcopying: 42%\rcopying: 100%\nDone.\n",
		false: "copying: 40%\nWaiting.\ncopying: 100%\nDone.\n",
	} {
		var out strings.Builder
		n := narrator{out: &out, onTerminal: onTerminal}
		n.progress("copying", 42, 100)
		n.say("Waiting.")
		n.progress("copying", 42, 100)
		n.progress("copying", 100, 100)
		n.say("Done.")
		if out.String() != want {
			t.Errorf("on a terminal: %v; got %q, want %q", onTerminal, out.String(), want)
		}
	}
}
