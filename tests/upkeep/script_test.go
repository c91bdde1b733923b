package upkeep

import (
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/driver/pool"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/status"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestEachCommandTellsAScriptHowItHasEnded(t *testing.T) {
	a := quorum(t, QuorumOptions{Size: 1}).Members[0]
	for _, command := range []string{"accept", "adopt", "release", "backup", "rejoin", "restore", "pause", "resume", "defrag", "move", "retire", "clean", "forget"} {
		ends[json.RawMessage](a, outcome.WrongCall, command, "one", "too many")
		if command != "adopt" { // which takes a CSI volume that is new
			ends[json.RawMessage](a, outcome.WrongCall, command, "no-such-volume")
		}
	}
	for _, line := range []string{"rejoin etcd-main --no-such-flag", "no-such-command", "rejoin etcd-main --timeout 0s", "restore etcd-main --at never", "history no-such-verb"} {
		cmd := a.Command(strings.Fields(line)...)
		_ = cmd.Run()
		Equal(t, "the exit code of "+line, cmd.ProcessState.ExitCode(), 64)
	}
	Equal(t, "the reason", ends[json.RawMessage](a, outcome.Refused, "rejoin", "etcd-main").Error.Reason, string(procedure.CannotRejoin))
	ends[json.RawMessage](a, outcome.Failed, "backup", "etcd-main", "--to", a.Config+"/no-directory")
	ends[json.RawMessage](a, outcome.DryRun, "pause", "etcd-main", "--dry-run")
	Equal(t, "paused by a dry run", Warns(a.Status(), volume.PausedWarning), false)
	unasked := a.Command("accept", "etcd-main")
	_ = unasked.Run()
	Equal(t, "the exit code with no terminal and no --yes", unasked.ProcessState.ExitCode(), 69)
}

func TestARefusalIsLaidOutWithItsCommand(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a := q.Members[0]
	a.Wipe()
	q.Set("key", "second")
	out, _ := a.Try("host", "--once")
	out = regexp.MustCompile(`[0-9a-f]{12,16}|\d+`).ReplaceAllString(strings.ReplaceAll(out[strings.LastIndex(out, "etcd-main: "):], a.DataDir, "DIR"), "N")
	Equal(t, "the refusal", out, `etcd-main: etcd is held, because its data is missing (MemberMissing)
  found     DIR holds no member
  expected  member N of cluster N, at term N, index N or later
  cluster   its peers have a quorum
Nothing was changed. To take the data from them, run:
  mountgate rejoin etcd-main
`)
}

// It is the only test with a journal, which is one socket for all.
func TestWhoRestoredTheClusterIsLoggedAndToldToThePeers(t *testing.T) {
	Must(t, os.MkdirAll("/run/systemd/journal", 0o755))
	journal, err := net.ListenPacket("unixgram", "/run/systemd/journal/socket")
	Must(t, err)
	defer func() { _, _ = journal.Close(), os.RemoveAll("/run/systemd") }()
	var sent sync.Map
	go func() {
		for buffer := make([]byte, 1<<16); ; {
			n, _, err := journal.ReadFrom(buffer)
			if err != nil {
				return
			}
			text := string(buffer[:n])
			sent.Store(strings.Contains(text, "MOUNTGATE_ACTION=restore\n") && strings.Contains(text, "MOUNTGATE_WHO=alice from 192.0.2.1\n") && strings.Contains(text, "MOUNTGATE_OUTCOME=done\n"), true)
		}
	}()

	q := NewQuorum(t, QuorumOptions{Size: 2, PKI: NewPKI(t)})
	a, b := q.Members[0], q.Members[1]
	b.Wipe()
	a.Env = []string{"SUDO_USER=alice", "SSH_CONNECTION=192.0.2.1 50000 192.0.2.2 22"}
	ends[cli.Member](a, outcome.Done, alone...)
	a.Has("key", "first")
	ends[cli.Member](b, outcome.Done, "rejoin", "etcd-main")
	Eventually(t, "the journal", func() error { _, is := sent.Load(true); return Expect(is, true) })
	var logged []string
	for _, e := range statusOf[status.Document](b).Events {
		logged = append(logged, e.Action+" "+e.Reason+string(e.Outcome))
	}
	Equal(t, "b's log", strings.Join(logged, ", "), "hold MemberMissing, rejoin done, open ")
	Contains(t, a.Says(), "restore by alice from 192.0.2.1: done")

	a.Start()
	Eventually(t, "a's daemon", func() error { return Expect(clusterOf(b).Members[0].LastRestore.Who, "alice from 192.0.2.1") })
}

func TestOnlyAPeerIsAnswered(t *testing.T) {
	pki := NewPKI(t)
	a := quorum(t, QuorumOptions{Size: 1, PKI: pki, Prepare: func(m *Member) { m.Flags = append(m.Flags, "--peer-cert-allowed-cn=a") }}).Members[0]
	peer, err := url.Parse(a.PeerURL)
	Must(t, err)
	port, _ := strconv.Atoi(peer.Port())
	ask := func(dir, name string) error {
		config := &tls.Config{InsecureSkipVerify: true}
		if pair, err := tls.LoadX509KeyPair(dir+"/"+name+".crt", dir+"/"+name+".key"); err == nil {
			config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
		}
		response, err := (&http.Client{Transport: &http.Transport{TLSClientConfig: config}}).Get(fmt.Sprint("https://127.0.0.1:", port+status.PortOffset, "/status"))
		if err == nil {
			err = errors.Join(Expect(response.StatusCode, http.StatusOK), response.Body.Close())
		}
		return err
	}
	a.Start()
	Eventually(t, "the daemon", func() error { return ask(pki.Dir, "a") })
	stranger := NewPKI(t)
	stranger.Flags("a")
	Equal(t, "who is answered: with no certificate, another name, another CA", fmt.Sprint(ask("", "") == nil, ask(pki.Dir, "root") == nil, ask(stranger.Dir, "a") == nil), "false false false")
}

func TestDisksEndsBesideOneThatHangs(t *testing.T) {
	t.Parallel()
	hanging, blank := NewFaultyDisk(t), NewDisk(t)
	hanging.Set(Hangs)
	var disks []pool.Disk
	out, err := CLI(Dir(t), "disks", "--disk", hanging.Path, "--disk", blank.Path, "-o", "json")
	Must(t, errors.Join(err, json.Unmarshal([]byte(out), &disks)))
	Equal(t, "the states", [2]pool.DiskState{disks[0].State, disks[1].State}, [2]pool.DiskState{pool.DiskUnreadable, pool.DiskFree})
}
