package configs

import (
	"crypto/tls"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/status"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// cannotAsk wants the members as are does, and no word of an outage.
func cannotAsk(m *Member, letters string) status.Cluster {
	m.T.Helper()
	c := untilCluster(m, are(letters))
	Equal(m.T, "the unknown and the spare members", [2]int{c.Unknown, c.Spare}, [2]int{strings.Count(letters, "U"), 0})
	Lacks(m.T, strings.ToLower(c.Advice), "no quorum", "restore")
	untilWarns(m, status.CannotAsk)
	return c
}

// refusesRejoin wants a refusal that leaves the member in its cluster, and does not advise a restore.
func refusesRejoin(m, other *Member) (out string) {
	m.T.Helper()
	before := fmt.Sprint(other.List(m.T).Members)
	out, done := m.Try("rejoin", "etcd-main", "--yes", "--timeout=30s")
	Equal(m.T, "the rejoin is done", done, false)
	Contains(m.T, out, "CannotRejoin")
	Lacks(m.T, out, "mountgate restore")
	Equal(m.T, "the members", fmt.Sprint(other.List(m.T).Members), before)
	return out
}

func TestStatusNeedsNoPassword(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.6", "3.7"} {
		t.Run(version, func(t *testing.T) {
			q := config{password: true}.quorum(t, QuorumOptions{Version: version})
			a, b, c := q.Three()
			untilCluster(a, isHealthy)
			untilChecks(a, ok)
			b.Raise(t, "NOSPACE")
			untilChecks(a, problem)
			untilCluster(a, func(c status.Cluster) bool { return are("NNN")(c) && c.Spare == 1 })
			b.Kubelet.Off()
			c.Kubelet.Off()
			untilCluster(a, func(c status.Cluster) bool { return are("NNN")(c) && c.Spare < 0 })
		})
	}
}

// etcd 3.4 tells its status to anyone, and asks for a login only later.
func TestWhatNeedsAPassword(t *testing.T) {
	t.Parallel()
	for _, version := range []string{"3.4", "3.6"} {
		t.Run(version, func(t *testing.T) { whatNeedsAPassword(t, version) })
	}
}

func whatNeedsAPassword(t *testing.T, version string) {
	q := config{password: true}.quorum(t, QuorumOptions{Version: version})
	a, b, c := q.Three()
	a.Fails("backup etcd-main --to "+Dir(t), "passwordFile")
	c.Wipe()
	Contains(t, refusesRejoin(c, a), "passwordFile")

	wrong := passwordFile(t, "not-"+password)
	reconfigure(a, etcd.Credentials{User: "root", PasswordFile: wrong})
	out, done := a.Try("backup", "etcd-main", "--to", Dir(t))
	Equal(t, "a backup with the wrong password", done, false)
	Contains(t, out, wrong)
	untilChecks(a, ok)

	// A login takes a quorum, and the last member's data must be saved without one.
	Write(t, wrong, password)
	b.Kubelet.Off()
	untilCluster(a, func(c status.Cluster) bool { return are("NNN")(c) && c.Spare < 0 })
	Run(t, "etcdutl", "snapshot", "status", a.Backup())
	Lacks(t, out+a.Says(), password)
	Equal(t, "the password is in no record", exec.Command("grep", "-r", password, a.StateDir).Run() != nil, true)
}

// A member that has started with no quorum answers only on its peer port, which no flag names here.
func TestASurvivorWithNoInitialFlagsIsBackedUp(t *testing.T) {
	q := config{noInitialFlags: true}.quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	b.Kubelet.Off()
	c.Kubelet.Off()
	a.PowerOff()
	a.Boot()
	untilCluster(a, func(c status.Cluster) bool { return c.ClusterID != "" })
	Contains(t, a.Backup(), "-doubtful-no-quorum-")
}

func TestAutoTLSGetsThePasswordOnlyIfItsCertificateIsKnown(t *testing.T) {
	q := config{prepare: both(autoTLS, withLogin), password: true}.quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	untilCluster(a, isHealthy)
	a.Backup()
	c.Wipe()
	Contains(t, refusesRejoin(c, a), "cacert")

	known := Dir(t) + "/members.pem"
	var bundle string
	for _, m := range []*Member{a, b} {
		bundle += Read(t, m.DataDir+"/fixtures/client/cert.pem")
	}
	Write(t, known, bundle)
	setClient(c, etcd.Credentials{User: "root", PasswordFile: passwordFile(t, password), CACert: known})
	c.Reconfigure()
	c.Do("rejoin", "etcd-main", "--yes")
	c.Has("key", "first")
}

func TestSetupNeedsNoLogin(t *testing.T) {
	t.Parallel()
	for name, config := range map[string]config{
		"a password":           {password: true},
		"auto-TLS":             {prepare: autoTLS},
		"a separate client CA": {prepare: both(both(separateClientCA, anonymous), metricsPort)},
	} {
		t.Run(name, func(t *testing.T) {
			a := config.quorum(t, QuorumOptions{Ungated: true}).Members[0]
			a.Do(a.Setup()...)
			a.Has("key", "first")
			untilChecks(a, ok)
		})
	}
}

func metricsPort(s site) func(*node) {
	return func(n *node) {
		n.flags = append(n.flags, "--listen-metrics-urls="+urlOf("http", addressOf(n.name), s.httpPort))
	}
}

func TestASeparateClientCAWithNoCertificateOfIt(t *testing.T) {
	q := config{prepare: both(separateClientCA, anonymous)}.quorum(t, QuorumOptions{})
	a, _, c := q.Three()
	cannotAsk(a, "UUU")
	untilChecks(a, unknown)
	address := watch(a)
	untilSeries(t, address, "mountgate_cluster_unknown_members 3")
	Lacks(t, Scrape(t, address), "mountgate_etcd_serving{", "mountgate_cluster_spare_members{")
	c.Wipe()
	refusesRejoin(c, a)
}

// The clients' CA must not vouch for a server, or any client could collect the password.
func TestWhichServersAreTrusted(t *testing.T) {
	t.Parallel()
	servers, clients := NewPKI(t), NewPKI(t)
	settings, err := etcd.FromCommand(slices.Concat([]string{"etcd", "--auto-tls"}, servers.Flags("a"), []string{"--trusted-ca-file=" + clients.Dir + "/ca.crt"}), nil, "/")
	Must(t, err)
	config, err := settings.AsClient()
	Must(t, err)
	for pki, want := range map[*PKI]bool{servers: true, clients: false} {
		pair, err := tls.LoadX509KeyPair(pki.Dir+"/root.crt", pki.Dir+"/root.key")
		Must(t, err)
		listener, err := tls.Listen("tcp", "127.0.0.1:0", &tls.Config{Certificates: []tls.Certificate{pair}})
		Must(t, err)
		go func() {
			if conn, err := listener.Accept(); err == nil {
				_, _ = conn.Read(make([]byte, 1))
				_ = conn.Close()
			}
		}()
		conn, err := tls.Dial("tcp", listener.Addr().String(), config)
		if Equal(t, "the server is trusted", err == nil, want); want {
			_ = conn.Close()
		}
		_ = listener.Close()
	}
}

func TestMembersOutOfReachAreNamedWithEndpoints(t *testing.T) {
	elsewhere := func(site) func(*node) {
		return func(n *node) {
			if n.name != "a" {
				n.testURL = urlOf("http", addressOf(n.name), Port())
				n.listenURLs = []string{n.testURL}
			}
		}
	}
	a, b, c := config{prepare: both(loopbackAdvertised, elsewhere)}.quorum(t, QuorumOptions{}).Three()
	Contains(t, cannotAsk(a, "SUU").Advice, "--endpoints")
	untilChecks(a, ok)
	untilCluster(a, are("SSS"), "--endpoints", b.URL+","+c.URL)
	c.Kubelet.Off()
	untilCluster(a, are("SUN"))
	c.Wipe()
	Contains(t, refusesRejoin(c, a), "--endpoints")
	c.Do("rejoin", "etcd-main", "--yes", "--endpoints", a.URL+","+b.URL)
	c.Has("key", "first")
}

func TestEvidenceThatCannotBeHadShows(t *testing.T) {
	ownPorts := func(s site) func(*node) {
		return func(n *node) {
			s.httpPort = Port()
			separateHTTPPort(s)(n)
		}
	}
	a := config{prepare: ownPorts}.quorum(t, QuorumOptions{}).Members[0]
	untilWarns(a, status.CannotAsk)
	untilCluster(a, func(c status.Cluster) bool { return are("SSS")(c) && c.Spare == 1 && len(c.Warnings) == 2 })
	untilChecks(a, ok)
}

func TestDiscoveryIsRefusedBeforeTheMemberIsRemoved(t *testing.T) {
	q := config{}.quorum(t, QuorumOptions{})
	a, _, c := q.Three()
	c.Wipe()
	file, unused := c.Dir+"/etcd.yaml", urlOf("http", "127.0.0.1", Port())
	own := fmt.Sprintf("name: c\ndata-dir: %s\ninitial-advertise-peer-urls: %s\n", c.DataDir, c.PeerURL)
	Write(t, file, own+"discovery-config: {token: t, client: {endpoints: ['"+unused+"']}}\n")
	for flag, named := range map[string]string{"--config-file=" + file: "discovery-config", "--discovery-endpoints=" + unused: "discovery-endpoints"} {
		c.Flags = []string{flag}
		c.Declare()
		c.Try("host", "--once")
		Contains(t, refusesRejoin(c, a), named)
	}
}
