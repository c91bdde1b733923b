package setup

import (
	"encoding/json"
	"fmt"
	"net"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/status"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// view is the output of status with these flags, with single spaces, and its exit code.
func view(m *Member, flags ...string) string {
	cmd := exec.Command(Binary(), append([]string{"status", "--state-dir", m.StateDir}, flags...)...)
	out, _ := cmd.CombinedOutput()
	return fmt.Sprint(strings.Join(strings.Fields(string(out)), " "), " [", cmd.ProcessState.ExitCode(), "]")
}

func untilShows(m *Member, flag string, patterns ...string) {
	m.T.Helper()
	Eventually(m.T, "status "+flag, func() error {
		shown := view(m, flag)
		for _, pattern := range patterns {
			if !regexp.MustCompile(pattern).MatchString(shown) {
				return fmt.Errorf("want %q in: %s", pattern, shown)
			}
		}
		return nil
	})
}

// withDaemons gives each node an address of its own, and a daemon on one port of that.
func withDaemons(t *testing.T) (q *Quorum, addressOf func(*Member) string) {
	port := Port()
	hostOf := func(m *Member) string { return fmt.Sprint("127.0.1.", m.Name[0]) }
	addressOf = func(m *Member) string { return fmt.Sprint(hostOf(m), ":", port) }
	return quorum(t, QuorumOptions{Prepare: func(m *Member) {
		m.PeerURL = strings.Replace(m.PeerURL, "127.0.0.1", hostOf(m), 1)
		m.Args = []string{"--metrics-address", addressOf(m), "--check-interval", "1s"}
		m.Settings = []string{"    backup: {dir: " + Dir(t) + "}"}
	}}), addressOf
}

func TestTheClusterOnOneScreen(t *testing.T) {
	q, _ := withDaemons(t)
	a, b, c := q.Three()
	untilShows(a, "--cluster", `a \(here\) (leader|follower) \d+ \d+ \d+ \d+ KiB - open - yes b \w+ .* - - - yes`, `leader`, `--metrics-address`, `1 more member can be lost\. \[0\]$`)
	for _, m := range q.Members {
		m.Start()
	}
	untilShows(a, "--cluster", `(open \d+s ago yes.*){3}`)
	Lacks(t, view(a, "--cluster"), "--metrics-address")
	out, err := CLI(a.StateDir, "status", "--cluster", "-o", "json")
	Must(t, err)
	var clusters []status.Cluster
	Must(t, json.Unmarshal([]byte(out), &clusters))
	Equal(t, "the members and the spare ones", [2]int{len(clusters[0].Members), clusters[0].Spare}, [2]int{3, 1})

	Must(t, syscall.Kill(c.Kubelet.Pid(), syscall.SIGSTOP))
	Must(t, syscall.Kill(c.Pid, syscall.SIGSTOP))
	untilShows(a, "--cluster", `c - - - - - - - - NO: it has not answered in time No more members can be lost\. c is down`)
	c.Wipe()
	c.Start()
	untilShows(c, "--cluster", `shut \(MemberMissing\)`, `No more members can be lost\. On c, run: mountgate rejoin etcd-main \[0\]$`)
	b.Raise(t, "NOSPACE")
	untilShows(a, "--cluster", `NOSPACE`, `mountgate defrag etcd-main`)
	b.Kubelet.Off()
	untilShows(a, "--cluster", `NO: it has no leader`, `NO QUORUM\. a is running\. Start b`)
	b.Wipe()
	b.Start()
	untilShows(a, "--cluster", `NO QUORUM, and the data of b and c is lost.* run on a: mountgate restore etcd-main --alone`)
	a.Kubelet.Off()
	untilShows(a, "--cluster", `no member answers`, `(shut \(MemberMissing\).*){2}`, `mountgate restore`)
}

func TestAWipedMemberThatStillRunsIsNoSpare(t *testing.T) {
	a := quorum(t, QuorumOptions{}).Members[0]
	Must(t, os.RemoveAll(a.DataDir+"/member"))
	untilShows(a, "--cluster", `shut \(MemberMissing\) - yes`, `No more members can be lost\. On a, run: mountgate rejoin`)
}

func TestStatusSaysWhenItCannotTell(t *testing.T) {
	q := quorum(t, QuorumOptions{PKI: NewPKI(t), Size: 1})
	a := q.Members[0]
	for _, command := range []string{"user add root --no-password", "user grant-role root root", "auth enable"} {
		a.Etcdctl(t, append(q.PKI.Etcdctl(), strings.Fields(command)...)...)
	}
	untilShows(a, "--check", `^OK: .* \[0\]$`)
	q.PKI.Issue("a", time.Now().Add(-time.Hour))
	untilShows(a, "--check", `^UNKNOWN: .* expired on .* \[3\]$`)
	untilShows(a, "--cluster", `this node cannot ask them.* expired on`)
}

func TestSignalsForAMonitor(t *testing.T) {
	q, addressOf := withDaemons(t)
	a, b, c := q.Three()
	systemd, err := net.ListenPacket("unixgram", Dir(t)+"/notify")
	Must(t, err)
	t.Cleanup(func() { _ = systemd.Close() })
	untilNotified := func(want string) {
		Eventually(t, "systemd's status line", func() error {
			message := make([]byte, 1000)
			n, _, _ := systemd.ReadFrom(message)
			return Expect(string(message[:n]), "STATUS="+want)
		})
	}
	seen := ""
	untilSeries := func(lines ...string) {
		for _, line := range lines {
			Eventually(t, line, func() error {
				return Expect(HasSeries(addressOf(a), strings.Replace(line, " ", `{volume="etcd-main"} `, 1)), true)
			})
		}
		seen += Scrape(t, addressOf(a))
	}
	a.Env = []string{"NOTIFY_SOCKET=" + systemd.LocalAddr().String()}
	a.Start()
	untilNotified("etcd-main: open")
	Equal(t, "the check", view(a, "--check"), "OK: etcd-main: open [0]")
	Eventually(t, "the history's series", func() error {
		return Expect(strings.Contains(Scrape(t, addressOf(a)), "\nmountgate_history_oldest_timestamp_seconds{"), true)
	})
	untilSeries("mountgate_etcd_serving 1", "mountgate_cluster_voters 3", "mountgate_cluster_spare_members 1")

	b.Kubelet.Off()
	untilSeries("mountgate_cluster_spare_members 0")
	c.Kubelet.Off()
	untilSeries("mountgate_etcd_serving 0")
	untilShows(a, "--check", `^PROBLEM: etcd-main: open, but etcd does not serve: .* \[1\]$`)
	a.Wipe()
	a.Start()
	untilNotified("etcd-main: shut (MemberMissing)")
	untilSeries("mountgate_etcd_serving 0")
	Equal(t, "the check", view(a, "--check"), "PROBLEM: etcd-main: shut (MemberMissing) [1]")
	Contains(t, view(a), "[0]")
	a.Do("pause", "etcd-main")
	Eventually(t, "a warning", func() error { return Expect(strings.Contains(Scrape(t, addressOf(a)), `reason="Paused"`), true) })
	untilSeries()
	b.StateDir = Dir(t)
	Equal(t, "the check", view(b, "--check"), "UNKNOWN: no volume is gated on this node [3]")

	// The driver's own series are in tests/promises.
	for _, file := range []string{"dashboard.json", "alerts.yaml"} {
		for _, series := range regexp.MustCompile(`mountgate_\w+`).FindAllString(Read(t, Root()+"/deploy/prometheus/"+file), -1) {
			if series != "mountgate_calls_total" {
				Contains(t, seen, "\n"+series+"{")
			}
		}
	}
	Equal(t, "the dashboard is JSON", json.Valid([]byte(Read(t, Root()+"/deploy/prometheus/dashboard.json"))), true)
}
