// Package configs runs the commands against etcd as its users configure it.
package configs

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait for etcd
	Main(func() int {
		Script(func(t T) {
			OwnSystem(t)
			hosts := "127.0.0.1 localhost\n"
			for _, name := range names {
				hosts += addressOf(name) + " " + name + ".test\n"
			}
			Write(t, "/etc/hosts", hosts)
		})
		return m.Run()
	})
}

var names = []string{"a", "b", "c"}

func addressOf(name string) string { return fmt.Sprint("127.0.2.", name[0]) }

// The exit codes of status --check.
const ok, problem, unknown = 0, 1, 3

func untilChecks(m *Member, want int) (line string) {
	m.T.Helper()
	Eventually(m.T, "status --check on "+m.Name, func() error {
		cmd := exec.Command(Binary(), "status", "--check", "--state-dir", m.StateDir)
		out, _ := cmd.CombinedOutput()
		if line = string(out); cmd.ProcessState.ExitCode() != want {
			return fmt.Errorf("want exit code %d: %s", want, out)
		}
		return nil
	})
	return line
}

// untilCluster waits until status --cluster is as wanted.
func untilCluster(m *Member, wanted func(status.Cluster) bool, flags ...string) status.Cluster {
	m.T.Helper()
	var clusters []status.Cluster
	Eventually(m.T, "status --cluster on "+m.Name, func() error {
		out, err := CLI(m.StateDir, append([]string{"status", "--cluster", "-o", "json"}, flags...)...)
		if clusters = nil; err != nil || json.Unmarshal([]byte(out), &clusters) != nil || !wanted(clusters[0]) {
			return errors.Join(err, fmt.Errorf("it says: %s", out))
		}
		return nil
	})
	return clusters[0]
}

// are wants each member in turn to be as its letter says: it Serves, does Not, Lacks data, or is Unknown.
func are(letters string) func(status.Cluster) bool {
	return func(c status.Cluster) bool {
		var got string
		for _, m := range c.Members {
			got += string("SLUN"[slices.Index([]bool{m.Serves, m.LacksData, m.CannotAsk, true}, true)])
		}
		return got == letters
	}
}

func isHealthy(c status.Cluster) bool {
	return are("SSS")(c) && c.Spare == 1 && len(c.Warnings) == 0 && slices.ContainsFunc(c.Members, func(m status.Member) bool { return m.Local })
}

func untilWarns(m *Member, reason mounter.Reason) {
	m.T.Helper()
	Eventually(m.T, "the warning "+string(reason), func() error { return Expect(Warns(m.Status(), reason), true) })
}

// watch starts the member's daemon, and returns where it serves its metrics.
func watch(m *Member) (address string) {
	address = fmt.Sprint("127.0.0.1:", Port())
	m.Args = []string{"--metrics-address", address, "--check-interval", "1s"}
	m.Start()
	return address
}

// untilSeries takes each as: name value label...
func untilSeries(t T, address string, series ...string) {
	t.Helper()
	for _, text := range series {
		words := strings.Fields(text)
		line := fmt.Sprintf("%s{%s} %s", words[0], strings.Join(append(words[2:], `volume="etcd-main"`), ","), words[1])
		Eventually(t, line, func() error { return Expect(HasSeries(address, line), true) })
	}
}
