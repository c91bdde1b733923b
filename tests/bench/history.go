package main

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/tests/testbed"
)

var changes = flag.String("changes", "100000,1000000", "how many overwrites history is measured with, with commas")

// kept is a lone member whose daemon keeps its history, in a directory and in a bucket.
type kept struct {
	*testbed.Member
	dir    string
	bucket *testbed.Bucket
	client *clientv3.Client
}

// newKept has yet to start the daemon.
func newKept(t testbed.T, disk int64) kept {
	quota := func(m *testbed.Member) { m.Flags = []string{"--quota-backend-bytes=8000000000"} }
	k := kept{Member: testbed.NewQuorum(t, testbed.QuorumOptions{Size: 1, Disk: disk, Prepare: quota}).Members[0], dir: testbed.Dir(t), bucket: testbed.NewBucket(t)}
	k.Settings = []string{fmt.Sprintf("    backup: {dir: %s, remote: %s}", k.dir, k.bucket.Remote())}
	k.Reconfigure()
	var err error
	k.client, err = clientv3.New(clientv3.Config{Endpoints: []string{k.URL}, Logger: zap.NewNop()})
	testbed.Must(t, err)
	t.Cleanup(func() { _ = k.client.Close() })
	return k
}

func (k kept) stores() map[string][]string {
	return map[string][]string{"directory": {"--from", k.dir}, "bucket": k.bucket.From()}
}

func newest(t testbed.T, from []string) summary.Timeline {
	var listed struct{ Timelines []summary.Timeline }
	testbed.Must(t, json.Unmarshal([]byte(testbed.Run(t, testbed.Binary(), append([]string{"history", "list", "-o", "json"}, from...)...)), &listed))
	return append([]summary.Timeline{{}}, listed.Timelines...)[len(listed.Timelines)]
}

// untilKept waits for both stores to have all, and a proof.
func (k kept) untilKept() {
	for _, from := range k.stores() {
		k.untilIn(from)
	}
}

func (k kept) untilIn(from []string) {
	revision := k.Standing(k.T).Header.Revision
	testbed.Within(k.T, testbed.Patience, from[1], func() error {
		time.Sleep(200 * time.Millisecond)
		t := newest(k.T, from)
		return testbed.Expect(t.Window().Last >= revision && !t.Proved.IsZero(), true)
	})
}

const workKeys, workValue = 50_000, 2048

// overwrite writes values of which a quarter is random, one to a revision.
func (k kept) overwrite(count int) {
	var next atomic.Int64
	var writers sync.WaitGroup
	for w := range 64 {
		writers.Go(func() {
			random, value := rand.NewChaCha8([32]byte{byte(w), byte(count), byte(count >> 8), byte(time.Now().Unix())}), []byte(strings.Repeat("x", workValue))
			for i := next.Add(1); i <= int64(count); i = next.Add(1) {
				_, _ = random.Read(value[:workValue/4])
				_, err := k.client.Put(context.Background(), fmt.Sprintf("/work/%08d", i%workKeys), string(value))
				testbed.Must(k.T, err)
			}
		})
	}
	writers.Wait()
}

// usage is what one run of a program has taken.
type usage struct {
	wall, cpu time.Duration
	// anonKiB leaves mapped files out.
	anonKiB int
}

func (u usage) String() string {
	return fmt.Sprintf("%.2f s, %.2f CPU-seconds, %d MiB", u.wall.Seconds(), u.cpu.Seconds(), u.anonKiB>>10)
}

// peak samples a number of a process's status until stop is called.
func peak(pid int, name string) (stop func() int) {
	ended, result := make(chan struct{}), make(chan int)
	go func() {
		highest := 0
		for tick := time.Tick(10 * time.Millisecond); ; {
			status, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/status")) // it may have ended
			_, rest, _ := strings.Cut(string(status), name+":")
			now := 0
			_, _ = fmt.Sscan(rest, &now)
			highest = max(highest, now)
			select {
			case <-ended:
				result <- highest
				return
			case <-tick:
			}
		}
	}()
	return func() int {
		close(ended)
		return <-result
	}
}

func usageOf(t testbed.T, cmd *exec.Cmd) usage {
	var out strings.Builder
	unix.Sync()
	began := time.Now()
	cmd.Stdout, cmd.Stderr = &out, &out
	testbed.Must(t, cmd.Start())
	stop := peak(cmd.Process.Pid, "RssAnon")
	if err := cmd.Wait(); err != nil {
		t.Fatalf("%v: %s", err, &out)
	}
	return usage{time.Since(began), cmd.ProcessState.UserTime() + cmd.ProcessState.SystemTime(), stop()}
}

func history(t testbed.T) {
	for text := range strings.SplitSeq(*changes, ",") {
		count, err := strconv.Atoi(text)
		testbed.Must(t, err)
		testbed.Script(func(t testbed.T) { historyOf(t, count) })
	}
}

func historyOf(t testbed.T, count int) {
	k := newKept(t, 16<<30)
	k.overwrite(workKeys)
	k.Start()
	stop, stopAnon := peak(k.Pid, "VmRSS"), peak(k.Pid, "RssAnon")
	k.untilKept()
	snapshot := cpuTime(t, k.Pid)
	k.overwrite(count)
	k.untilKept()
	fmt.Printf("capture of %d changes to both stores: %.1f CPU-seconds, after %.1f for the snapshot and its upload; at most %d MiB resident, and %d without mapped files\n",
		count, (cpuTime(t, k.Pid) - snapshot).Seconds(), snapshot.Seconds(), stop()>>10, stopAnon()>>10)
	for name, from := range k.stores() {
		fmt.Printf("the %s: %.1f MB\n", name, float64(newest(t, from).Bytes)/1e6)
	}
	k.Kill()
	plain := k.Snapshot(t)
	k.Kubelet.Off()
	size := testbed.Run(t, "du", "-m", plain)
	for range 3 {
		built := k.DataDir + "/by-hand"
		fmt.Printf("etcdutl, on a snapshot of the end state (%s MiB): %s\n", strings.Fields(size)[0], usageOf(t, exec.Command("etcdutl", "snapshot", "restore", plain, "--data-dir", built)))
		testbed.Must(t, os.RemoveAll(built))
		last := fmt.Sprint(newest(t, k.stores()["directory"]).Window().Last)
		for _, name := range []string{"directory", "bucket"} {
			fmt.Printf("restore from the %s: %s\n", name, usageOf(t, k.Command(slices.Concat([]string{"restore", "etcd-main", "--yes", "--at", last}, k.stores()[name])...)))
			testbed.Run(t, "sh", "-c", `rm -rf "$0"/member.set-aside-*`, k.DataDir)
		}
	}
	fmt.Println("export, with every revision:", usageOf(t, k.Command("history", "export", "--out", testbed.Dir(t)+"/etcd.db")))
}

// paced writes at a rate until stop is closed, and returns when each revision was acknowledged, and how long that took.
func (k kept) paced(rate int, stop <-chan time.Time) (acknowledged map[int64]time.Time, took samples) {
	var mu sync.Mutex
	var writers sync.WaitGroup
	acknowledged, value := map[int64]time.Time{}, strings.Repeat("x", workValue)
	for began, sent := time.Now(), 0; ; sent++ {
		select {
		case <-stop:
			writers.Wait()
			return acknowledged, took
		case <-time.After(time.Until(began.Add(time.Duration(sent) * time.Second / time.Duration(rate)))):
		}
		writers.Go(func() {
			start := time.Now()
			reply, err := k.client.Put(context.Background(), fmt.Sprint("/paced/", sent%1000), value)
			testbed.Must(k.T, err)
			mu.Lock()
			defer mu.Unlock()
			acknowledged[reply.Header.Revision], took = time.Now(), append(took, time.Since(start))
		})
	}
}

// lost kills the daemon under a writer. The oldest acknowledged write that a store lacks shows how much a lost node would cost.
func lost(t testbed.T) {
	k := newKept(t, 2<<30)
	for _, rate := range []int{100, 1000} {
		losses := map[string]samples{}
		for range *repeats {
			k.Start()
			k.untilKept()
			stop := make(chan time.Time, 1)
			var killed time.Time
			time.AfterFunc(3*time.Second+rand.N(time.Second), func() {
				killed = time.Now()
				k.Kill()
				stop <- killed
			})
			acknowledged, _ := k.paced(rate, stop)
			for name, from := range k.stores() {
				loss := time.Duration(0)
				if at, exists := acknowledged[newest(t, from).Window().Last+1]; exists {
					loss = max(killed.Sub(at), 0)
				}
				losses[name] = append(losses[name], loss)
			}
		}
		fmt.Printf("lost at a kill, at %d writes a second: in the directory %s; in the bucket %s\n", rate, losses["directory"], losses["bucket"])
	}
}

// latency takes turns with nothing beside etcd, with a watch that keeps nothing, and with the daemon.
func latency(t testbed.T) {
	k := newKept(t, 2<<30)
	capture := func(remote string) func() func() {
		return func() func() {
			k.Settings = []string{fmt.Sprintf("    backup: {dir: %s%s}", k.dir, remote)}
			k.Reconfigure()
			k.Start()
			k.untilIn(k.stores()["directory"])
			if remote != "" {
				k.untilKept()
			}
			return k.Kill
		}
	}
	ways := []struct {
		name  string
		begin func() (end func())
	}{
		{"nothing", func() func() { return func() {} }},
		{"a bare watch", func() func() {
			return testbed.Start(t, exec.Command("sh", "-c", `exec etcdctl --endpoints "$0" watch --prefix "" -w protobuf >/dev/null`, k.URL)).Kill
		}},
		{"capture to a directory", capture("")},
		{"capture to a bucket too", capture(", remote: " + k.bucket.Remote())},
	}
	for _, rate := range []int{100, 1000} {
		p99, p50 := make([]samples, len(ways)), make([]samples, len(ways))
		for range *repeats {
			for i, way := range ways {
				end := way.begin()
				_, took := k.paced(rate, time.After(5*time.Second))
				p99[i], p50[i] = append(p99[i], took.percentile(99)), append(p50[i], took.percentile(50))
				end()
			}
		}
		for i, way := range ways {
			fmt.Printf("a put, at %d a second, beside %s: p99 %s, p50 %s\n", rate, way.name, p99[i], p50[i])
		}
	}
}

// quiet watches the daemon beside an etcd that takes no write.
func quiet(t testbed.T) {
	k := newKept(t, 2<<30)
	k.overwrite(1000)
	k.Start()
	k.untilKept()
	k.Do("history", "verify", "--from", "remote", "--identity", k.bucket.Identity)
	time.Sleep(15 * time.Second)
	before, stop := cpuTime(t, k.Pid), peak(k.Pid, "VmRSS")
	time.Sleep(*idleFor)
	fmt.Printf("the daemon with capture and a bucket, idle for %s: %.3f%% of a core, at most %d MiB resident\n", *idleFor, 100*(cpuTime(t, k.Pid)-before).Seconds()/idleFor.Seconds(), stop()>>10)
}
