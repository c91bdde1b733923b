package main

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/tests/testbed"
)

// load is what a disk holds, and how it is published.
type load struct {
	name, fs string
	// member is a stopped one with one key.
	member bool
	// attributes may name a policy. The release judges no member by default.
	attributes map[string]string
}

var loads = []load{
	{name: "ext4, empty", fs: "ext4"},
	{name: "ext4, a member", fs: "ext4", member: true},
	{name: "ext4, a member, onLoss: hold", fs: "ext4", member: true, attributes: map[string]string{"onLoss": "hold"}},
	{name: "xfs, empty", fs: "xfs"},
}

// runner is one plugin with a formatted disk of its own.
type runner struct {
	name           string
	disk           *testbed.Disk
	volume         *testbed.Volume
	stage, publish samples
}

func newRunner(t testbed.T, name string, node *testbed.Node, l load) *runner {
	disk := testbed.NewDisk(t)
	v := node.Volume("bench-"+filepath.Base(disk.Path), l.fs, disk)
	maps.Copy(v.Attributes, l.attributes)
	if v.Up(); l.member {
		testbed.Seed(t, v.Target+"/data", "value")
	}
	return &runner{name: name, disk: disk, volume: v.Down()}
}

func startRelease(t testbed.T, args ...string) (node *testbed.Node) {
	testbed.AsRelease(t, func() { node = testbed.StartNode(t, args...) })
	return node
}

func (r *runner) lap(t testbed.T) {
	r.stage.time(t, r.volume.Stage)
	r.publish.time(t, r.volume.Publish)
	testbed.Must(t, r.volume.Unpublish())
	testbed.Must(t, r.volume.Unstage())
}

// total returns the median of stage plus publish, and starts afresh.
func (r *runner) total() float64 {
	var both samples
	for i := range r.stage {
		both = append(both, r.stage[i]+r.publish[i])
	}
	r.stage, r.publish = nil, nil
	return both.median()
}

// procStat returns a field of /proc/PID/stat, numbered as in proc(5).
func procStat(t testbed.T, pid, field int) string {
	return strings.Fields(testbed.Read(t, fmt.Sprintf("/proc/%d/stat", pid)))[field-1]
}

func race(t testbed.T) {
	ours, released, plain := testbed.StartNode(t), startRelease(t), testbed.NewNode(t)
	plain.Socket = plain.Dir + "/baseline.sock"
	plain.Process = testbed.Start(t, exec.Command("/proc/self/exe", "baseline", plain.Socket))
	plain.Connect()
	for _, load := range loads {
		fmt.Println(load.name)
		runners := []*runner{newRunner(t, "baseline", plain, load), newRunner(t, "mountgate", ours, load), newRunner(t, testbed.Release(), released, load)}
		for _, socket := range sockets {
			other := testbed.NewNode(t)
			other.Socket = socket
			other.Connect()
			runners = append(runners, newRunner(t, socket, other, load))
		}
		const childrensFaults = 11
		before := procStat(t, ours.Pid, childrensFaults)
		oursBefore, releasedBefore := cpuTime(t, ours.Pid), cpuTime(t, released.Pid)
		for range *rounds {
			// A round is slower after the baseline's, so every other plugin's follows one.
			for _, r := range runners[1:] {
				runners[0].lap(t)
				r.lap(t)
			}
		}
		var baseline float64
		for i, r := range runners {
			stage, publish, total := r.stage.median(), r.publish.median(), r.total()
			if i == 0 {
				baseline = total
			}
			fmt.Printf("  %-10s stage %5.2f ms, publish %5.2f ms, both %5.2f ms: %.1f times the baseline's speed\n", r.name, stage, publish, total, baseline/total)
		}
		fmt.Printf("  CPU for a round and its undoing: mountgate %.2f ms, %s %.2f ms\n", ms(cpuTime(t, ours.Pid)-oursBefore)/float64(*rounds),
			testbed.Release(), ms(cpuTime(t, released.Pid)-releasedBefore)/float64(*rounds))
		for range *rounds {
			runners[1].lap(t)
		}
		fmt.Printf("  mountgate with no other plugin between its rounds: %.2f ms\n", runners[1].total())
		fmt.Println("  mountgate ran a child process:", procStat(t, ours.Pid, childrensFaults) != before)
	}
}

// crowd alternates an empty node with a crowded one, so that drift hits both alike.
func crowd(t testbed.T) {
	node, dir := testbed.StartNode(t), testbed.Dir(t)
	empty := newRunner(t, "", node, loads[0])
	var others []*testbed.Volume
	for i := range 100 {
		others = append(others, node.Volume(fmt.Sprint(i), "", testbed.NewDiskOfSize(t, 16<<20)).Up().Down())
	}
	compare := func(name string, fill, drain func()) {
		crowded := *empty
		for range 4 {
			for _, half := range []struct {
				before func()
				runner *runner
			}{{drain, empty}, {fill, &crowded}} {
				half.before()
				unix.Sync()
				for range *rounds / 4 {
					half.runner.lap(t)
				}
			}
		}
		drain()
		alone, among := empty.total(), crowded.total()
		fmt.Printf("%-20s %.2f ms against %.2f ms on an empty node: %.2f times\n", name, among, alone, among/alone)
	}
	compare("2,000 other mounts", func() {
		for i := range 2000 {
			path := fmt.Sprint(dir, "/", i)
			testbed.Must(t, os.MkdirAll(path, 0o755))
			testbed.Must(t, unix.Mount("tmpfs", path, "tmpfs", 0, ""))
		}
	}, func() { testbed.UnmountUnder(dir) })
	compare("100 volumes staged", func() {
		for _, v := range others {
			testbed.Must(t, v.Stage())
		}
	}, func() {
		for _, v := range others {
			testbed.Must(t, v.Unstage())
		}
	})
}

func late(t testbed.T) {
	disk := testbed.NewDisk(t)
	v := testbed.StartNode(t).Volume("late", "ext4", disk).Up().Down()
	var ordinary, arrival samples
	for range 40 {
		ordinary.time(t, v.Stage)
		testbed.Must(t, v.Unstage())
		testbed.Must(t, os.Remove(v.Context["devicePath"]))
		staged := make(chan error)
		go func() { staged <- v.Stage() }()
		time.Sleep(60 * time.Millisecond)
		arrival.time(t, func() error {
			v.LeadTo(disk)
			return <-staged
		})
		testbed.Must(t, v.Unstage())
	}
	fmt.Printf("a late device's arrival to staged: %s; an ordinary stage: %s\n", arrival, ordinary)
}
