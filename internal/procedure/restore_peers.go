package procedure

import (
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// How a restore asks the other members, old and restored.

// askNeighbours asks every peer that this node knows of, and then those that these list.
// cluster.Survey does not serve: it shows one cluster, and during a restore there are two or more.
func (r *restore) askNeighbours(ctx context.Context) restoreFacts {
	urls := r.peers
	answers, silences := r.Settings.AskAll(ctx, urls)
	var more []string
	for _, a := range answers {
		for _, p := range a.Members {
			if !p.At(urls) && !p.At(more) && !p.At(r.Settings.OwnPeerURLs()) {
				more = append(more, p.PeerURLs...)
			}
		}
	}
	moreAnswers, moreSilences := r.Settings.AskAll(ctx, more)
	urls, answers = slices.Concat(urls, more), slices.Concat(answers, moreAnswers)
	f := restoreFacts{volume: r.Name, revision: r.job.Revision, neighbours: make([]neighbour, len(urls)), silences: errors.Join(silences, moreSilences)}
	var probes sync.WaitGroup
	counted := map[string]bool{}
	for i, url := range urls {
		n := &f.neighbours[i]
		n.url = url
		for _, a := range answers {
			self := slices.IndexFunc(a.Members, func(p etcddir.Peer) bool { return p.At([]string{url}) })
			if a.URL != url || self < 0 {
				continue
			}
			p := a.Members[self]
			// A member may have several URLs.
			n.clusterID, n.isVoter = a.ClusterID, !p.IsLearner && !counted[a.ClusterID+p.MemberID()]
			counted[a.ClusterID+p.MemberID()] = true
			n.voters = etcddir.CountVoters(a.Members)
			probes.Go(func() { n.probe(ctx, r.Settings, p) })
		}
	}
	probes.Wait()
	return f
}

func (n *neighbour) probe(ctx context.Context, s etcd.Settings, p etcddir.Peer) {
	for _, url := range etcd.ClientURLsOf(p) {
		status := cluster.Probe(ctx, s, url)
		if status.MemberID == p.ID {
			n.revision, n.serves, n.cannotAsk = status.Revision, status.Err == nil, nil
			return
		} else if errors.Is(status.Err, cluster.ErrSilent) { // it has started with no quorum
			return
		}
		n.cannotAsk = status.Err
		if n.cannotAsk == nil {
			n.cannotAsk = errors.New("another member answers at its client URL")
		}
	}
}

// checkNeighbours asks anew each time: the peers may have booted while the member was being built.
func (r *restore) checkNeighbours(ctx context.Context) error {
	f := r.askNeighbours(ctx)
	f.clusterID, f.peersLost, f.runsHere = r.clusterID, r.options.PeersLost || r.resumed, r.Site.Runs()
	return decideRestore(f)
}

// checkNoQuorum is for a member that is in place, and whose old data is set aside already.
func (r *restore) checkNoQuorum(ctx context.Context) error {
	f := r.askNeighbours(ctx)
	f.clusterID = r.clusterID
	return f.checkNoQuorum()
}
