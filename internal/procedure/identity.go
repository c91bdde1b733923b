package procedure

import (
	"context"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
)

// Which member this node is. etcd reads its --initial flags only at its first start, so they may be gone, or out of date.

// ownPeerURLs chooses between etcd's flags and what clusters have listed for this node, the newest first. It is nil if neither says.
func ownPeerURLs(ctx context.Context, s etcd.Settings, listed ...[]string) []string {
	declared := s.DeclaredPeerURLs()
	i := slices.IndexFunc(listed, func(urls []string) bool { return len(urls) > 0 })
	switch {
	case i < 0:
		return declared
	case len(s.PeerURLs) == 0 && !s.ListensAt(ctx, declared):
		return listed[i]
	case sameURLs(ctx, s, listed[i], declared): // the peers' certificates may have only the listed spelling
		return listed[i]
	case !s.ListensAt(ctx, declared) && s.ListensAt(ctx, listed[i]): // etcdctl member update has left the flag behind
		return listed[i]
	}
	return declared
}

// sameURLs reports whether two lists differ at most in spelling, as etcd compares them.
func sameURLs(ctx context.Context, s etcd.Settings, listed, declared []string) bool {
	p := s.Recognize(ctx, []etcddir.Peer{{PeerURLs: listed}}, declared...)[0]
	return len(listed) == len(declared) && !slices.ContainsFunc(declared, func(url string) bool { return !p.At([]string{url}) })
}

// findSelf looks for this node in a list, for want of a flag and a record: by where etcd listens, or else by its name.
func findSelf(ctx context.Context, s etcd.Settings, list []etcddir.Peer) []string {
	for _, is := range []func(etcddir.Peer) bool{
		func(p etcddir.Peer) bool { return s.ListensAt(ctx, p.PeerURLs) },
		func(p etcddir.Peer) bool { return p.Name == s.Name && s.Name != "default" },
	} {
		if found := slices.DeleteFunc(slices.Clone(list), func(p etcddir.Peer) bool { return !is(p) }); len(found) == 1 {
			return found[0].PeerURLs
		}
	}
	return nil
}

// noPeerURL keeps etcd's default, which no other machine can reach, out of a cluster's list.
func noPeerURL(s etcd.Settings) error {
	return Obstacle("this member's peer URL is not known: neither etcd's settings, this node's record nor the list of members has it", "Set --initial-advertise-peer-urls in "+s.Source)
}

// identify puts the member's peer URLs into the settings. They stay empty if nothing on this node knows them.
func (m *Member) identify(ctx context.Context, found etcddir.Contents) {
	inDatabase := record.Listed(found.MemberID, found.Peers)
	if inDatabase.Name != m.Settings.Name {
		inDatabase.OwnURLs = nil // it may be another node's
	}
	m.Settings.PeerURLs = ownPeerURLs(ctx, m.Settings, m.Recovery.Rejoin.PeerURLs, m.Known.OwnURLs, inDatabase.OwnURLs)
}
