package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/tests/testbed"
)

// cpuTime reads a process's CPU clock, which also counts the threads that have ended.
func cpuTime(t testbed.T, pid int) time.Duration {
	const schedulersCount = 2 // the clock's id is made as in clock_getcpuclockid(3)
	var used unix.Timespec
	testbed.Must(t, unix.ClockGettime(int32(^pid<<3|schedulersCount), &used))
	return time.Duration(used.Nano())
}

// procNumber returns the number after a name, in a file such as /proc/PID/status.
func procNumber(t testbed.T, pid int, file, name string) (number int) {
	_, rest, _ := strings.Cut(testbed.Read(t, fmt.Sprint("/proc/", pid, "/", file)), name+":")
	_, err := fmt.Sscan(rest, &number)
	testbed.Must(t, err)
	return number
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
}

// footprint is what a process takes from the moment that it is watched.
type footprint struct {
	name    string
	pid     int
	etcd    testbed.EtcdClient
	before  time.Duration
	peakKiB int
}

// idle watches the daemon and the driver at once, each with one etcd.
func idle(t testbed.T) {
	m := tlsQuorum(t, 1<<30).Members[0]
	startDaemon(t, m.Host)
	node, _ := shippedNode(t)
	v := node.Volume("idle", "ext4", testbed.NewDisk(t)).Up()
	testbed.Seed(t, v.Target+"/data", "value")
	etcd := testbed.StartEtcd(t, v.Down().Up().Target+"/data")
	untilListens(t, node.Pid)
	time.Sleep(2 * time.Second)
	both := []*footprint{{name: "daemon", pid: m.Pid, etcd: m.EtcdClient}, {name: "driver", pid: node.Pid, etcd: etcd.EtcdClient}}
	for _, f := range both {
		f.before = cpuTime(t, f.pid)
	}
	start := time.Now()
	// Each etcd writes ten times a second, so that every check takes a new mark.
	for tick := time.Tick(100 * time.Millisecond); time.Since(start) < *idleFor; <-tick {
		for _, f := range both {
			testbed.Eventually(t, "a write", func() error { return f.etcd.Put("key", strings.Repeat("x", 2000)) })
			f.peakKiB = max(f.peakKiB, procNumber(t, f.pid, "status", "VmRSS"))
		}
	}
	for _, f := range both {
		share := 100 * (cpuTime(t, f.pid) - f.before).Seconds() / time.Since(start).Seconds()
		mib := func(name string) float64 { return float64(procNumber(t, f.pid, "status", name)) / 1024 }
		fmt.Printf("the %s, for %s: %.3f%% of a core, at most %.1f MiB resident; at the end %.1f MiB, of which %.1f are the binary's pages\n",
			f.name, *idleFor, share, float64(f.peakKiB)/1024, mib("VmRSS"), mib("RssFile"))
	}
}

// emptyCluster answers the attacher's watch as an API server with no attachments would.
func emptyCluster(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintln(w, `{"type":"BOOKMARK","object":{"apiVersion":"storage.k8s.io/v1","kind":"VolumeAttachment",`+
		`"metadata":{"resourceVersion":"1","annotations":{"k8s.io/initial-events-end":"true"}}}}`)
	_ = http.NewResponseController(w).Flush()
	<-r.Context().Done()
}

// shippedNode is a driver with its attacher and its metrics, as the chart runs it.
func shippedNode(t testbed.T) (node *testbed.Node, metrics string) {
	api, address := httptest.NewServer(http.HandlerFunc(emptyCluster)), fmt.Sprint("127.0.0.1:", testbed.Port())
	return testbed.StartNode(t, "--kubeconfig", testbed.Kubeconfig(t, api.URL), "--metrics-address", address), address
}

func memory(t testbed.T) {
	node, address := shippedNode(t)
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
