package recovery

import (
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// The disk fails every read of the member's log, and of nothing else.
func TestABadSectorInTheLog(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	onBadSector := func(m *Member, args ...string) *Process {
		m.Kubelet.Off()
		// The new member's first segment has the usual name, and is whole.
		const usual, bad = "/member/wal/0000000000000000-0000000000000000.wal", "/member/wal/0000000000000001-0000000000000000.wal"
		Must(t, os.Rename(m.DataDir+usual, m.DataDir+bad))
		failReads := []string{"-f", "--seccomp-bpf", "-o", "/dev/null", "-P", m.DataDir + bad, "-P", m.Staging + "/data" + bad, "-e", "trace=pread64", "-e", "inject=pread64:error=EIO"}
		return Start(t, exec.Command("strace", slices.Concat(failReads, m.Command(args...).Args)...))
	}
	command := onBadSector(a, strings.Fields(rejoin)...)
	untilLogs(command, t, "Added member")
	a.Kubelet.On()
	succeeds(t, command)
	q.IsWhole(nil)

	snapshot := b.Backup()
	a.Kubelet.Off()
	c.Kubelet.Off()
	succeeds(t, onBadSector(b, "restore", "etcd-main", "--yes", "--peers-lost", "--snapshot", snapshot, "--initial-cluster", "b="+b.PeerURL))
	b.Kubelet.On()
	b.Has("key", "first")
}
