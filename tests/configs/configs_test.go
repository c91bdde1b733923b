package configs

import (
	"fmt"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/etcd"
	. "github.com/mountgate/mountgate/tests/testbed"
)

const password = "open-sesame"

// site is what the members of one cluster share.
type site struct {
	t *testing.T
	// The ports are the same on each member's own address.
	clientPort, peerPort, httpPort int
}

// node is how one member is configured.
type node struct {
	name string
	// testURL is a plain one for the test's own reads and writes. It is not advertised, so mountgate does not use it.
	testURL                       string
	clientURL, peerURL, listedURL string
	// listenURLs replaces clientURL and testURL, if it is set.
	listenURLs []string
	flags      []string
	client     etcd.Credentials
}

// config is one way to configure etcd.
type config struct {
	// prepare returns what changes each plain member before its first start.
	prepare func(site) func(*node)
	// These take effect once the cluster has formed.
	password, noInitialFlags bool
	// rollsBack has run meet an old copy instead of an empty directory. Seeing that takes the leader's
	// /debug/vars. And with no initial flags, only its old files tell a member who its peers are.
	rollsBack bool
}

var configs = map[string]config{
	"plain HTTP":           {},
	"certificates":         {prepare: certificates},
	"auto-TLS":             {prepare: autoTLS},
	"a password":           {prepare: withLogin, password: true},
	"a separate client CA": {prepare: separateClientCA},
	"host names":           {prepare: hostNames},
	"no initial flags":     {noInitialFlags: true, rollsBack: true},
	"a separate HTTP port": {prepare: separateHTTPPort, rollsBack: true},
	"loopback advertised":  {prepare: loopbackAdvertised},
}

func urlOf(scheme, host string, port int) string {
	return fmt.Sprintf("%s://%s:%d", scheme, host, port)
}

// useTLS moves to 127.0.0.1, which the test's certificates name.
func (n *node) useTLS() {
	n.clientURL, n.peerURL = urlOf("https", "127.0.0.1", Port()), urlOf("https", "127.0.0.1", Port())
}

func certificates(s site) func(*node) {
	pki := NewPKI(s.t)
	return func(n *node) {
		n.useTLS()
		n.flags = pki.Flags(n.name)
	}
}

func autoTLS(site) func(*node) {
	return func(n *node) {
		n.useTLS()
		n.flags = []string{"--auto-tls", "--peer-auto-tls"}
	}
}

func passwordFile(t *testing.T, text string) string {
	path := Dir(t) + "/password"
	Write(t, path, text+"\n")
	return path
}

func withLogin(s site) func(*node) {
	return func(n *node) { n.client.User, n.client.PasswordFile = "root", passwordFile(s.t, password) }
}

// separateClientCA has one CA for the peers, one for the servers, and one for the clients.
func separateClientCA(s site) func(*node) {
	peers, servers, clients := NewPKI(s.t), NewPKI(s.t), NewPKI(s.t)
	return func(n *node) {
		n.useTLS()
		n.listenURLs, n.testURL = []string{n.clientURL, n.testURL}, gateway(s.t, n.testURL)
		n.flags = append(peers.Flags(n.name), servers.Flags(n.name)[:4]...)
		n.flags = append(n.flags, "--trusted-ca-file="+clients.Dir+"/ca.crt")
		n.client = etcd.Credentials{Cert: clients.Dir + "/root.crt", Key: clients.Dir + "/root.key", CACert: servers.Dir + "/ca.crt"}
	}
}

// hostNames has names in --initial-cluster, and each member's address in its own flags.
func hostNames(s site) func(*node) {
	return func(n *node) { n.listedURL = urlOf("http", n.name+".test", s.peerPort) }
}

func separateHTTPPort(s site) func(*node) {
	return func(n *node) {
		n.testURL = urlOf("http", addressOf(n.name), s.httpPort)
		n.listenURLs, n.flags = []string{n.clientURL}, []string{"--listen-client-http-urls=" + n.testURL}
	}
}

// loopbackAdvertised has every member send its clients to their own machine, which is a's here.
func loopbackAdvertised(s site) func(*node) {
	return func(n *node) {
		n.testURL, n.clientURL = n.clientURL, urlOf("http", "127.0.0.1", s.clientPort)
		if n.name != "a" {
			n.listenURLs = []string{n.testURL}
		}
	}
}

// both applies two preparations.
func both(first, second func(site) func(*node)) func(site) func(*node) {
	return func(s site) func(*node) {
		f, g := first(s), second(s)
		return func(n *node) { f(n); g(n) }
	}
}

// anonymous gives mountgate no credentials.
func anonymous(site) func(*node) { return func(n *node) { n.client = etcd.Credentials{} } }

// nodes returns the three members by name.
func (c config) nodes(t *testing.T) map[string]*node {
	s, change, nodes := site{t, Port(), Port(), Port()}, func(*node) {}, map[string]*node{}
	if c.prepare != nil {
		change = c.prepare(s)
	}
	for _, name := range names {
		host := addressOf(name)
		n := &node{name: name, testURL: urlOf("http", host, Port()), clientURL: urlOf("http", host, s.clientPort), peerURL: urlOf("http", host, s.peerPort)}
		change(n)
		if n.listenURLs == nil {
			n.listenURLs = []string{n.clientURL, n.testURL}
		}
		n.flags = append([]string{"--listen-client-urls=" + strings.Join(n.listenURLs, ","), "--advertise-client-urls=" + n.clientURL, "--bcrypt-cost=4"}, n.flags...)
		nodes[name] = n
	}
	return nodes
}

// quorum starts the cluster, each member behind a host gate unless the options say otherwise.
func (c config) quorum(t *testing.T, o QuorumOptions) *Quorum {
	t.Helper()
	t.Parallel()
	nodes := c.nodes(t)
	o.Prepare = func(m *Member) {
		n := nodes[m.Name]
		m.URL, m.PeerURL, m.ListedURL, m.Flags = n.testURL, n.peerURL, n.listedURL, n.flags
		setClient(m, n.client)
	}
	q := NewQuorum(t, o)
	if c.password {
		q.Members[0].RequirePassword(t, password)
	}
	for _, m := range q.Members {
		if c.password {
			m.Password = password
		}
		if m.NoInitialFlags = c.noInitialFlags; m.NoInitialFlags {
			m.PowerOff()
			m.Declare()
			m.Boot()
		}
	}
	q.AllHave("key", "first")
	return q
}

// setClient takes effect with the next Reconfigure.
func setClient(m *Member, c etcd.Credentials) {
	m.Settings = nil
	if c != (etcd.Credentials{}) {
		m.Settings = []string{fmt.Sprintf("    client: {user: %q, passwordFile: %q, cert: %q, key: %q, cacert: %q}", c.User, c.PasswordFile, c.Cert, c.Key, c.CACert)}
	}
}

func reconfigure(m *Member, c etcd.Credentials) {
	setClient(m, c)
	m.Reconfigure()
	m.Do("host", "--once")
}
