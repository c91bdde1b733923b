package volume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
)

// A volume's etcd and its cluster, as their clients see them. Nothing here touches the volume's disk.

// Overview is a cluster as one node sees it.
type Overview struct {
	cluster.View
	// OwnURLs are the peer URLs of that node's member.
	OwnURLs []string
}

// Own returns that member's entry, or one that says why there is none.
func (o Overview) Own() cluster.Member {
	if i := slices.IndexFunc(o.Members, func(m cluster.Member) bool { return m.At(o.OwnURLs) }); i >= 0 {
		return o.Members[i]
	}
	return cluster.Member{Status: cluster.Status{Err: errors.New("the cluster does not list it")}}
}

// OverviewOf goes by etcd's settings alone. It also asks at endpoints, which are client URLs.
func OverviewOf(ctx context.Context, settings etcd.Settings, endpoints ...string) Overview {
	return overview(ctx, settings, &marked{}, endpoints)
}

func overview(ctx context.Context, settings etcd.Settings, known *marked, endpoints []string) Overview {
	if len(settings.PeerURLs) == 0 {
		settings.PeerURLs = known.OwnURLs
	}
	asking, stop := context.WithTimeout(ctx, 300*time.Millisecond)
	defer stop()
	settings = cluster.WithPeerURLs(asking, settings)
	urls := slices.Concat(settings.OwnPeerURLs(), known.PeerURLs)
	if len(known.OwnURLs) == 0 { // the recorded list is newer
		urls = append(urls, settings.Peers()...)
	}
	query := cluster.Query{PeerURLs: slices.Compact(slices.Sorted(slices.Values(urls))), Endpoints: endpoints, ClusterID: known.ClusterID, Quick: true}
	return Overview{cluster.Survey(ctx, settings, query), settings.OwnPeerURLs()}
}

// reached returns the settings that etcd can be reached with.
func (v *Volume) reached() (etcd.Settings, error) {
	settings, err := v.Launcher.Etcd()
	if err != nil {
		return v.etcd(true)
	} else if m, _ := v.memories.Load(v.Config.Name); settings.Embedder != "" && len(settings.ClientURLs) == 0 && m.Embedded.Source != "" {
		m.Embedded.Client = settings.Client
		return m.Embedded, nil
	}
	return settings, nil
}

// Overview also asks the peers that the node remembers.
func (v *Volume) Overview(ctx context.Context, endpoints ...string) (Overview, error) {
	settings, err := v.reached()
	if err != nil {
		return Overview{}, err
	}
	m, _ := v.marks.Load(v.Config.Name)
	return overview(ctx, settings, cmp.Or(m.Member, &marked{}), endpoints), nil
}

// CheckServes returns nil if the volume's etcd would take a write: it reads through a quorum, no
// alarm stands, and no member lacks data. For an error of which cluster.CannotAsk holds, that is not known.
func (v *Volume) CheckServes(ctx context.Context) error {
	settings, err := v.reached()
	if err != nil {
		return err
	}
	read := make(chan cluster.Status, 1)
	go func() { read <- cluster.ProbeOwn(ctx, settings) }()
	o, err := v.Overview(ctx)
	own := <-read
	if len(o.Alarms) == 0 { // only its metrics port may have told
		o.Alarms = own.ClusterAlarms
	}
	if warnings := o.Warnings(v.Config.Name); len(warnings) > 0 && warnings[0].Reason != CannotAsk {
		return errors.New(warnings[0].String())
	} else if own.Err != nil && own.MemberID == 0 && cluster.CannotAsk(o.Own().Status.Err) {
		return o.Own().Status.Err
	}
	return cmp.Or(err, own.Err)
}

// serves holds under an alarm too, which is no reason to undo a setup.
func serves(ctx context.Context, settings etcd.Settings) error {
	return cluster.ProbeOwn(ctx, settings).Err
}
