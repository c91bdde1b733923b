package etcd

import (
	"context"
	"net"
	"net/netip"
	"slices"
	"sync"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// etcd takes two peer URLs for the same if their hosts resolve to the same address.

// resolveWithin is how long a name server has. A name that it has not resolved equals only itself.
const resolveWithin = 700 * time.Millisecond

// Recognize returns the members with their Aliases filled in, so that At finds each under this member's
// own peer URLs and under urls, however those are spelled. A URL that is listed as it is needs no lookup.
func (s Settings) Recognize(ctx context.Context, members []etcddir.Peer, urls ...string) []etcddir.Peer {
	var listed []string
	for _, p := range members {
		listed = append(listed, p.PeerURLs...)
	}
	unlisted := slices.DeleteFunc(distinct(slices.Concat(s.PeerURLs, urls)), func(url string) bool { return slices.Contains(listed, url) })
	if len(unlisted) == 0 {
		return members
	}
	same := resolveAll(ctx, slices.Concat(unlisted, listed))
	members = slices.Clone(members)
	for i, p := range members {
		for _, url := range unlisted {
			// The name of a dead pod may still resolve to an address that is this member's now.
			another := slices.Contains(s.PeerURLs, url) && p.Name != "" && p.Name != s.Name
			if !another && slices.ContainsFunc(p.PeerURLs, func(theirs string) bool { return same(url, theirs) }) {
				members[i].Aliases = append(slices.Clip(members[i].Aliases), url)
			}
		}
	}
	return members
}

// findOwnAliases returns the URLs of the initial cluster that are this member's under another name and spelling.
func (s Settings) findOwnAliases() []string {
	others := s.Peers()
	if len(s.PeerURLs) == 0 || len(others) < len(s.initialMembers()) {
		return nil
	}
	same := resolveAll(context.Background(), slices.Concat(s.PeerURLs, others))
	return slices.DeleteFunc(others, func(url string) bool {
		return !slices.ContainsFunc(s.PeerURLs, func(own string) bool { return same(url, own) })
	})
}

// resolveAll looks the URLs up at once, and returns a comparison of them that does no I/O.
func resolveAll(ctx context.Context, urls []string) (same func(a, b string) bool) {
	ctx, stop := context.WithTimeout(ctx, resolveWithin)
	defer stop()
	urls = urls[:min(len(urls), 2*maxPeers)]
	resolved := make([]string, len(urls))
	var lookups sync.WaitGroup
	for i, url := range urls {
		lookups.Go(func() { resolved[i] = resolve(ctx, url) })
	}
	lookups.Wait()
	return func(a, b string) bool {
		i, j := slices.Index(urls, a), slices.Index(urls, b)
		return i >= 0 && j >= 0 && resolved[i] == resolved[j]
	}
}

// resolve follows etcd, which prefers the first IPv4 address, and leaves localhost alone.
func resolve(ctx context.Context, url string) string {
	u := parse(url)
	if !isTCP(url) || u.Hostname() == "localhost" {
		return url
	}
	addresses, _ := net.DefaultResolver.LookupNetIP(ctx, "ip", u.Hostname())
	if len(addresses) == 0 {
		return url
	}
	first := max(slices.IndexFunc(addresses, func(a netip.Addr) bool { return a.Unmap().Is4() }), 0)
	return withHost(url, addresses[first].Unmap().String())
}
