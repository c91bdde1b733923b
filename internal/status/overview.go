package status

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/record"
)

// Overview is a cluster as one node sees it.
type Overview struct {
	cluster.View
	// OwnURLs are the peer URLs of that node's member.
	OwnURLs []string
	// LeftOut means that the node has had a member, and the cluster lists none for it.
	LeftOut bool
}

// Own returns that member's entry, or one that says why there is none.
func (o Overview) Own() cluster.Member {
	if i := slices.IndexFunc(o.Members, func(m cluster.Member) bool { return m.At(o.OwnURLs) }); i >= 0 {
		return o.Members[i]
	}
	return cluster.Member{Status: cluster.Status{Err: errors.New("the cluster does not list it")}}
}

// Fullest returns the member whose database has the largest share of its quota, or zero.
func (o Overview) Fullest() (fullest cluster.Member) {
	share := func(m cluster.Member) float64 { return float64(m.Status.DBBytes) / float64(cmp.Or(m.Status.Quota, 1)) }
	for _, m := range o.Members {
		if share(m) > share(fullest) {
			fullest = m
		}
	}
	return fullest
}

// OverviewOf asks the members that the record names, or else the settings. It also asks at endpoints, which are client URLs.
func OverviewOf(ctx context.Context, settings etcd.Settings, known record.Member, endpoints ...string) Overview {
	return survey(ctx, settings, known, cluster.Query{Endpoints: endpoints, Quick: true})
}

// OverviewForChange takes longer: each member that serves has just read through a quorum.
func OverviewForChange(ctx context.Context, settings etcd.Settings, known record.Member, endpoints ...string) Overview {
	return survey(ctx, settings, known, cluster.Query{Endpoints: endpoints})
}

func survey(ctx context.Context, settings etcd.Settings, known record.Member, query cluster.Query) Overview {
	if len(settings.PeerURLs) == 0 {
		settings.PeerURLs = known.OwnURLs
	}
	asking, stop := context.WithTimeout(ctx, 300*time.Millisecond)
	defer stop()
	settings = cluster.WithPeerURLs(asking, settings)
	flags := settings
	if len(known.OwnURLs) > 0 { // the recorded list is newer
		flags.InitialCluster = ""
	}
	urls := slices.Concat(settings.OwnPeerURLs(), known.Peers(flags))
	query.PeerURLs, query.ClusterID = slices.Sorted(slices.Values(urls)), known.ClusterID
	o := Overview{View: cluster.Survey(ctx, settings, query), OwnURLs: settings.OwnPeerURLs()}
	isOwn := func(m cluster.Member) bool { return m.At(o.OwnURLs) || m.MemberID() == known.MemberID }
	o.LeftOut = known.MemberID != "" && o.ClusterID != "" && !slices.ContainsFunc(o.Members, isOwn)
	return o
}
