package etcd

import (
	"context"
	"net"
	"net/url"
	"slices"
	"time"
)

// ListensAt reports whether etcd, on this machine, would take a connection to one of the peer URLs.
// It cannot see through address translation, so false proves nothing.
func (s Settings) ListensAt(ctx context.Context, peerURLs []string) bool {
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	for _, peerURL := range peerURLs {
		peer, err := url.Parse(peerURL)
		if err != nil {
			continue
		}
		addresses, _ := net.DefaultResolver.LookupIP(ctx, "ip", peer.Hostname())
		for _, listenURL := range s.OwnListenPeerURLs() {
			listen, err := url.Parse(listenURL)
			if err == nil && listen.Scheme == peer.Scheme && listen.Port() == peer.Port() && slices.ContainsFunc(addresses, boundBy(listen.Hostname())) {
				return true
			}
		}
	}
	return false
}

// boundBy tells the addresses that a listener on host has. etcd takes an IP address there, or localhost.
func boundBy(host string) func(net.IP) bool {
	bound := net.ParseIP(host)
	switch {
	case host == "localhost":
		return net.IP.IsLoopback
	case host != "" && !bound.IsUnspecified():
		return bound.Equal
	}
	local, _ := net.InterfaceAddrs()
	return func(ip net.IP) bool {
		return slices.ContainsFunc(local, func(a net.Addr) bool {
			network, is := a.(*net.IPNet)
			return is && network.IP.Equal(ip)
		})
	}
}

// DeclaredPeerURLs are this member's in --initial-advertise-peer-urls or, without that flag, in --initial-cluster.
func (s Settings) DeclaredPeerURLs() (urls []string) {
	if len(s.PeerURLs) > 0 {
		return s.PeerURLs
	}
	for _, p := range s.initialMembers() {
		if p.Name == s.Name && p.PeerURLs[0] != "" {
			urls = append(urls, p.PeerURLs...)
		}
	}
	return urls
}
