//go:build ha

// Package ha runs the manual's commands on three machines, under a client that keeps writing.
package ha

import (
	"flag"
	"os"
	"path/filepath"
	"testing"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var ungated = flag.Bool("ungated", false, "build the cluster without mountgate, to see a scenario fail")

func TestMain(m *testing.M) {
	MainWithCgroups(func() int {
		code := m.Run()
		if spare != nil {
			Script(closeSpare)
		}
		return code
	})
}

// spare is the cluster that the last scenario left whole. The next one need not build its own.
var spare *lab.Cluster

func closeSpare(t T) {
	if spare != nil {
		spare.T = t
		spare.Close()
		spare = nil
	}
}

// newLab returns new machines, which last as long as the test unless they become the spare.
func newLab(t *testing.T) *lab.Lab {
	closeSpare(t)
	l := lab.New(t, lab.AllLoops)
	closeAfter(t, l)
	return l
}

func closeAfter(t *testing.T, l *lab.Lab) {
	logs := filepath.Join(Root(), "dist/e2e-ha-logs", t.Name())
	Must(t, os.RemoveAll(logs))
	t.Cleanup(func() {
		if t.Failed() {
			spare = nil
			l.SaveLogs(logs)
		}
		if spare == nil {
			l.Close()
		}
	})
}

// onCluster runs a scenario on three gated kubeadm nodes, which it must leave whole.
func onCluster(t *testing.T, scenario func(c *lab.Cluster, first, second, third *lab.Machine)) {
	t.Helper()
	c := spare
	if spare = nil; c == nil {
		c = lab.NewCluster(newLab(t), lab.Options{Ungated: *ungated})
	} else {
		c.T = t
		closeAfter(t, c.Lab)
		c.Writer.Stop()
		c.StartWriter()
	}
	c.Serves(c.Machines...)
	scenario(c, c.Machines[0], c.Machines[1], c.Machines[2])
	verify(c)
	spare = c
}

func verify(c *lab.Cluster) {
	c.Helper()
	c.Verify()
	if !c.Ungated {
		allOpen(c.Lab)
	}
}

// allOpen waits until each etcd runs behind an open gate that has nothing to warn of.
func allOpen(l *lab.Lab) {
	l.Helper()
	for _, m := range l.Machines {
		l.Until(m.Name+"'s gate", func() error {
			status := m.Status()
			for _, w := range status.Warnings {
				// Three machines share one disk, and the original is the operator's to delete.
				if w.Reason != mounter.SlowDisk && w.Reason != volume.OriginalKept && w.Reason != backup.NoSchedule && w.Reason != backup.Kept {
					return Expect(w.Reason, "")
				}
			}
			return Expect(status.State == mounter.StateOpen && status.Member != nil && status.Member.Running, true)
		})
	}
}
