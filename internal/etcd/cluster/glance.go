package cluster

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// The two waits of a glance.
const listWithin, statusWithin = 900 * time.Millisecond, 1200 * time.Millisecond

// Glance is a Survey that takes 2.1 s at most, and reads through no quorum. A member counts as
// serving if it follows the leader that most do. If no member gives the list, the URLs stand for it, and
// Trouble is set if the fault may be this node's.
func Glance(ctx context.Context, s etcd.Settings, peerURLs []string, clusterID string) (v View) {
	listing, stop := context.WithTimeout(ctx, listWithin)
	defer stop()
	answers, silences := s.AskAll(listing, peerURLs)
	var listed []etcddir.Peer
	for _, a := range answers {
		// An etcd that has started empty has the old id, and lists only itself.
		ours, wasOurs := a.ClusterID == clusterID, v.ClusterID == clusterID
		if !a.Empty && (v.ClusterID == "" || ours && !wasOurs || ours == wasOurs && len(a.Members) > len(listed)) {
			v.ClusterID, listed = a.ClusterID, a.Members
		}
	}
	if listed == nil {
		if barred, is := errors.AsType[etcd.Barred](silences); is {
			v.Trouble = barred
		}
		for _, url := range peerURLs {
			v.Members = append(v.Members, Member{etcddir.Peer{PeerURLs: []string{url}}, Status{Err: errors.New("it does not answer")}})
		}
		return v
	}
	asking, stop := context.WithTimeout(ctx, statusWithin)
	defer stop()
	running := askPeerPorts(asking, s, listed, answers)
	statuses, followers := askAll(nil, clientURLsOf(listed), func(url string) Status { return probe(asking, s, url, false) }), map[uint64]int{}
	for _, st := range statuses {
		if followers[st.Leader]++; st.Leader != 0 && st.ClusterID == v.ClusterID && (v.Source.URL == "" || followers[st.Leader] > followers[v.Source.Leader]) {
			v.Source = st
		}
	}
	for _, p := range listed {
		st := v.statusOf(p, statuses, running)
		st.Err = cmp.Or(st.Err, st.cannotServe())
		v.Members = append(v.Members, Member{p, st})
	}
	return v
}

// Spare returns how many voters there are, and how many more can be lost. That is negative if there is no quorum.
func (v View) Spare() (voters, spare int) {
	for _, m := range v.Members {
		if !m.IsLearner {
			voters++
		}
	}
	return voters, len(v.Serving(0)) - voters/2 - 1
}
