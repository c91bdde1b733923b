package promises

import (
	"log"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// example_test.go is the release's example, which must compile and run against today's library.
func TestTheExampleIsTheReleases(t *testing.T) {
	t.Parallel()
	released := strings.Replace(Read(t, ReleaseTree()+"/pkg/mounter/example_test.go"), "package mounter_test", "package promises", 1)
	Equal(t, "the example", Read(t, "example_test.go"), released)
}

// exampleT stands in for the test that an example lacks. The test bed's final sweep does the cleaning up.
type exampleT struct{ T }

func (exampleT) Helper()                           {}
func (exampleT) Cleanup(func())                    {}
func (exampleT) Fatalf(format string, args ...any) { log.Panicf(format, args...) }

func exampleNode() (dir, device string) { return Dir(exampleT{}), NewDisk(exampleT{}).Path }
