// Package etcd knows how an etcd is set up, from whatever starts it: a static
// pod, a systemd unit, k3s or RKE2, or the running process itself. It follows
// etcd's own precedence, and gives paths as this host sees them.
//
// "Unknown" is an answer: an error here says why the data directory is not known.
package etcd

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// Settings are those of etcd's that say which member it is, and where its data lies.
type Settings struct {
	// Source says, for people, where they were read.
	Source  string `json:"source"`
	Name    string `json:"name"`
	DataDir Path   `json:"dataDir"`
	// WALDir is zero unless the WAL has a directory of its own.
	WALDir              Path     `json:"walDir,omitzero"`
	PeerURLs            []string `json:"peerURLs,omitempty"`
	ClientURLs          []string `json:"clientURLs,omitempty"`
	MetricsURLs         []string `json:"metricsURLs,omitempty"`
	InitialCluster      string   `json:"initialCluster,omitempty"`
	InitialClusterState string   `json:"initialClusterState,omitempty"`
	ClientTLS           TLS      `json:"clientTLS,omitzero"`
	PeerTLS             TLS      `json:"peerTLS,omitzero"`
	ListenClientURLs    []string `json:"listenClientURLs,omitempty"`
	// ListenHTTPURLs, if there are any, serve /health and /debug/vars, and the client URLs serve only gRPC.
	ListenHTTPURLs []string `json:"listenHTTPURLs,omitempty"`

	// Client is no setting of etcd's. It comes from mountgate's own config or flags.
	Client Credentials `json:"-"`

	// The rest is not remembered.

	// Quota is the flag --quota-backend-bytes.
	Quota     int64     `json:"-"`
	PeerRules PeerRules `json:"-"`

	ListenPeerURLs []string `json:"-"`
	// ConfigFile is zero unless etcd takes its settings from one.
	ConfigFile Path `json:"-"`
	// Image is a pod's, and Program a unit's. User and Group are whom either runs as, if it says.
	Image, Program, User, Group string `json:"-"`
	// Embedder is the program that runs this etcd, and manages its members itself.
	Embedder string `json:"-"`
	// BootstrapFlag names a setting with which etcd would not join, or not stay in, a cluster that exists.
	BootstrapFlag string `json:"-"`

	// ownAliases are URLs of InitialCluster that resolve to PeerURLs.
	ownAliases []string
}

// TLS names the files of one side of etcd's traffic.
type TLS struct {
	CA   Path `json:"ca,omitzero"`
	Cert Path `json:"cert,omitzero"`
	Key  Path `json:"key,omitzero"`
	// ClientCert and ClientKey, if they are set, are what etcd shows as a client.
	ClientCert Path `json:"clientCert,omitzero"`
	ClientKey  Path `json:"clientKey,omitzero"`
	// Auto means that etcd signs a certificate for itself, and verifies none. The rest is then zero.
	Auto bool `json:"auto,omitempty"`
}

// PeerRules narrow down whose certificate the peer port takes.
type PeerRules struct {
	AllowedCNs, AllowedHostnames []string
	CRL                          Path
}

// Path is a file that etcd is given. At most one field is set.
type Path struct {
	Host      string `json:"host,omitempty"`
	Container string `json:"container,omitempty"` // on no mount of the host's
}

func (p Path) String() string {
	if p.Container != "" {
		return "the container's own " + p.Container
	}
	return p.Host
}

// Under returns the path relative to dir, if it leads to dir or below it.
func (p Path) Under(dir string) (rest string, ok bool) {
	if p.Host == "" {
		return "", false
	}
	return kmount.Below(dir, kmount.Resolve(p.Host))
}

// Dirs returns the data directory, and the WAL directory if there is one.
func (s Settings) Dirs() (dirs []Path) {
	for _, dir := range []Path{s.DataDir, s.WALDir} {
		if dir != (Path{}) {
			dirs = append(dirs, dir)
		}
	}
	return dirs
}

// Under returns the first of Dirs that lies at or below dir, relative to it, or "".
func (s Settings) Under(dir string) string {
	for _, path := range s.Dirs() {
		if rest, ok := path.Under(dir); ok {
			return rest
		}
	}
	return ""
}

// WasReset reports whether the CA that etcd is given is gone, as kubeadm reset leaves it. That etcd could not start.
func (s Settings) WasReset() bool {
	_, err := os.Stat(s.PeerTLS.CA.Host)
	return s.PeerTLS.CA.Host != "" && errors.Is(err, fs.ErrNotExist)
}

// Reader reads a file of the host that etcd's command line names.
type Reader func(path string) ([]byte, error)

// ReadFile is the Reader that has no path to avoid. It refuses what is no small, plain file.
func ReadFile(path string) ([]byte, error) {
	const limit = 1 << 20
	f, err := os.OpenFile(path, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	content, err := io.ReadAll(io.LimitReader(f, limit+1))
	if len(content) > limit {
		return nil, fmt.Errorf("%s is larger than the limit of 1 MiB", path)
	}
	return content, err
}
