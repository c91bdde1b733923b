package host

import (
	"testing"

	"github.com/mountgate/mountgate/internal/host/volume"
)

func TestDecideManifest(t *testing.T) {
	var (
		open      = volume.Standing{Permit: volume.MayStart}
		shut      = volume.Standing{Permit: volume.MayNotStart}
		mending   = volume.Standing{Permit: volume.MayNotStart, Running: true}
		dead      = volume.Standing{Permit: volume.MustStop, Running: true}
		ungated   = volume.Standing{Permit: volume.NotYetOurs}
		twoCopies = volume.Standing{Permit: volume.NotYetOurs, Opened: true}
		paused    = volume.Standing{Permit: volume.HandsOff}
		unchecked = volume.Standing{}
	)
	for name, c := range map[string]struct {
		facts manifestFacts
		want  manifestAction
	}{
		"a new file":                      {manifestFacts{entry: plain, volumes: standings{open}}, link},
		"moved away by an operator":       {manifestFacts{volumes: standings{open}}, leave},
		"withdrawn, and open again":       {manifestFacts{withdrawn: linked, volumes: standings{open}}, link},
		"withdrawn, one of two open":      {manifestFacts{withdrawn: linked, volumes: standings{open, shut}}, leave},
		"shut":                            {manifestFacts{entry: linked, volumes: standings{open, shut}}, withdraw},
		"a mount lost under etcd":         {manifestFacts{entry: linked, volumes: standings{mending}}, leave},
		"dead under etcd":                 {manifestFacts{entry: linked, volumes: standings{dead}}, withdraw},
		"dead, beside a paused volume":    {manifestFacts{entry: linked, volumes: standings{dead, paused}}, leave},
		"a check that failed":             {manifestFacts{entry: linked, volumes: standings{unchecked}}, leave},
		"not adopted yet":                 {manifestFacts{entry: plain, volumes: standings{ungated}}, leave},
		"held by an adopt that failed":    {manifestFacts{withdrawn: plain, volumes: standings{ungated}}, makePlain},
		"a second copy on the root disk":  {manifestFacts{withdrawn: plain, volumes: standings{twoCopies}}, leave},
		"a link that needs no disk":       {manifestFacts{entry: linked, elsewhere: true, volumes: standings{shut}}, makePlain},
		"a plain file that needs no disk": {manifestFacts{entry: plain, elsewhere: true, volumes: standings{dead}}, leave},
	} {
		if got := decideManifest(c.facts); got != c.want {
			t.Errorf("%s: got action %d, want %d", name, got, c.want)
		}
	}
}
