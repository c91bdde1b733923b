// Package seeded gives the property tests of whoever imports it a fixed seed and many runs.
package seeded

import (
	"flag"

	_ "pgregory.net/rapid" // it defines the flags
)

func init() {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.nofailfile": "true", "rapid.checks": "20000"} {
		_ = flag.Set(name, value)
	}
}
