package lab

import (
	"fmt"
	"path/filepath"
	"strings"

	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// What an operator does with the manual open.

// The places that the walk-through names.
const (
	DataDir  = "/var/lib/etcd"
	Manifest = "/etc/kubernetes/manifests/etcd.yaml"
)

// Set gives values to variables of the manual, each as NAME=VALUE, in every later shell of the machine.
func (m *Machine) Set(variables ...string) {
	m.Helper()
	var lines strings.Builder
	for _, variable := range variables {
		fmt.Fprintln(&lines, "export", words.Quote(variable))
	}
	m.Run("printf %s " + words.Quote(lines.String()) + " >>/etc/manual && sync /etc/manual")
}

// Follow runs sections of a page as they are written, and returns their output.
func (m *Machine) Follow(page string, headings ...string) (out string) {
	m.Helper()
	for _, heading := range headings {
		out += m.Run(CommandsOf(m, page, heading)) + "\n"
	}
	return out
}

// Offer puts a package where every machine can install it, and returns its path there.
func (l *Lab) Offer(deb string) string {
	Run(l, "cp", deb, l.Share)
	return "/share/" + filepath.Base(deb)
}

// Status is the machine's own word of its volume.
func (m *Machine) Status() mounter.Report {
	m.Helper()
	return ReportIn(m, m.Run("mountgate status -o json"), "etcd-main")
}

// UntilRefused waits for the gate to be shut for a reason, and returns what status says.
func (m *Machine) UntilRefused(reason mounter.Reason) string {
	m.Helper()
	var refusal *mounter.Refusal
	m.Until(m.Name+" to refuse", func() error {
		if refusal = m.Status().Refusal; refusal == nil {
			return fmt.Errorf("there is no refusal, and no %s", reason)
		}
		return Expect(refusal.Reason, reason)
	})
	return refusal.Error()
}

// UntilWarned waits for a warning.
func (m *Machine) UntilWarned(reason mounter.Reason) {
	m.Helper()
	m.Until(m.Name+" to warn of "+string(reason), func() error { return Expect(Warns(m.Status(), reason), true) })
}

// EtcdPid returns the pid of the etcd on the machine's own network, or "".
func (m *Machine) EtcdPid() string {
	m.Helper()
	return m.Run("pgrep --exact --ns 1 --nslist net etcd || true")
}
