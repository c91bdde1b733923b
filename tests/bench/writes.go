package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"time"

	"github.com/mountgate/mountgate/internal/linux/fitness"
	"github.com/mountgate/mountgate/tests/testbed"
)

const walRuns = 5

func measure(t testbed.T, dir string) fitness.Result {
	result, err := fitness.Measure(context.Background(), dir, 3*time.Second, func(int64, int64) {})
	testbed.Must(t, err)
	return result
}

// wal runs etcd's write pattern in each place in turn.
func wal(t testbed.T) {
	// The plain mount is of a disk that the gate formatted, so that only the mount differs.
	quiet, plain, disk := testbed.StartNode(t, "--check-interval", "1h"), testbed.Dir(t), testbed.NewDisk(t)
	quiet.Volume("plain", "ext4", disk).Up().Down()
	disk.Mount(plain)
	places := [][2]string{
		{"a plain mount", plain},
		{"a published disk", quiet.Volume("a", "ext4", testbed.NewDisk(t)).Up().Target},
		{"the same, probed every second", testbed.StartNode(t, "--check-interval", "1s").Volume("a", "ext4", testbed.NewDisk(t)).Up().Target},
		{"the pool's own filesystem", testbed.Dir(t)},
		{"a pool volume", quiet.MustCreate("pool", "ext4").Up().Target},
	}
	p50, p99 := make([]samples, len(places)), make([]samples, len(places))
	for range walRuns {
		for i, place := range places {
			result := measure(t, place[1])
			p50[i], p99[i] = append(p50[i], result.P50), append(p99[i], result.P99)
		}
	}
	for i, place := range places {
		fmt.Printf("%-30s p50 %s, p99 %s\n", place[0], p50[i], p99[i])
	}
}

func fio(t testbed.T) {
	dir := testbed.Dir(t)
	var ours, theirs samples
	for range walRuns {
		var result fitness.Result
		testbed.Must(t, json.Unmarshal([]byte(testbed.Run(t, "sh", "-c", `"$0" check "$1" -o json 2>/dev/null; [ $? != 1 ]`, testbed.Binary(), dir)), &result))
		var report struct {
			Jobs []struct {
				Sync struct {
					Latency struct{ Percentile map[string]time.Duration } `json:"lat_ns"`
				}
			}
		}
		out := testbed.Run(t, "fio", "--name=wal", "--rw=write", "--ioengine=sync", "--fdatasync=1", "--size=22m", "--bs=2300", "--output-format=json", "--directory="+dir)
		testbed.Must(t, json.Unmarshal([]byte(out), &report))
		testbed.Must(t, os.Remove(dir+"/wal.0.0"))
		ours, theirs = append(ours, result.P99), append(theirs, report.Jobs[0].Sync.Latency.Percentile["99.000000"])
	}
	fmt.Printf("p99 by mountgate check: %s; by fio: %s\n", ours, theirs)
}
