// Package faults runs the real binary through every kind of failure that the
// gate is for, on real loop devices.
package faults

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) { Main(m.Run) }

// rig is one node with one volume on a blank disk.
type rig struct {
	*testing.T
	fs   string
	node *Node
	disk *Disk
	v    *Volume
}

func newRig(t *testing.T, fs string) rig {
	t.Helper()
	r := rig{T: t, fs: fs, disk: NewDisk(t), node: StartNode(t)}
	r.v = r.node.Volume("vol-a", fs, r.disk)
	return r
}

func eachFS(t *testing.T, test func(rig)) {
	t.Helper()
	t.Parallel()
	for _, fs := range Filesystems {
		t.Run(fs, func(t *testing.T) { test(newRig(t, fs)) })
	}
}

// usedDisk returns an unmounted disk that holds the data of another volume of the node.
func (r rig) usedDisk(id string) *Disk {
	disk := NewDisk(r)
	r.node.Volume(id, r.fs, disk).Up().Fill().Down()
	return disk
}

// wrap makes the driver run a shell script in place of a program, which the script finds in $REAL.
func (r rig) wrap(program, script string) {
	path, err := exec.LookPath(program)
	Must(r, err)
	dir := Dir(r)
	// mkfs.xfs is also run without arguments, to learn its features.
	Write(r, filepath.Join(dir, "text"), "#!/bin/sh\nREAL="+path+"\n[ $# = 0 ] && exec $REAL\nfor DEVICE; do :; done\n"+script+"\n")
	// A file that this process wrote may still be open in a child, and would be "busy".
	Run(r, "install", filepath.Join(dir, "text"), filepath.Join(dir, program))
	r.node.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
	r.node.Restart()
}

func (r rig) unwrap() {
	r.node.Env = nil
	r.node.Restart()
}

func exists(path string) error {
	_, err := os.Lstat(path)
	return err
}

func background(call func() error) <-chan error {
	done := make(chan error, 1)
	go func() { done <- call() }()
	return done
}
