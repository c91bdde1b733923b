package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// Member is an entry of the cluster's list, and what answers for it.
type Member struct {
	etcddir.Peer
	Status Status

	// Only a Glance sets these. LacksData means that it serves reads without revisions that another member has.
	LacksData bool
	// NoRaft says why this node could not read the followers' progress from it, if it led.
	NoRaft error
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
	// CannotAsk is set if a member may be up, and this node lacks a certificate, a login or a route for it.
	// The view may then show no quorum where there is one, so it is no reason to restore.
	CannotAsk error
	// Alarms are all that any member knows of. Only a Glance sets them.
	Alarms []Alarm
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
	running := askPeerPorts(ctx, s, listed, answers)
	statuses := askAll(nil, slices.Concat(endpoints, clientURLsOf(listed)), probe)
	for _, st := range statuses {
		better := st.Position.Term > v.Source.Position.Term
		if ours := st.ClusterID == clusterID; ours != (v.Source.ClusterID == clusterID) {
			better = ours
		}
		if st.Err != nil || st.Denied != nil {
			continue
		} else if st.members = s.Recognize(ctx, st.members, peerURLs...); !st.isAt(s.OwnPeerURLs()) && (v.Source.URL == "" || better) {
			v.Source, v.ClusterID, listed = st, st.ClusterID, st.members
		}
	}
	statuses = askAll(statuses, clientURLsOf(listed), probe)
	for _, p := range listed {
		m := Member{Peer: p, Status: v.statusOf(p, listed, statuses, running)}
		if v.Members = append(v.Members, m); !p.At(s.OwnPeerURLs()) {
			v.CannotAsk = cmp.Or(v.CannotAsk, m.Status.barrier(cmp.Or(p.Name, p.MemberID())))
		}
	}
	if len(peerURLs) > 0 {
		v.Trouble = silences
	}
	for _, st := range statuses {
		if err := cmp.Or(st.Err, st.Denied); err != nil && !slices.Contains(s.OwnClientURLs(), st.URL) {
			v.Trouble = errors.Join(v.Trouble, fmt.Errorf("%q: %w", st.URL, err))
		}
		if listed == nil {
			v.CannotAsk = cmp.Or(v.CannotAsk, st.barrier(st.URL))
		}
	}
	// A client URL too refuses the question of a peer, which says nothing.
	if barred, is := errors.AsType[etcd.Barred](silences); is && listed == nil && len(endpoints) == 0 {
		v.CannotAsk = barred
	}
	return v
}

// barrier returns why the member with this name cannot be asked as a user, or nil.
func (st Status) barrier(name string) error {
	for _, err := range []error{st.Err, st.Denied} {
		if CannotAsk(err) {
			return fmt.Errorf("%q: %w", name, err)
		}
	}
	return nil
}

func (st Status) isAt(peerURLs []string) bool {
	return slices.ContainsFunc(st.members, func(p etcddir.Peer) bool { return p.ID == st.MemberID && p.At(peerURLs) })
}

func clientURLsOf(peers []etcddir.Peer) (urls []string) {
	const enough = 32
	for _, p := range peers {
		urls = append(urls, etcd.ClientURLsOf(p)...)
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

// askPeerPorts asks the listed members that have not answered yet, in the background.
// What it returns waits for that, and gives all answers.
func askPeerPorts(ctx context.Context, s etcd.Settings, listed []etcddir.Peer, answers []etcd.Answer) func() []etcd.Answer {
	var urls []string
	for _, p := range listed {
		if !slices.ContainsFunc(answers, func(a etcd.Answer) bool { return p.At([]string{a.URL}) }) {
			urls = append(urls, p.PeerURLs...)
		}
	}
	all := sync.OnceValue(func() []etcd.Answer {
		more, _ := s.AskAll(ctx, urls)
		return slices.Concat(answers, more)
	})
	go all()
	return all
}

// statusOf tells a member that is down from one that runs out of reach, by its peer port.
func (v View) statusOf(p etcddir.Peer, listed []etcddir.Peer, statuses []Status, answers func() []etcd.Answer) Status {
	st := v.findStatus(p, listed, statuses)
	if st.MemberID != 0 || !p.Started() || CannotAsk(st.Err) {
		return st
	}
	runs := slices.ContainsFunc(answers(), func(a etcd.Answer) bool { return a.ClusterID == v.ClusterID && p.At([]string{a.URL}) })
	switch {
	case runs && st.unreached:
		st.Err = etcd.Barred{Cause: fmt.Errorf("it runs, but is not reached at %q (%s); give a client URL of it with --endpoints", st.URL, st.Err.Error())}
	case runs && errors.Is(st.Err, ErrSilent):
		st.Err = errors.New("it has started, and waits for a quorum")
	}
	return st
}

// findStatus returns the member's own answer or, failing that, the failure that came closest to it.
func (v View) findStatus(p etcddir.Peer, listed []etcddir.Peer, statuses []Status) Status {
	found := Status{Err: errors.New("it has not started")}
	for _, st := range statuses {
		switch itself := st.MemberID == p.ID && st.ClusterID == v.ClusterID; {
		case itself && st.Err == nil && v.Source.URL != "" && st.Leader != v.Source.Leader:
			// An etcd that has started empty has its old ids, and leads itself.
			st.Err = errors.New("it follows another leader than the rest")
			return st
		case itself:
			return st
		case !slices.Contains(etcd.ClientURLsOf(p), st.URL):
			continue
		case st.MemberID != 0:
			st = Status{URL: st.URL, Err: errors.New("another member answers at its URL"), unreached: true}
		case slices.ContainsFunc(listed, func(other etcddir.Peer) bool { return other.ID != p.ID && slices.Contains(other.ClientURLs, st.URL) }):
			st.unreached = true // what has taken the connection may be the other
		}
		if found.URL == "" || !CannotAsk(found.Err) && (found.unreached || CannotAsk(st.Err)) {
			found = st
		}
	}
	return found
}
