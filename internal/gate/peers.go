package gate

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
)

// Asking the peers.

// PeerCache keeps their answers for as long as its site likes, so that silent ones delay a pass only once.
type PeerCache struct {
	urls  []string
	peers verdict.Peers
	// successorOf has the ids that peers.Successor was last asked for.
	successorOf []string
	// Trouble is why some have not answered, or nil.
	Trouble error
}

func peerURLs(mark record.Mark, files verdict.Files, s etcd.Settings) []string {
	ownList := record.Listed(files.MemberID, files.Peers)
	isOwn := mark.Known().MemberID != "" || ownList.Name == s.Name || etcddir.Peer{PeerURLs: ownList.OwnURLs}.At(s.PeerURLs)
	if !isOwn || verdict.IsAnothers(mark, files) {
		ownList.PeerURLs = nil // our certificates go to no other cluster
	}
	s.PeerURLs = slices.Concat(s.PeerURLs, mark.Known().OwnURLs)
	return mark.Known().Peers(s, ownList.PeerURLs...)
}

func (c *PeerCache) ask(ctx context.Context, s etcd.Settings, urls []string) verdict.Peers {
	if slices.Equal(c.urls, urls) {
		return c.peers
	}
	answers, trouble := s.Ask(ctx, urls)
	c.successorOf = nil
	c.urls, c.Trouble, c.peers = urls, trouble, verdict.Peers{Known: true, Asked: true, Silent: s.Peers()}
	_, c.peers.Refused = errors.AsType[etcd.HandshakeError](trouble)
	for _, a := range answers {
		c.peers.Silent = slices.DeleteFunc(c.peers.Silent, func(url string) bool { return url == a.URL })
		if !a.Empty {
			c.peers.Answers = append(c.peers.Answers, a)
		}
	}
	return c.peers
}

// successor asks each peer of another cluster whether it runs a restore of the member's. It returns that cluster's id, or "".
func (c *PeerCache) successor(ctx context.Context, s etcd.Settings, known record.Member, files verdict.Files) string {
	ids := known.IDs()
	if !verdict.IsAnothers(record.Mark{Member: &known}, files) {
		ids = slices.Concat([]string{files.ClusterID, files.MemberID}, ids, record.Listed(files.MemberID, files.Peers).Listed, files.Removed)
	}
	if slices.Equal(ids, c.successorOf) {
		return c.peers.Successor
	}
	c.successorOf, c.peers.Successor = ids, ""
	for _, a := range c.peers.Answers {
		if a.ClusterID != known.ClusterID && a.ClusterID != files.ClusterID && s.HasReplaced(ctx, a.URL, ids) {
			c.peers.Successor = a.ClusterID
			break
		}
	}
	return c.peers.Successor
}

// AllSilent reports whether no peer with data has answered.
func (c *PeerCache) AllSilent() bool { return len(c.peers.Answers) == 0 }

// askAgainAfter is for a unit's own check, which follows the daemon's: silent peers must delay a start only once.
const askAgainAfter = 5 * time.Second

func askedNow(question string) record.Asked {
	return record.Asked{Question: question, Instant: state.Now()}
}

func isRecent(a record.Asked, question string) bool {
	now := askedNow(question)
	return a.Question == now.Question && a.Boot == now.Boot && now.Uptime-a.Uptime < askAgainAfter
}

// wereRestored tells a restore from a first bootstrap. Both list an empty member by name, as not started,
// and may give the same cluster id. But a restored cluster has revisions that no entry of its log has made.
func wereRestored(ctx context.Context, s etcd.Settings, answers []etcd.Answer) (restored, unsure bool) {
	listings := verdict.Listings(answers, s.PeerURLs)
	if slices.ContainsFunc(listings, verdict.Listing.Started) {
		return false, false
	}
	for _, l := range listings {
		if l.Added() {
			continue
		}
		revision, index := progressOf(ctx, s, l.By)
		// No member takes a write before it is listed as started, so the list must be newer than the revision.
		again, _ := s.Ask(ctx, []string{l.By.URL})
		switch {
		case revision == 1:
			return false, false
		case revision == 0 || len(again) == 0:
		case !slices.ContainsFunc(again[0].Members, etcddir.Peer.Started):
			return true, false
		case index > 0:
			return revision-1 > int64(index)-entriesWithoutWrites(l.By), false
		}
		unsure = true
	}
	return false, unsure
}

// progressOf returns a cluster's revision, and an index that was read after that. Each is 0 if it cannot be had.
func progressOf(ctx context.Context, s etcd.Settings, a etcd.Answer) (revision int64, index uint64) {
	for _, p := range a.Members {
		if p.Started() && p.At([]string{a.URL}) {
			if st := cluster.Ask(ctx, s, etcd.ClientURLsOf(p)[0]); st.MemberID == p.ID {
				return st.Revision, st.Position.Index
			}
		}
	}
	return s.RevisionOf(ctx, a.URL), 0
}

// entriesWithoutWrites counts those that any log has: one that adds each member, one for each that has started, and the first leader's.
func entriesWithoutWrites(a etcd.Answer) int64 {
	entries := int64(len(a.Members) + 1)
	for _, p := range a.Members {
		if p.Started() {
			entries++
		}
	}
	return entries
}

// Leader returns the answer of a peer that leads, or zero.
func (c *PeerCache) Leader() etcd.Answer {
	if i := slices.IndexFunc(c.peers.Answers, func(a etcd.Answer) bool { return a.Leader != nil }); i >= 0 {
		return c.peers.Answers[i]
	}
	return etcd.Answer{}
}
