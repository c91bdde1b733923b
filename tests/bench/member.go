package main

import (
	"fmt"
	"math"
	"os"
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

var bigEtcd = []string{"--quota-backend-bytes=10000000000", "--snapshot-count=200", "--max-wals=6"}

// grow has etcd fill its database with values of 128 KiB, and leaves five full segments and the current one.
func grow(t testbed.T, dataDir string, size int64) {
	etcd := testbed.StartEtcd(t, dataDir, bigEtcd...)
	fill(etcd.EtcdClient, dataDir, size)
	testbed.Eventually(t, "the purge", func() error { return testbed.Expect(strings.Count(testbed.Names(t, dataDir+"/member/wal"), ".wal"), 6) })
	etcd.Stop()
}

func fill(etcd testbed.EtcdClient, dataDir string, size int64) {
	value := strings.Repeat("x", 128<<10)
	var writers sync.WaitGroup
	for w := range 8 {
		writers.Go(func() {
			for i := range int(size >> 17) {
				if info, err := os.Stat(dataDir + "/member/snap/db"); err != nil || info.Size() >= size {
					return
				}
				_ = etcd.Put(fmt.Sprint(size, "/", w, "/", i), value) // one that times out is not missed
			}
		})
	}
	writers.Wait()
}

// check times a boot's pass and etcd's start, each with nothing of the disk in any cache.
func check(t testbed.T) {
	disk := testbed.NewDiskOfSize(t, 10<<30)
	h := heldHost(t, disk)
	chill := func() {
		h.Reboot()
		testbed.Run(t, "sync", disk.File)
		testbed.Run(t, "dd", "if="+disk.File, "iflag=nocache", "count=0")
	}
	for _, size := range []int64{2 << 30, 8 << 30} {
		grow(t, h.DataDir, size)
		var ours, runs cost
		var etcds samples
		for range 5 {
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
		fmt.Printf("%d GiB, %s MiB of log: mount and check %s; run, up to its exec %s; etcd to ready %s; %.1f%%\n", size>>30,
			strings.Fields(testbed.Run(t, "du", "-sm", "--exclude=*.tmp", h.DataDir+"/member/wal"))[0], ours, runs, etcds, 100*ours.median()/etcds.median())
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

// mark alternates runs of a writing etcd with no daemon, and with one that takes a mark ten times as often as by default.
func mark(t testbed.T) {
	h := heldHost(t, testbed.NewDiskOfSize(t, 2<<30))
	h.Args = []string{"--check-interval", "1s"}
	var without, with samples
	run := func(into *samples) {
		etcd := testbed.StartEtcd(t, h.DataDir)
		for end := time.Now().Add(5 * time.Second); time.Now().Before(end); {
			testbed.Must(t, etcd.Put("key", strings.Repeat("x", 2000)))
		}
		*into = append(*into, fsyncP99(t, etcd))
		etcd.Stop()
	}
	for range 7 {
		run(&without)
		h.Start()
		run(&with)
		h.Stop()
	}
	fmt.Printf("etcd's fsync p99: with no daemon %s; with the mark kept %s\n", without, with)
}
