package testbed

import (
	"log"
	"os"
	"slices"
)

// Script runs a program that is no test on the test bed. A failure ends the process.
func Script(run func(T)) {
	s := &script{}
	defer s.cleanUp()
	run(s)
}

type script struct {
	failed   bool
	cleanups []func()
}

func (s *script) cleanUp() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		cleanup()
	}
}

func (*script) Helper()                         {}
func (*script) Logf(format string, args ...any) { log.Printf(format, args...) }
func (s *script) Cleanup(f func())              { s.cleanups = append(s.cleanups, f) }
func (s *script) Failed() bool                  { return s.failed }

func (s *script) Fatalf(format string, args ...any) {
	s.failed = true
	log.Printf(format, args...)
	s.cleanUp()
	os.Exit(1)
}
