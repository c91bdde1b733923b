package main

import (
	"fmt"
	"math"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/mountgate/mountgate/tests/testbed"
)

func heldHost(t testbed.T, disk *testbed.Disk) *testbed.Host {
	h := testbed.NewHost(t, disk)
	h.Put(testbed.Pod("v1", h.DataDir))
	h.Do("host", "--once")
	return h
}

// tlsQuorum is three members with certificates, as kubeadm makes them.
func tlsQuorum(t testbed.T, disk int64) *testbed.Quorum {
	prepare := func(m *testbed.Member) { m.Flags = slices.Concat(m.Flags, patientEtcd, bigEtcd) }
	return testbed.NewQuorum(t, testbed.QuorumOptions{Disk: disk, PKI: testbed.NewPKI(t), Prepare: prepare})
}

// untilListens waits for the fanotify mark, without which a figure would be that of no gate.
func untilListens(t testbed.T, pid int) {
	testbed.Eventually(t, "the start check", func() error {
		return exec.Command("grep", "-rqs", "^fanotify ino:", fmt.Sprint("/proc/", pid, "/fdinfo")).Run()
	})
}

func startDaemon(t testbed.T, h *testbed.Host) { untilListens(t, h.Start().Pid) }

// stopDaemon also clears the flag that a daemon leaves, so that etcd starts with nobody listening.
func stopDaemon(h *testbed.Host) {
	h.Stop()
	h.Process = nil
	h.Do("host", "--once")
}

// A flush of gigabytes must not cost an election.
var patientEtcd = []string{"--heartbeat-interval=100", "--election-timeout=1000"}

const valueSize = 128 << 10

var bigEtcd = []string{"--quota-backend-bytes=10000000000", "--snapshot-count=200", "--max-wals=6"}

// grow has etcd fill its database with values of 128 KiB, and leaves five full segments and the current one.
func grow(t testbed.T, dataDir string, size int64) {
	etcd := testbed.StartEtcd(t, dataDir, bigEtcd...)
	fill(etcd.EtcdClient, dataDir, size)
	testbed.Eventually(t, "the purge", func() error { return testbed.Expect(strings.Count(testbed.Names(t, dataDir+"/member/wal"), ".wal"), 6) })
	etcd.Stop()
}

func fill(etcd testbed.EtcdClient, dataDir string, size int64) {
	value := strings.Repeat("x", valueSize)
	var writers sync.WaitGroup
	for w := range 8 {
		writers.Go(func() {
			for i := range int(size / valueSize) {
				if info, err := os.Stat(dataDir + "/member/snap/db"); err != nil || info.Size() >= size {
					return
				}
				_ = etcd.Put(fmt.Sprint(size, "/", w, "/", i), value) // one that times out is not missed
			}
		})
	}
	writers.Wait()
}

func logSize(t testbed.T, dataDir string) (mib string) {
	return strings.Fields(testbed.Run(t, "du", "-sm", "--exclude=*.tmp", dataDir+"/member/wal"))[0]
}

// check times a boot's pass and etcd's start, each with nothing of the disk in any cache.
func check(t testbed.T) {
	disk := testbed.NewDiskOfSize(t, slices.Max(sizes)+2<<30)
	h := heldHost(t, disk)
	chill := func() {
		h.Reboot()
		testbed.Run(t, "sync", disk.File)
		testbed.Run(t, "dd", "if="+disk.File, "iflag=nocache", "count=0")
	}
	for _, size := range sizes {
		grow(t, h.DataDir, size)
		var ours, runs cost
		var etcds samples
		for range *repeats {
			chill()
			ours.run(t, h.Command("host", "--once").Args...)
			chill()
			dir := testbed.Dir(t)
			disk.Mount(dir)
			runs.run(t, testbed.Binary(), "run", "--", "true", "--data-dir", dir+"/data")
			testbed.Unmount(t, dir)
			chill()
			disk.Mount(dir)
			var etcd *testbed.Etcd
			etcds.time(t, func() error {
				etcd = testbed.StartEtcd(t, dir+"/data", bigEtcd...)
				return nil
			})
			etcd.Stop()
			testbed.Unmount(t, dir)
		}
		h.Do("host", "--once")
		fmt.Printf("%d MiB, %s MiB of log: mount and check %s; run, up to its exec %s; etcd to ready %s; %.1f%%\n", size>>20,
			logSize(t, h.DataDir), ours, runs, etcds, 100*ours.median()/etcds.median())
	}
}

var fsyncBucket = regexp.MustCompile(`etcd_disk_wal_fsync_duration_seconds_bucket{le="(.*)"} (.*)`)

// fsyncP99 interpolates in etcd's own histogram, as Prometheus does.
func fsyncP99(t testbed.T, etcd *testbed.Etcd) time.Duration {
	var bounds, counts = []float64{0}, []float64{0}
	for _, bucket := range fsyncBucket.FindAllStringSubmatch(testbed.Scrape(t, strings.TrimPrefix(etcd.URL, "http://")), -1) {
		bound, _ := strconv.ParseFloat(bucket[1], 64)
		count, _ := strconv.ParseFloat(bucket[2], 64)
		bounds, counts = append(bounds, bound), append(counts, count)
	}
	rank := math.Ceil(0.99 * counts[len(counts)-1])
	i, _ := slices.BinarySearch(counts, rank)
	seconds := bounds[i-1] + (bounds[i]-bounds[i-1])*(rank-counts[i-1])/(counts[i]-counts[i-1])
	return time.Duration(seconds * float64(time.Second))
}

// latencies has one sample of each kind for each run of a writing etcd.
type latencies struct{ fsyncP99, putP50, putP99 samples }

func (l *latencies) run(t testbed.T, dataDir string) {
	etcd := testbed.StartEtcd(t, dataDir)
	defer etcd.Stop()
	var puts samples
	for end := time.Now().Add(5 * time.Second); time.Now().Before(end); {
		puts.time(t, func() error { return etcd.Put("key", strings.Repeat("x", 2000)) })
	}
	l.fsyncP99, l.putP50, l.putP99 = append(l.fsyncP99, fsyncP99(t, etcd)), append(l.putP50, puts.percentile(50)), append(l.putP99, puts.percentile(99))
}

func (l *latencies) String() string {
	return fmt.Sprintf("fsync p99 %s; put p50 %s, p99 %s", l.fsyncP99, l.putP50, l.putP99)
}

// gated alternates runs with no daemon, and with one that listens, and takes a mark ten times as often as by default.
func gated(t testbed.T) {
	h := heldHost(t, testbed.NewDiskOfSize(t, 4<<30))
	h.Args = []string{"--check-interval", "1s"}
	testbed.Seed(t, h.DataDir, "value")
	var without, with latencies
	turns := []func(){
		func() { without.run(t, h.DataDir) },
		func() {
			startDaemon(t, h)
			with.run(t, h.DataDir)
			stopDaemon(h)
		},
	}
	for range *repeats {
		for _, turn := range turns {
			turn()
		}
		slices.Reverse(turns) // the database grows, so neither is always second
	}
	fmt.Printf("no daemon: %s\ngated:     %s\n", &without, &with)
}
