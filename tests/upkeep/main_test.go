// Package upkeep runs the rest of an operator's year against real clusters: restore --alone, defrag, move, retire and clean.
package upkeep

import (
	"cmp"
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "5") // these tests mostly wait for etcd
	Main(func() int {
		Script(OwnSystem)
		return m.Run()
	})
}

func quorum(t *testing.T, o QuorumOptions) *Quorum {
	t.Helper()
	t.Parallel()
	return NewQuorum(t, o)
}

// ends runs a command with --yes and -o json, and ends the test unless it has this outcome, in its JSON and in its exit code.
func ends[Result any](m *Member, want outcome.Kind, args ...string) (report outcome.Report[Result]) {
	m.T.Helper()
	var said strings.Builder
	cmd := m.Command(append(args, "--yes", "-o", "json")...)
	cmd.Stderr = &said
	out, _ := cmd.Output()
	if err := json.Unmarshal(out, &report); err != nil || report.Outcome != want {
		m.T.Fatalf("mountgate %s: want %s, and got (%v):\n%s\n%s", args, want, err, out, &said)
	}
	Equal(m.T, "the exit code", cmd.ProcessState.ExitCode(), want.ExitCode())
	return report
}

// refuses runs a command that must be refused for a cause with these words, and leave etcd running.
func refuses(m *Member, words string, args ...string) {
	m.T.Helper()
	before := fmt.Sprint(m.Kubelet.Pid(), m.Entry())
	Contains(m.T, ends[json.RawMessage](m, outcome.Refused, args...).Error.Message, words)
	Equal(m.T, "etcd and its manifest after a refusal", fmt.Sprint(m.Kubelet.Pid(), m.Entry()), before)
}

// byRole returns the leader first.
func byRole(q *Quorum) (leader, follower, other *Member) {
	q.Set("there is", "a leader")
	all := slices.Clone(q.Members)
	i := slices.IndexFunc(all, func(m *Member) bool {
		at := m.Standing(q)
		return at.Leader == at.Header.MemberID
	})
	all[0], all[i] = all[i], all[0]
	return all[0], all[1], all[2]
}

func statusOf[Document any](m *Member, flags ...string) (d Document) {
	m.T.Helper()
	out, err := CLI(m.StateDir, append([]string{"status", "-o", "json"}, flags...)...)
	Must(m.T, err)
	Must(m.T, json.Unmarshal([]byte(out), &d))
	return d
}

func clusterOf(m *Member) status.Cluster { return statusOf[[]status.Cluster](m, "--cluster")[0] }

func isHeld(m *Member, reason mounter.Reason) mounter.Refusal {
	m.T.Helper()
	refusal := cmp.Or(m.Status().Refusal, &mounter.Refusal{})
	Equal(m.T, m.Name+"'s refusal", refusal.Reason, reason)
	Equal(m.T, m.Name+" can start", m.CanStart(), false)
	return *refusal
}
