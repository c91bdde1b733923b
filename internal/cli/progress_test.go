package cli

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
		n := Narrator{out: &out, onTerminal: onTerminal}
		n.Progress("copying", 42, 100)
		n.Say("Waiting.")
		n.Progress("copying", 42, 100)
		n.Progress("copying", 100, 100)
		n.Say("Done.")
		if out.String() != want {
			t.Errorf("on a terminal: %v; got %q, want %q", onTerminal, out.String(), want)
		}
	}
}
