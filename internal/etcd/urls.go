package etcd

import (
	"net"
	"net/netip"
	"net/url"
	"slices"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// Where a member can be reached, which is not always where it says.

// OwnPeerURLs are PeerURLs, or etcd's default.
func (s Settings) OwnPeerURLs() []string { return orDefault(s.PeerURLs, "http://localhost:2380") }

// OwnListenPeerURLs are ListenPeerURLs, or etcd's default.
func (s Settings) OwnListenPeerURLs() []string {
	return orDefault(s.ListenPeerURLs, "http://localhost:2380")
}

// OwnClientURLs are where this node may reach its member's client port, the likeliest first.
// An advertised URL comes first, unless it is a loopback address on which etcd does not listen.
func (s Settings) OwnClientURLs() []string {
	advertised := orDefault(s.ClientURLs, "http://localhost:2379")
	var listening []string
	for _, text := range s.ListenClientURLs {
		if isTCP(text) {
			listening = append(listening, Dialable(text))
		}
	}
	var heard []string
	for _, text := range advertised {
		if isTCP(text) && (!isLocal(text) || len(listening) == 0 || slices.ContainsFunc(listening, isLocal)) {
			heard = append(heard, Dialable(text))
		}
	}
	if len(s.ClientURLs) == 0 || len(heard) == 0 {
		heard = listening
	}
	return distinct(slices.Concat(heard, advertised))
}

func orDefault(urls []string, fallback string) []string {
	if len(urls) == 0 {
		return []string{fallback}
	}
	return urls
}

// ClientURLsOf returns where a listed member's client port may be. One that advertises a loopback
// address sends every node to itself, so that port is tried at the member's peer address too.
func ClientURLsOf(p etcddir.Peer) []string {
	urls := slices.Clone(p.ClientURLs)
	for _, client := range p.ClientURLs {
		for _, peer := range p.PeerURLs {
			if isLocal(client) && isTCP(peer) {
				urls = append(urls, withHost(client, parse(peer).Hostname()))
			}
		}
	}
	return distinct(urls)
}

// httpURLsOf returns where the member at a client URL may serve HTTP. No member tells its
// --listen-client-http-urls, so the others are taken to use the same port as this one.
func (s Settings) httpURLsOf(clientURL string) []string {
	urls := []string{clientURL}
	for _, listen := range s.ListenHTTPURLs {
		urls = append(urls, withHost(listen, parse(clientURL).Hostname()))
		if slices.Contains(s.OwnClientURLs(), clientURL) {
			urls = append(urls, Dialable(listen))
		}
	}
	return urls
}

// Dialable turns a URL that listens on every address into one on loopback.
func Dialable(text string) string {
	if ip, _ := netip.ParseAddr(parse(text).Hostname()); ip.IsUnspecified() {
		return withHost(text, "127.0.0.1")
	}
	return text
}

// isLocal reports whether a URL means another machine on each machine.
func isLocal(text string) bool {
	host := parse(text).Hostname()
	ip, _ := netip.ParseAddr(host)
	return host == "localhost" || ip == netip.IPv6Loopback() || ip.String() == "127.0.0.1" || ip.IsUnspecified()
}

func isTCP(text string) bool {
	u := parse(text)
	return u.Scheme == "http" || u.Scheme == "https"
}

func withHost(text, host string) string {
	u := parse(text)
	u.Host = net.JoinHostPort(host, u.Port())
	return u.String()
}

// parse returns the zero URL for a text that is none.
func parse(text string) *url.URL {
	if u, err := url.Parse(text); err == nil {
		return u
	}
	return &url.URL{}
}

// distinct keeps the first of each, in order.
func distinct(urls []string) (kept []string) {
	for _, text := range urls {
		if !slices.Contains(kept, text) {
			kept = append(kept, text)
		}
	}
	return kept
}
