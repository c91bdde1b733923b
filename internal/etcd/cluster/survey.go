package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// probeWithin is how long a member has to answer, a read through its leader included.
const probeWithin = 2500 * time.Millisecond

// Status is a member's word of itself.
type Status struct {
	URL       string
	ClusterID string
	// MemberID is 0 if nothing has answered.
	MemberID, Leader uint64
	Position         etcddir.Position
	Revision         int64
	DBBytes          int64
	Learner          bool
	Alarms           []string
	// Err is nil if the member serves: it has just read through a quorum.
	Err error

	members []etcddir.Peer
}

// Probe asks one member, and has it read through a quorum.
func Probe(ctx context.Context, s etcd.Settings, url string) Status { return probe(ctx, s, url, true) }

// Ask is Probe with no read. Its Err is nil if the member has answered.
func Ask(ctx context.Context, s etcd.Settings, url string) Status { return probe(ctx, s, url, false) }

func probe(ctx context.Context, s etcd.Settings, url string, read bool) Status {
	ctx, stop := context.WithTimeout(ctx, probeWithin)
	defer stop()
	st := Status{URL: url}
	c, err := Dial(s, url)
	if err == nil {
		defer c.Close()
		err = st.fill(ctx, c, read)
	}
	if errors.Is(err, rpctypes.ErrLeaderChanged) { // an election has just ended
		return probe(ctx, s, url, read)
	}
	st.Err = Explain(err)
	return st
}

func (st *Status) fill(ctx context.Context, c *Client, read bool) error {
	r, err := c.Status(ctx, st.URL)
	if err != nil {
		return err
	}
	st.ClusterID, st.MemberID, st.Leader, st.Learner = hex(r.Header.ClusterId), r.Header.MemberId, r.Leader, r.IsLearner
	st.Position, st.Revision, st.DBBytes = etcddir.Position{Term: r.RaftTerm, Index: r.RaftIndex}, r.Header.Revision, r.DbSize
	for _, line := range r.Errors { // every member's
		if fields := strings.Fields(line); len(fields) == 2 && fields[0] == fmt.Sprint("memberID:", st.MemberID) {
			st.Alarms = append(st.Alarms, strings.TrimPrefix(fields[1], "alarm:"))
		}
	}
	if !read {
		return nil
	} else if err := st.cannotServe(); err != nil {
		return err
	}
	// After this read the list is up to date, even in etcd 3.4, which has no linearizable one.
	if _, err := c.Get(ctx, "health", clientv3.WithCountOnly()); err != nil {
		return err
	}
	list, err := c.MemberList(ctx)
	if err == nil {
		st.members = peersOf(list.Members)
	}
	return err
}

func (st *Status) cannotServe() error {
	switch {
	case st.Leader == 0:
		return errors.New("it has no leader")
	case st.Learner:
		return errors.New("it is a learner")
	case slices.Contains(st.Alarms, "CORRUPT"):
		return errors.New("it has the alarm CORRUPT")
	}
	return nil
}

// WithPeerURLs asks a running etcd for its own, if its settings have none. It needs them only at its first start, and k3s drops them then.
func WithPeerURLs(ctx context.Context, s etcd.Settings) etcd.Settings {
	if len(s.PeerURLs) == 0 {
		st := Probe(ctx, s, s.OwnClientURLs()[0])
		if i := slices.IndexFunc(st.members, func(p etcddir.Peer) bool { return p.ID == st.MemberID }); i >= 0 {
			s.PeerURLs = st.members[i].PeerURLs
		}
	}
	return s
}

// Member is an entry of the cluster's list, and what answers for it.
type Member struct {
	etcddir.Peer
	Status Status
}

// View is a cluster as one of its members lists it.
type View struct {
	// ClusterID is "" if none has answered.
	ClusterID string
	Members   []Member
	// Source is the member that has given the list. It is zero if none serves, and the list may then be old.
	Source Status
	// Trouble says why some do not answer.
	Trouble error
}

// Peers is the list alone.
func (v View) Peers() (peers []etcddir.Peer) {
	for _, m := range v.Members {
		peers = append(peers, m.Peer)
	}
	return peers
}

// Survey finds this node's cluster through peer URLs or client URLs, and probes every member.
// It does not go by this node's own list, which may be that of an etcd that has started empty.
// If several clusters answer, it prefers the one with this id.
func Survey(ctx context.Context, s etcd.Settings, peerURLs, endpoints []string, clusterID string) (v View) {
	answers, silences := s.Ask(ctx, slices.Concat(peerURLs, endpoints))
	var listed []etcddir.Peer
	for _, a := range answers {
		if !a.Empty && (v.ClusterID == "" || a.ClusterID == clusterID) {
			v.ClusterID, listed = a.ClusterID, a.Members
		}
	}
	probe := func(url string) Status { return Probe(ctx, s, url) }
	statuses := askAll(nil, slices.Concat(endpoints, clientURLsOf(listed)), probe)
	for _, st := range statuses {
		better := st.Position.Term > v.Source.Position.Term
		if ours := st.ClusterID == clusterID; ours != (v.Source.ClusterID == clusterID) {
			better = ours
		}
		if st.Err == nil && !st.isAt(s.OwnPeerURLs()) && (v.Source.URL == "" || better) {
			v.Source, v.ClusterID, listed = st, st.ClusterID, st.members
		}
	}
	statuses = askAll(statuses, clientURLsOf(listed), probe)
	for _, p := range listed {
		v.Members = append(v.Members, Member{p, v.statusOf(p, statuses)})
	}
	if len(peerURLs) > 0 {
		v.Trouble = silences
	}
	for _, st := range statuses {
		if st.Err != nil && !slices.Contains(s.OwnClientURLs(), st.URL) {
			v.Trouble = errors.Join(v.Trouble, fmt.Errorf("%q: %w", st.URL, st.Err))
		}
	}
	return v
}

func (st Status) isAt(peerURLs []string) bool {
	return slices.ContainsFunc(st.members, func(p etcddir.Peer) bool { return p.ID == st.MemberID && p.At(peerURLs) })
}

func clientURLsOf(peers []etcddir.Peer) (urls []string) {
	const enough = 32
	for _, p := range peers {
		urls = append(urls, p.ClientURLs...)
	}
	return urls[:min(len(urls), enough)]
}

// askAll adds the URLs that have not been asked yet.
func askAll(done []Status, urls []string, ask func(url string) Status) []Status {
	all := slices.Clone(done)
	for _, url := range urls {
		if !slices.ContainsFunc(all, func(st Status) bool { return st.URL == url }) {
			all = append(all, Status{URL: url})
		}
	}
	var probes sync.WaitGroup
	for i := len(done); i < len(all); i++ {
		probes.Go(func() { all[i] = ask(all[i].URL) })
	}
	probes.Wait()
	return all
}

func (v View) statusOf(p etcddir.Peer, statuses []Status) Status {
	found := Status{Err: errors.New("it has not started")}
	for _, st := range statuses {
		switch itself := st.MemberID == p.ID && st.ClusterID == v.ClusterID; {
		case itself && st.Err == nil && v.Source.URL != "" && st.Leader != v.Source.Leader:
			// An etcd that has started empty has its old ids, and leads itself.
			st.Err = errors.New("it follows another leader than the rest")
			return st
		case itself:
			return st
		case slices.Contains(p.ClientURLs, st.URL):
			found = Status{URL: st.URL, Err: cmp.Or(st.Err, errors.New("another member answers at its URL"))}
		}
	}
	return found
}
