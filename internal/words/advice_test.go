package words

import (
	"slices"
	"testing"
)

func TestACommandIsSetOffWhole(t *testing.T) {
	for _, name := range []string{"etcd-main", "a. b", "a, (b)", "it's; here", "-x", "run: mountgate rejoin"} {
		command := Command("rejoin", name, "--endpoints", "https://a:1,https://b:2")
		for rest, want := range map[string]string{"": "", ".": "", ". Then wait": "\nThen wait", " (or wait)": "\n(or wait)", "\nThen wait": "\nThen wait"} {
			advice := "Nothing was changed. Run: " + command + rest
			if got := SetOff(advice); got != "Nothing was changed. Run:\n  "+command+want || !slices.Equal(CommandsIn(advice), []string{command}) {
				t.Errorf("%q is laid out as %q", advice, got)
			}
		}
	}
}
