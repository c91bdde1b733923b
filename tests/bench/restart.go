package main

import (
	"context"
	"encoding/binary"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"time"

	"go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/mvccpb"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/dirwatch"
	"github.com/mountgate/mountgate/tests/testbed"
)

// restartWay is one way to restart etcd, and what it has measured.
type restartWay struct {
	name string
	// down is how long etcd stays down.
	down time.Duration
	// suspends keeps the daemon from running between etcd's death and its next start's wait.
	suspends bool

	ready, etcdCPU, wait samples
	// cpu and read are the daemon's, while the start waits. A busy machine changes them little.
	cpu  samples
	read int
}

// restarter stands in for kubelet on one member.
type restarter struct {
	*testbed.Member
	etcd *testbed.Process
}

// restart alternates restarts of one follower of three, with a daemon and with none.
func restart(t testbed.T) {
	q := tlsQuorum(t, slices.Max(sizes)+2<<30)
	r := &restarter{Member: q.Members[0]}
	// Or the database is cached twice, once as the disk's file, and 8 GiB no longer stay in memory.
	testbed.Run(t, "losetup", "--direct-io=on", r.Disk.Path)
	fill(r.EtcdClient, r.DataDir, *logMiB<<20)
	q.IsWhole(nil)
	r.Kubelet.Off()
	for _, size := range sizes {
		pad(t, r.DataDir, size)
		r.start()
		ways := []*restartWay{
			{name: "no daemon"},
			// By then the daemon has read the log, and asks the peers again.
			{name: "after 6 s", down: 6 * time.Second},
			{name: "at once"},
			{name: "at once, log unread", suspends: true},
		}
		for range *repeats {
			r.lap(ways[0])
			startDaemon(t, r.Host)
			for _, way := range ways[1:] {
				r.lap(way)
			}
			stopDaemon(r.Host)
		}
		r.etcd.Stop()
		fmt.Printf("%d MiB of database, %s MiB of log; etcd takes %.0f ms of CPU to be ready\n", databaseSize(t, r.DataDir)>>20, logSize(t, r.DataDir), ways[0].etcdCPU.median())
		own := ways[0].ready.median()
		for _, way := range ways {
			fmt.Printf("  %-20s to ready %s, %+.1f%%; waits %s, %.1f%%", way.name, way.ready, 100*(way.ready.median()/own-1), way.wait, 100*way.wait.median()/own)
			if way.cpu != nil {
				fmt.Printf("; meanwhile the daemon takes %.0f ms of CPU, and reads up to %d MiB", way.cpu.median(), way.read>>20)
			}
			fmt.Println()
		}
	}
}

// start returns once etcd has answered a linearizable read.
func (r *restarter) start() {
	r.etcd = testbed.Start(r.T, exec.Command("etcd", append(testbed.EtcdArgs(r.Name, r.DataDir, r.URL, r.PeerURL), r.Flags...)...))
	for deadline := time.Now().Add(testbed.Patience); ; time.Sleep(10 * time.Millisecond) {
		if _, err := r.Get("key"); err == nil {
			return
		} else if !r.etcd.Alive() || time.Now().After(deadline) {
			r.T.Fatalf("waiting for etcd: %v", err)
		}
	}
}

func (r *restarter) lap(way *restartWay) {
	t := r.T
	testbed.Eventually(t, "a write", func() error { return r.EtcdClient.Put("key", "last") })
	time.Sleep(time.Second) // for the daemon's passes after the last start
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	untilTouch := watchTouch(ctx, t, r.DataDir)
	if way.suspends {
		testbed.Must(t, unix.Kill(r.Pid, unix.SIGSTOP))
	}
	r.etcd.Kill()
	time.Sleep(way.down)
	timed := make(chan struct{})
	go func() {
		defer close(timed)
		r.timeWait(way, untilTouch)
	}()
	way.ready.time(t, func() error {
		r.start()
		return nil
	})
	way.etcdCPU = append(way.etcdCPU, cpuTime(t, r.etcd.Pid))
	<-timed
}

// timeWait times the life of etcd's .touch: the kernel makes the file before it asks the daemon, and etcd removes it right after.
func (r *restarter) timeWait(way *restartWay, untilTouch func(gone bool) time.Time) {
	made := untilTouch(false)
	if r.Process == nil {
		way.wait = append(way.wait, untilTouch(true).Sub(made))
		return
	}
	cpu, read := cpuTime(r.T, r.Pid), procNumber(r.T, r.Pid, "io", "rchar")
	testbed.Must(r.T, unix.Kill(r.Pid, unix.SIGCONT))
	way.wait = append(way.wait, untilTouch(true).Sub(made))
	way.cpu, way.read = append(way.cpu, cpuTime(r.T, r.Pid)-cpu), max(way.read, procNumber(r.T, r.Pid, "io", "rchar")-read)
}

// watchTouch returns a function that waits for .touch to come or to go, and tells when it did.
func watchTouch(ctx context.Context, t testbed.T, dataDir string) func(gone bool) time.Time {
	times := map[bool]chan time.Time{false: make(chan time.Time, 1), true: make(chan time.Time, 1)}
	watcher, err := dirwatch.New(ctx, func(e dirwatch.Event) {
		if e.Name == ".touch" && len(times[e.Gone]) == 0 {
			times[e.Gone] <- time.Now()
		}
	})
	testbed.Must(t, err)
	_, err = watcher.Add(dataDir)
	testbed.Must(t, err)
	return func(gone bool) time.Time { return <-times[gone] }
}

func databaseSize(t testbed.T, dataDir string) int64 {
	info, err := os.Stat(dataDir + "/member/snap/db")
	testbed.Must(t, err)
	return info.Size()
}

// pad grows one stopped member's database, because three of 8 GiB need too much room. The new keys
// are of revision 1, which no write has, so the member keeps its peers' revision and index.
func pad(t testbed.T, dataDir string, size int64) {
	db, err := bbolt.Open(dataDir+"/member/snap/db", 0o600, &bbolt.Options{NoFreelistSync: true, InitialMmapSize: int(2 * size)})
	testbed.Must(t, err)
	defer db.Close()
	value := []byte(strings.Repeat("x", valueSize))
	for databaseSize(t, dataDir) < size {
		testbed.Must(t, db.Update(func(tx *bbolt.Tx) error {
			keys := tx.Bucket([]byte("key"))
			for range 256 {
				n, err := keys.NextSequence()
				testbed.Must(t, err)
				pair, err := (&mvccpb.KeyValue{Key: fmt.Append(nil, "pad/", n), Value: value, CreateRevision: 1, ModRevision: 1, Version: 1}).Marshal()
				testbed.Must(t, err)
				revision := binary.BigEndian.AppendUint64(append(binary.BigEndian.AppendUint64(nil, 1), '_'), n)
				testbed.Must(t, keys.Put(revision, pair))
			}
			return nil
		}))
	}
}
