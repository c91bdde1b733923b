package kmount

import "testing"

func TestResolveTakesAPathAsPeopleTypeIt(t *testing.T) {
	dir := Resolve(t.TempDir())
	for _, typed := range []string{dir + "/", dir + "//", dir + "/."} {
		if got := Resolve(typed); got != dir {
			t.Errorf("%s leads to %s", typed, got)
		}
	}
}
