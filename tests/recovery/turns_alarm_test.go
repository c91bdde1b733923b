package recovery

import (
	"fmt"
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

// withholdRemovals has a member advertise a proxy that passes every call on, but counts each removal and leaves it unanswered.
func withholdRemovals(m *Member, count *atomic.Int32) {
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
		if path.Base(r.URL.Path) != "MemberRemove" {
			proxy.ServeHTTP(w, r)
			return
		}
		count.Add(1)
		<-r.Context().Done()
	})}
	m.T.Cleanup(func() { _ = server.Close() })
	go func() { _ = server.Serve(listener) }()
	m.Flags = []string{"--advertise-client-urls=http://" + listener.Addr().String()}
}

// etcd cannot be told to remove a member only if the list is unchanged, so a request that is late may remove a second one.
func TestTwoRemovalsThatCross(t *testing.T) {
	var removals atomic.Int32
	q := quorum(t, QuorumOptions{Prepare: func(m *Member) { withholdRemovals(m, &removals) }})
	a, b, c := q.Three()
	a.Raise(t, "NOSPACE")
	old := []uint64{b.Standing(t).Header.MemberID, c.Standing(t).Header.MemberID}
	pauseAtRemoval := func(m *Member) *Process {
		before, command := removals.Load(), startRejoin(m)
		Eventually(t, "the removal of "+m.Name, func() error { return Expect(removals.Load() > before, true) })
		Must(t, syscall.Kill(command.Pid, syscall.SIGSTOP))
		return command
	}
	first, second := pauseAtRemoval(b), pauseAtRemoval(c)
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
	succeeds(t, first)
	succeeds(t, second)
	a.Etcdctl(t, "alarm", "disarm")
	q.IsWhole(nil)
}
