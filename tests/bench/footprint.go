package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/mountgate/mountgate/tests/testbed"
)

// cpuTime sums the scheduler's own count over a process's threads.
func cpuTime(t testbed.T, pid int) (total time.Duration) {
	threads, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/schedstat", pid))
	for _, thread := range threads {
		nanos, _ := strconv.ParseInt(strings.Fields(testbed.Read(t, thread))[0], 10, 64)
		total += time.Duration(nanos)
	}
	return total
}

func host(t testbed.T) {
	disk := testbed.NewDisk(t)
	h := heldHost(t, disk)
	pod := testbed.Pod("v1", h.DataDir)
	var arrival samples
	for range 20 {
		h.Reboot()
		testbed.Must(t, os.Remove(h.Device))
		h.Start().UntilEntry("absent")
		time.Sleep(100 * time.Millisecond)
		arrival.time(t, func() error {
			for testbed.Link(t, disk.Path, h.Device); h.Entry() != "link to "+pod; {
				time.Sleep(200 * time.Microsecond)
			}
			return nil
		})
	}
	fmt.Println("a formatted disk's arrival to the link:", arrival)
	// A real etcd writes ten times a second, so that every check takes a new mark.
	etcd := testbed.StartEtcd(t, h.DataDir)
	time.Sleep(time.Second)
	before := cpuTime(t, h.Pid)
	for end := time.Now().Add(*idleFor); time.Now().Before(end); time.Sleep(100 * time.Millisecond) {
		testbed.Must(t, etcd.Put("key", strings.Repeat("x", 2000)))
	}
	_, resident, _ := strings.Cut(testbed.Read(t, fmt.Sprint("/proc/", h.Pid, "/status")), "VmRSS:")
	kib, _ := strconv.Atoi(strings.Fields(resident)[0])
	fmt.Printf("idle for %s: %.3f%% of a core, %d MiB resident\n", *idleFor, 100*(cpuTime(t, h.Pid)-before).Seconds()/idleFor.Seconds(), kib>>10)
}

// emptyCluster answers the attacher's watch as an API server with no attachments would.
func emptyCluster(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintln(w, `{"type":"BOOKMARK","object":{"apiVersion":"storage.k8s.io/v1","kind":"VolumeAttachment",`+
		`"metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}}`)
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

func memory(t testbed.T) {
	api, address := httptest.NewServer(http.HandlerFunc(emptyCluster)), fmt.Sprint("127.0.0.1:", testbed.Port())
	node := testbed.StartNode(t, "--kubeconfig", testbed.Kubeconfig(t, api.URL), "--metrics-address", address)
	var v *testbed.Volume
	for i := range 10 {
		v = node.MustCreate(fmt.Sprint(i), "ext4").Up()
	}
	for cycle := 0; cycle <= *cycles; cycle++ {
		if cycle%max(*cycles/5, 1) == 0 {
			fmt.Printf("10 volumes, after %5d cycles: %.1f MiB resident, %.0f descriptors, %.0f goroutines\n", cycle,
				testbed.Metric(t, address, "process_resident_memory_bytes")/(1<<20), testbed.Metric(t, address, "process_open_fds"), testbed.Metric(t, address, "go_goroutines"))
		}
		for _, call := range []func() error{v.Unpublish, v.Unstage, v.Stage, v.Publish} {
			testbed.Must(t, call())
		}
	}
}
