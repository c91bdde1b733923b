package volume

import (
	"context"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// peersWereRestored tells a restore from a first bootstrap. Both list an empty member by name, as not started,
// and may give the same cluster id. But a restored cluster has revisions that no entry of its log has made.
func peersWereRestored(ctx context.Context, s etcd.Settings, e evidence) (restored, unsure bool) {
	if !e.found.Empty() || e.listedAsStarted() {
		return false, false
	}
	for _, l := range e.listings() {
		if l.added() {
			continue
		}
		revision, index := progressOf(ctx, s, l.by)
		// No member takes a write before it is listed as started, so the list must be newer than the revision.
		again, _ := s.Ask(ctx, []string{l.by.URL})
		switch {
		case revision == 1:
			return false, false
		case revision == 0 || len(again) == 0:
		case !anyStarted(again[0]):
			return true, false
		case index > 0:
			return revision-1 > int64(index)-entriesWithoutWrites(l.by), false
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

func anyStarted(a etcd.Answer) bool { return slices.ContainsFunc(a.Members, etcddir.Peer.Started) }
