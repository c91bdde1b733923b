package main

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/mountgate/mountgate/tests/testbed"
)

const flushRounds = 20

var flushCalls = []string{"fsync", "fdatasync", "syncfs", "sync", "sync_file_range", "msync"}

// flushCount has the driver's calls, on any disk, and the flushes that reach the volume's, a mount's own included.
type flushCount struct{ calls, device int }

func (c flushCount) String() string {
	return fmt.Sprintf("%.2f calls, %.2f of the device", float64(c.calls)/flushRounds, float64(c.device)/flushRounds)
}

// flushes is apart from race, because strace slows the driver.
func flushes(t testbed.T) {
	for _, load := range loads {
		if load.fs == "ext4" {
			fmt.Println(load.name)
			countFlushes(t, newRunner(t, "mountgate", testbed.StartNode(t, "--check-interval", "1h"), load))
			countFlushes(t, newRunner(t, testbed.Release(), startRelease(t, "--check-interval", "1h"), load))
		}
	}
}

func countFlushes(t testbed.T, r *runner) {
	r.lap(t) // the first one records the member
	trace := testbed.Dir(t) + "/trace"
	strace := testbed.Start(t, exec.Command("strace", "-f", "-y", "-o", trace, "-e", "trace="+strings.Join(flushCalls, ","), "-p", fmt.Sprint(r.volume.Node.Pid)))
	defer strace.Stop()
	testbed.Eventually(t, "strace", func() error { return testbed.Expect(strings.Contains(strace.Log(), "attached"), true) })
	call := regexp.MustCompile(`(?m)^\d+ +(` + strings.Join(flushCalls, "|") + `)\(.*`)
	var last, up, down flushCount
	count := func(into *flushCount, steps ...func() error) {
		for _, step := range steps {
			testbed.Must(t, step())
		}
		calls := call.FindAllString(testbed.Read(t, trace), -1)
		if *verbose {
			fmt.Printf("%s\n\n", strings.Join(calls[last.calls:], "\n"))
		}
		now := flushCount{len(calls), deviceFlushes(t, r.disk)}
		into.calls, into.device, last = into.calls+now.calls-last.calls, into.device+now.device-last.device, now
	}
	count(&flushCount{})
	for range flushRounds {
		count(&up, r.volume.Stage, r.volume.Publish)
		count(&down, r.volume.Unpublish, r.volume.Unstage)
	}
	fmt.Printf("  %-10s stage plus publish: %s; unpublish plus unstage: %s\n", r.name, up, down)
}

func deviceFlushes(t testbed.T, disk *testbed.Disk) int {
	const field = 16 // as numbered in the kernel's block/stat.rst
	count, err := strconv.Atoi(strings.Fields(testbed.Read(t, "/sys/block/"+filepath.Base(disk.Path)+"/stat"))[field-1])
	testbed.Must(t, err)
	return count
}
