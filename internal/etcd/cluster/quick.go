package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// What only a quick survey does.

var errReadHangs = errors.New("a read hangs there: it has no quorum, or its disk is stuck")

// probeQuickly also makes a read, because a member whose disk hangs goes on naming the last leader that it has known.
// The read counts only if most of the time was left for it.
func probeQuickly(ctx context.Context, s etcd.Settings, url string) Status {
	began := time.Now()
	st := probe(ctx, s, url, false)
	if st.Err == nil && st.cannotServe() == nil && time.Since(began) < statusWithin/3 && errors.Is(Probe(ctx, s, url).Err, ErrSilent) {
		st.Err = errReadHangs
	}
	return st
}

// ofTheMajority returns a status that names the leader which most members follow, or zero.
func ofTheMajority(statuses []Status, clusterID string) (best Status) {
	counted, followers := map[uint64]bool{}, map[uint64]int{}
	for _, st := range statuses {
		if st.Leader != 0 && !errors.Is(st.Err, errReadHangs) && st.ClusterID == clusterID && !counted[st.MemberID] { // several URLs may reach one member
			counted[st.MemberID] = true
			if followers[st.Leader]++; followers[st.Leader] > followers[best.Leader] {
				best = st
			}
		}
	}
	return best
}

// confirm asks again about what a first answer may show by chance: a revision that lags, or a missing view of raft.
func (u *survey) confirm(ctx context.Context) {
	answers := u.answers()
	ctx, stop := context.WithTimeout(ctx, confirmWithin)
	defer stop()
	highest := u.Highest().Status.Revision
	var asking sync.WaitGroup
	asking.Go(func() { u.findSuccessor(ctx, answers) })
	for i := range u.Members {
		m := &u.Members[i]
		// A linearizable read sees all that any member has applied before. So this is no lag.
		if m.Status.MemberID != 0 && m.Status.Revision < highest {
			asking.Go(func() {
				read := Probe(ctx, u.settings, m.Status.URL)
				m.LacksData = read.Err == nil && read.MemberID == m.ID && read.Revision < highest
			})
		}
		up := m.Status.Err == nil || CannotAsk(m.Status.Err)
		if up && slices.ContainsFunc(answers, func(a etcd.Answer) bool { return a.NoRaft != nil && m.At([]string{a.URL}) }) {
			asking.Go(func() { _, m.NoRaft = u.settings.RaftOf(ctx, m.MemberID(), etcd.ClientURLsOf(m.Peer)) })
		}
	}
	asking.Wait()
}

func (u *survey) findSuccessor(ctx context.Context, answers []etcd.Answer) {
	ids := []string{u.ClusterID}
	for _, p := range u.listed {
		ids = append(ids, p.MemberID())
	}
	for _, a := range answers {
		if !a.Empty && a.ClusterID != u.ClusterID && u.settings.HasReplaced(ctx, a.URL, ids) {
			u.Successor = a
			return
		}
	}
}

// Highest returns the member with the highest revision. One that follows a leader of its own does not count:
// it has started empty, and its revision says nothing of the cluster's data, however it has grown.
func (v View) Highest() (highest Member) {
	for _, m := range v.Members {
		if apart := m.Status.Leader != 0 && m.Status.Leader != v.Source.Leader; !apart && m.Status.Revision > highest.Status.Revision {
			highest = m
		}
	}
	return highest
}

func alarmsOf(members []Member) (alarms []Alarm) {
	for _, m := range members {
		for _, alarm := range m.Status.ClusterAlarms {
			if !slices.Contains(alarms, alarm) {
				alarms = append(alarms, alarm)
			}
		}
	}
	slices.SortFunc(alarms, func(a, b Alarm) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.MemberID, b.MemberID)) })
	return alarms
}

// Spare returns how many voters there are, how many of them cannot be asked, and how many more are known to be
// dispensable. That is negative only if there is no quorum even with those that cannot be asked.
func (v View) Spare() (voters, unknown, spare int) {
	voters = etcddir.CountVoters(v.Peers())
	for _, m := range v.Members {
		if !m.IsLearner && CannotAsk(m.Status.Err) {
			unknown++
		}
	}
	spare = len(v.Serving(0)) - voters/2 - 1
	return voters, unknown, max(spare, min(spare+unknown, 0))
}
