package member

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
		for _, p := range l.by.Members {
			if p.Started() {
				st := cluster.Ask(ctx, s, etcd.ClientURLsOf(p)[0])
				if st.ClusterID == l.by.ClusterID && st.Revision > int64(st.Position.Index) {
					return true, false
				}
			}
		}
		if anyStarted(l.by) {
			continue
		}
		revision := s.RevisionOf(ctx, l.by.URL)
		if unsure = unsure || revision == 0; revision > 1 {
			// No member takes a write before it is listed as started, which it may be by now.
			again, _ := s.Ask(ctx, []string{l.by.URL})
			restored = len(again) > 0 && !anyStarted(again[0])
			return restored, !restored
		}
	}
	return false, unsure
}

func anyStarted(a etcd.Answer) bool { return slices.ContainsFunc(a.Members, etcddir.Peer.Started) }
