package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// Member is an entry of the cluster's list, and what answers for it.
type Member struct {
	etcddir.Peer
	Status Status
	// Runs means that its etcd answers, if only on its peer port.
	Runs bool

	// Only a quick survey sets these. LacksData means that it serves reads without revisions that another member has.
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
	// Alarms are all that any member knows of.
	Alarms []Alarm
	// Successor is a peer that has proved to run a restore of this cluster, or zero. Only a quick survey asks for that.
	Successor etcd.Answer
}

// Leader returns the member that those who serve follow, or zero.
func (v View) Leader() Member {
	id := v.Source.Leader
	for _, m := range v.Members {
		if m.Status.Err == nil {
			id = cmp.Or(id, m.Status.Leader)
		}
	}
	return v.Find(id)
}

// Find returns the member with this id, or zero.
func (v View) Find(id uint64) Member {
	if i := slices.IndexFunc(v.Members, func(m Member) bool { return m.ID == id }); i >= 0 {
		return v.Members[i]
	}
	return Member{}
}

// Peers is the list alone.
func (v View) Peers() (peers []etcddir.Peer) {
	for _, m := range v.Members {
		peers = append(peers, m.Peer)
	}
	return peers
}

// Query says where a survey looks for the cluster.
type Query struct {
	// Endpoints are client URLs.
	PeerURLs, Endpoints []string
	// ClusterID is the one to prefer, if several clusters answer.
	ClusterID string
	// Quick is for a report, and takes 2.4 s at most. A member's Err is then nil if it follows the leader that most do,
	// and a read does not hang there. Without Quick, which is for a change, each member must read through a quorum.
	Quick bool
}

// The three waits of a quick survey.
const listWithin, statusWithin, confirmWithin = 800 * time.Millisecond, 1200 * time.Millisecond, 400 * time.Millisecond

// survey is a View that is being gathered.
type survey struct {
	View
	query    Query
	settings etcd.Settings
	listed   []etcddir.Peer
	statuses []Status
	// answers are those of the peer ports. It waits for the last of them.
	answers func() []etcd.Answer
}

// Survey finds this node's cluster, and probes every member.
func Survey(ctx context.Context, s etcd.Settings, q Query) View {
	u := &survey{query: q, settings: s}
	answers, failures := u.findList(ctx)
	if q.Quick && u.listed == nil {
		return unanswered(q.PeerURLs, failures)
	}
	asking, stop := ctx, func() {}
	if q.Quick {
		asking, stop = context.WithTimeout(ctx, statusWithin)
	}
	defer stop()
	u.answers = askPeerPorts(asking, s, u.listed, answers)
	if q.Quick {
		u.probe(asking, q.Endpoints, clientURLsOf(u.listed), s.OwnClientURLs()[:1])
		u.Source = ofTheMajority(u.statuses, u.ClusterID)
	} else {
		u.probe(asking, q.Endpoints, clientURLsOf(u.listed))
		u.takeServingList(asking)
		u.probe(asking, clientURLsOf(u.listed))
	}
	for _, p := range u.listed {
		u.add(p)
	}
	u.Alarms = alarmsOf(u.Members)
	u.noteTrouble(failures)
	if q.Quick {
		u.confirm(ctx)
	}
	return u.View
}

// findList takes the longest list that a peer port has: an etcd that has started empty has the old id, and lists only itself.
func (u *survey) findList(ctx context.Context) (answers []etcd.Answer, failures error) {
	if u.query.Quick {
		ctx, stop := context.WithTimeout(ctx, listWithin)
		defer stop()
		answers, failures = u.settings.AskAll(ctx, u.query.PeerURLs)
	} else {
		answers, failures = u.settings.Ask(ctx, u.query.PeerURLs, u.query.Endpoints...)
	}
	for _, a := range answers {
		ours, wasOurs := a.ClusterID == u.query.ClusterID, u.ClusterID == u.query.ClusterID
		if !a.Empty && (u.ClusterID == "" || ours && !wasOurs || ours == wasOurs && len(a.Members) > len(u.listed)) {
			u.ClusterID, u.listed = a.ClusterID, a.Members
		}
	}
	return answers, failures
}

// unanswered lets the URLs stand for a list that no member has given.
func unanswered(peerURLs []string, failures error) (v View) {
	if handshake, is := errors.AsType[etcd.HandshakeError](failures); is {
		v.CannotAsk = handshake
	}
	silent := Status{Err: cmp.Or(v.CannotAsk, errors.New("it does not answer"))}
	for _, url := range peerURLs {
		v.Members = append(v.Members, Member{Peer: etcddir.Peer{PeerURLs: []string{url}}, Status: silent})
	}
	return v
}

// probe asks, at once, the URLs that have not been asked yet.
func (u *survey) probe(ctx context.Context, urls ...[]string) {
	ask, asked := Probe, len(u.statuses)
	if u.query.Quick {
		ask = probeQuickly
	}
	for _, url := range slices.Concat(urls...) {
		if !slices.ContainsFunc(u.statuses, func(st Status) bool { return st.URL == url }) {
			u.statuses = append(u.statuses, Status{URL: url})
		}
	}
	var probes sync.WaitGroup
	for i := asked; i < len(u.statuses); i++ {
		probes.Go(func() { u.statuses[i] = ask(ctx, u.settings, u.statuses[i].URL) })
	}
	probes.Wait()
}

// takeServingList goes by the member that serves in the newest term, but never by
// this node's own, whose list may be that of an etcd that has started empty.
func (u *survey) takeServingList(ctx context.Context) {
	for _, st := range u.statuses {
		if st.Err != nil || st.Denied != nil {
			continue
		}
		better := st.Position.Term > u.Source.Position.Term
		if ours := st.ClusterID == u.query.ClusterID; ours != (u.Source.ClusterID == u.query.ClusterID) {
			better = ours
		}
		st.members = u.settings.Recognize(ctx, st.members, u.query.PeerURLs...)
		if !st.isAt(u.settings.OwnPeerURLs()) && (u.Source.URL == "" || better) {
			u.Source, u.ClusterID, u.listed = st, st.ClusterID, st.members
		}
	}
}

// add notes a member. A report needs no login, and covers this node's member too. A change needs a login at the others.
func (u *survey) add(p etcddir.Peer) {
	st, runs := u.statusOf(p)
	st.Err = cmp.Or(st.Err, st.cannotServe())
	u.Members = append(u.Members, Member{Peer: p, Status: st, Runs: runs})
	if u.query.Quick && CannotAsk(st.Err) || !u.query.Quick && !p.At(u.settings.OwnPeerURLs()) {
		u.CannotAsk = cmp.Or(u.CannotAsk, st.whyCannotAsk(cmp.Or(p.Name, p.MemberID())))
	}
}

func (u *survey) noteTrouble(failures error) {
	u.Trouble = failures
	for _, st := range u.statuses {
		if err := cmp.Or(st.Err, st.Denied); err != nil && !slices.Contains(u.settings.OwnClientURLs(), st.URL) {
			u.Trouble = errors.Join(u.Trouble, fmt.Errorf("%q: %w", st.URL, err))
		}
		if u.listed == nil {
			u.CannotAsk = cmp.Or(u.CannotAsk, st.whyCannotAsk(st.URL))
		}
	}
	if handshake, is := errors.AsType[etcd.HandshakeError](failures); is && u.listed == nil {
		u.CannotAsk = handshake
	}
}

// whyCannotAsk returns why the member with this name cannot be asked as a user, or nil.
func (st Status) whyCannotAsk(name string) error {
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
func (u *survey) statusOf(p etcddir.Peer) (st Status, runs bool) {
	if st = u.findStatus(p); st.MemberID != 0 || !p.Started() || CannotAsk(st.Err) {
		return st, st.MemberID != 0
	}
	runs = slices.ContainsFunc(u.answers(), func(a etcd.Answer) bool { return a.ClusterID == u.ClusterID && p.At([]string{a.URL}) })
	switch {
	case runs && st.unreached:
		st.Err = etcd.HandshakeError{Cause: fmt.Errorf("it runs, but is not reached at %q (%s); give a client URL of it with --endpoints", st.URL, st.Err.Error())}
	case runs && errors.Is(st.Err, ErrSilent):
		st.Err = errors.New("it has started, and waits for a quorum")
	}
	return st, runs
}

// findStatus returns the member's own answer or, failing that, the failure that came closest to it.
func (u *survey) findStatus(p etcddir.Peer) Status {
	found := Status{Err: errors.New("it has not started")}
	for _, st := range u.statuses {
		switch itself := st.MemberID == p.ID && st.ClusterID == u.ClusterID; {
		case itself && st.Err == nil && u.Source.URL != "" && st.Leader != u.Source.Leader:
			// An etcd that has started empty has its old ids, and leads itself.
			st.Err = errors.New("it follows another leader than the rest")
			return st
		case itself:
			return st
		case !slices.Contains(etcd.ClientURLsOf(p), st.URL):
			continue
		case st.MemberID != 0:
			st = Status{URL: st.URL, Err: errors.New("another member answers at its URL"), unreached: true}
		case slices.ContainsFunc(u.listed, func(other etcddir.Peer) bool { return other.ID != p.ID && slices.Contains(other.ClientURLs, st.URL) }):
			st.unreached = true // what has taken the connection may be the other
		}
		if found.URL == "" || !CannotAsk(found.Err) && (found.unreached || CannotAsk(st.Err)) {
			found = st
		}
	}
	return found
}
