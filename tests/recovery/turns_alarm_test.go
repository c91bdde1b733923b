package recovery

import (
	"fmt"
	"math"
	"net"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os/exec"
	"path"
	"sync/atomic"
	"syscall"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// Rejoins that have no lease to take turns by.

// withholdRemovals has a member advertise a proxy that passes every call on, but counts the removals, and leaves the first of them unanswered.
func withholdRemovals(m *Member, count *atomic.Int32, first int32) {
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", Port()))
	Must(m.T, err)
	target, err := url.Parse(m.URL)
	Must(m.T, err)
	var grpc http.Protocols
	grpc.SetUnencryptedHTTP2(true)
	proxy := httputil.NewSingleHostReverseProxy(target)
	proxy.Transport = &http.Transport{Protocols: &grpc}
	proxy.ErrorHandler = func(http.ResponseWriter, *http.Request, error) { panic(http.ErrAbortHandler) }
	server := http.Server{Protocols: &grpc, Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) == "MemberRemove" && count.Add(1) <= first {
			<-r.Context().Done()
		} else {
			proxy.ServeHTTP(w, r)
		}
	})}
	m.T.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	m.Flags = []string{"--advertise-client-urls=http://" + listener.Addr().String()}
}

// pauseAtRemoval starts a rejoin, and suspends it once it has asked for the removal.
func pauseAtRemoval(m *Member, removals *atomic.Int32) *Process {
	before, command := removals.Load(), startRejoin(m)
	Eventually(m.T, "the removal of "+m.Name, func() error { return Expect(removals.Load() > before, true) })
	Must(m.T, syscall.Kill(command.Pid, syscall.SIGSTOP))
	return command
}

// allFinish waits for each rejoin to succeed, ends the alarm, and checks that the cluster is whole.
func allFinish(q *Quorum, rejoins ...*Process) {
	q.Helper()
	for _, command := range rejoins {
		succeeds(q, command)
	}
	q.Members[0].Etcdctl(q, "alarm", "disarm")
	q.IsWhole(nil)
}

// etcd cannot be told to remove a member only if the list is unchanged, so a request that is late may remove a second one.
func TestTwoRemovalsThatCross(t *testing.T) {
	var removals atomic.Int32
	q := quorum(t, QuorumOptions{Prepare: func(m *Member) { withholdRemovals(m, &removals, math.MaxInt32) }})
	a, b, c := q.Three()
	a.Raise(t, "NOSPACE")
	old := []uint64{b.Standing(t).Header.MemberID, c.Standing(t).Header.MemberID}
	first, second := pauseAtRemoval(b, &removals), pauseAtRemoval(c, &removals)
	b.Kubelet.Refuse(true) // so that its new member stays a learner
	for _, id := range old {
		Eventually(t, "the late removal", func() error {
			_ = exec.Command("etcdctl", "--endpoints", a.URL, "member", "remove", fmt.Sprintf("%x", id)).Run() // the list tells
			return Expect(lists(a, id), false)
		})
	}

	Must(t, syscall.Kill(first.Pid, syscall.SIGCONT))
	untilLogs(first, t, "Added member")
	Must(t, syscall.Kill(second.Pid, syscall.SIGCONT))
	untilLogs(second, t, "another learner")
	b.Kubelet.On()
	allFinish(q, first, second)
}

func TestALateRejoinWaitsUnderAnAlarm(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	a.Raise(t, "NOSPACE")
	b.Kubelet.Refuse(true)
	first := startRejoin(b)
	untilLogs(first, t, "Added member")
	refuses(c, "retire etcd-main --yes", "has yet to start")
	second := startRejoin(c)
	untilLogs(second, t, "Waiting")
	b.Kubelet.On()
	allFinish(q, first, second)
}

// This etcd adds no member until both lost ones are out, so the rejoin that finds the list changed must not give up.
func TestTwoLostMembersRejoinUnderAnAlarm(t *testing.T) {
	var removals atomic.Int32
	q := quorum(t, QuorumOptions{Size: 5, Version: "3.5.19", Prepare: func(m *Member) { withholdRemovals(m, &removals, 1) }})
	a, b, c := q.Members[0], q.Members[1], q.Members[2]
	a.Raise(t, "NOSPACE")
	b.Wipe()
	c.Wipe()
	overtaken := pauseAtRemoval(b, &removals)
	first := startRejoin(c)
	untilLogs(first, t, "Removed member")
	Must(t, syscall.Kill(overtaken.Pid, syscall.SIGCONT))
	allFinish(q, overtaken, first)
}
