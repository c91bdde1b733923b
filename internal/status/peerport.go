package status

import (
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
)

// The daemons of a cluster tell each other their nodes' status, under etcd's own peer certificates.

// PortOffset leads from etcd's peer port to the daemon's: 2380 gives 9812. So each etcd of a machine has its own, with no setting.
const PortOffset = 7432

// addressBeside is "" for a peer URL with no TLS.
func addressBeside(peerURL string) string {
	u, err := url.Parse(peerURL)
	if err != nil || u.Scheme != "https" {
		return ""
	}
	port, err := strconv.ParseUint(u.Port(), 10, 16)
	if err != nil || port+PortOffset > math.MaxUint16 {
		return ""
	}
	return net.JoinHostPort(u.Hostname(), fmt.Sprint(port+PortOffset))
}

// PeerPort is where a daemon answers, and whom. Addresses is empty unless etcd asks its peers for a certificate.
type PeerPort struct {
	Addresses []string
	Files     etcd.TLS
	Rules     etcd.PeerRules
}

// PeerPortOf listens on etcd's own addresses, and on no other.
func PeerPortOf(s etcd.Settings) PeerPort {
	p := PeerPort{Files: s.PeerTLS, Rules: s.PeerRules}
	urls := s.ListenPeerURLs
	if len(urls) == 0 {
		urls = s.PeerURLs
	}
	for _, peerURL := range urls {
		if address := addressBeside(peerURL); address != "" && s.PeerTLS.CA.Host != "" && s.PeerTLS.Cert.Host != "" {
			p.Addresses = append(p.Addresses, address)
		}
	}
	return p
}

// Serve lets in exactly whom etcd's peer port does, by etcd's own code. It returns what ends it.
func (p PeerPort) Serve(document func() Document) (stop func(), _ error) {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /status", func(w http.ResponseWriter, _ *http.Request) { _ = json.NewEncoder(w).Encode(document()) }) // the caller may be gone
	server := &http.Server{Handler: mux, ReadTimeout: 10 * time.Second, WriteTimeout: 10 * time.Second, ErrorLog: log.New(io.Discard, "", 0)}
	stop = func() { _ = server.Close() }
	for _, address := range p.Addresses {
		listener, err := transport.NewListener(address, "https", &transport.TLSInfo{
			CertFile: p.Files.Cert.Host, KeyFile: p.Files.Key.Host, TrustedCAFile: p.Files.CA.Host, ClientCertAuth: true,
			AllowedCNs: p.Rules.AllowedCNs, AllowedHostnames: p.Rules.AllowedHostnames, CRLFile: p.Rules.CRL.Host,
		})
		if err != nil {
			stop()
			return nil, err
		}
		go func() { _ = server.Serve(listener) }() // it ends with stop
	}
	return stop, nil
}

// FetchFromPeer asks the daemon beside a member.
func FetchFromPeer(ctx context.Context, s etcd.Settings, m cluster.Member) (Document, error) {
	address := addressBeside(append(m.PeerURLs, "")[0])
	if address == "" || s.PeerTLS.CA.Host == "" {
		return Document{}, errors.New("etcd has no peer certificates")
	}
	secure, err := s.AsPeer()
	if err != nil {
		return Document{}, err
	}
	return fetch(ctx, "https://"+address, secure)
}

// Fetch asks a daemon at its --metrics-address.
func Fetch(ctx context.Context, address string) (Document, error) {
	return fetch(ctx, "http://"+address, nil)
}

// fetch uses no proxy.
func fetch(ctx context.Context, base string, secure *tls.Config) (d Document, _ error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, base+"/status", nil)
	if err != nil {
		return d, err
	}
	response, err := (&http.Transport{DisableKeepAlives: true, TLSClientConfig: secure}).RoundTrip(request)
	if err != nil {
		return d, err
	}
	defer response.Body.Close()
	err = json.NewDecoder(io.LimitReader(response.Body, 2<<20)).Decode(&d)
	return d, err
}
