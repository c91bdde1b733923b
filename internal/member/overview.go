package member

import (
	"cmp"
	"context"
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

// Serves reports whether that member does.
func (o Overview) Serves() bool {
	return slices.ContainsFunc(o.Members, func(m cluster.Member) bool { return m.At(o.OwnURLs) && m.Status.Err == nil })
}

// OverviewOf goes by etcd's settings alone.
func OverviewOf(ctx context.Context, settings etcd.Settings) Overview {
	return overview(ctx, settings, &marked{})
}

func overview(ctx context.Context, settings etcd.Settings, known *marked) Overview {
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
	return Overview{cluster.Glance(ctx, settings, slices.Compact(slices.Sorted(slices.Values(urls))), known.ClusterID), settings.OwnPeerURLs()}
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
func (v *Volume) Overview(ctx context.Context) (Overview, error) {
	settings, err := v.reached()
	if err != nil {
		return Overview{}, err
	}
	m, _ := v.marks.Load(v.Config.Name)
	return overview(ctx, settings, cmp.Or(m.Member, &marked{})), nil
}

// CheckServes reads through the volume's etcd, which takes a quorum.
func (v *Volume) CheckServes(ctx context.Context) error {
	settings, err := v.reached()
	if err != nil {
		return err
	}
	return serves(ctx, settings)
}

func serves(ctx context.Context, settings etcd.Settings) error {
	return cluster.ProbeOwn(ctx, settings).Err
}
