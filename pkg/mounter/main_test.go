package mounter_test

import (
	"log"
	"testing"

	"github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) { testbed.Main(m.Run) }

// exampleT stands in for the test that an example lacks. The test bed's final
// sweep does the cleaning up.
type exampleT struct{ testbed.T }

func (exampleT) Helper()                           {}
func (exampleT) Cleanup(func())                    {}
func (exampleT) Fatalf(format string, args ...any) { log.Panicf(format, args...) }

func exampleNode() (dir, device string) {
	return testbed.Dir(exampleT{}), testbed.NewDisk(exampleT{}).Path
}
