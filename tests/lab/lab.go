// Package lab makes three machines inside the test bed. Each has its own systemd,
// containerd, kubelet, /dev, disks and address. The test bed's own network is their LAN.
package lab

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"

	. "github.com/mountgate/mountgate/tests/testbed"
)

const (
	bridge = "lan"
	// lanIP is the LAN's router, and the balancer.
	lanIP = "10.77.0.254"
	// The addresses of two Services. The LAN answers for them, so no kube-proxy is needed.
	apiServiceIP, dnsServiceIP = "10.96.0.1", "10.96.0.10"
)

// Lab is the machines and their LAN. There is one at a time.
type Lab struct {
	// T is told of failures. A lab can outlive a test, and pass to the next.
	T
	Machines []*Machine
	// Share is a directory that every machine sees as /share.
	Share    string
	devices  Devices
	cleanups []func()
}

// Devices says which loop devices a machine has nodes for.
type Devices string

// The choices.
const (
	OwnDisks Devices = "own" // so that nobody can format another's by mistake
	AllLoops Devices = "all" // which the file pool needs
)

// New boots three machines. Each has a blank disk, and nothing of mountgate.
func New(t T, devices Devices) *Lab {
	l := &Lab{T: t, devices: devices}
	l.Share = Dir(l)
	Run(l, "ip", "link", "add", bridge, "address", "02:00:00:00:00:fe", "up", "type", "bridge")
	l.Cleanup(func() { Run(l, "ip", "link", "delete", bridge) })
	for _, address := range []string{lanIP + "/24", apiServiceIP + "/32", dnsServiceIP + "/32"} {
		Run(l, "ip", "address", "add", address, "dev", bridge)
	}
	for number := 1; number <= 3; number++ {
		m := &Machine{Lab: l, Name: fmt.Sprint("node", number), IP: fmt.Sprint("10.77.0.", number), number: number, logs: Dir(l)}
		l.Machines = append(l.Machines, m)
		Run(l, "ip", "route", "add", m.podSubnet(), "via", m.IP)
		m.Reinstall()
	}
	return l
}

// Cleanup adds to what Close does.
func (l *Lab) Cleanup(f func()) { l.cleanups = append(l.cleanups, f) }

// Close removes everything.
func (l *Lab) Close() {
	for _, m := range l.Machines {
		m.PowerCut()
	}
	for _, cleanup := range slices.Backward(l.cleanups) {
		cleanup()
	}
	l.cleanups = nil
}

// NewDisk returns a blank disk for a machine's etcd.
func (l *Lab) NewDisk() *Disk { return NewDiskOfSize(l, 1<<30) }

// SaveLogs copies each machine's journal and its pods' logs into dir.
func (l *Lab) SaveLogs(dir string) {
	for _, m := range l.Machines {
		journal, _ := exec.Command("journalctl", "--merge", "--output=short-precise", "--directory", m.logs+"/journal").CombinedOutput()
		Write(l, filepath.Join(dir, m.Name, "journal.log"), string(journal))
		_ = exec.Command("cp", "-r", "--no-preserve=mode", m.logs+"/pods", filepath.Join(dir, m.Name)).Run() // there may be none
	}
	l.Logf("The machines' logs are in %s", dir)
}

// Until waits for check to return nil.
func (l *Lab) Until(what string, check func() error) {
	l.Helper()
	Within(l, Patience, what, check)
}

// NewBucket starts an S3 server on the LAN. Its private key is /share/key.txt.
func (l *Lab) NewBucket() *Bucket {
	b := NewBucketAt(l.T, lanIP, false)
	Run(l, "cp", b.Identity, l.Share+"/key.txt")
	return b
}
