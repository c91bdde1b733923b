package host

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/host/install"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What the node knows beyond its own gates.

func (h *Host) measureCluster(ctx context.Context, v Volume) {
	o, _ := h.member(v).Overview(ctx) // an etcd that is not known does not serve
	h.metrics.SetCluster(v.Name, o)
}

// AddClusterWarnings asks the cluster of each volume whose etcd runs.
func (h *Host) AddClusterWarnings(ctx context.Context, reports []mounter.Report) {
	var asking sync.WaitGroup
	for i, r := range reports {
		v, found := h.Find(r.ID)
		if !found || r.Warns(mounter.ProbeHangs) || r.Member == nil || !r.Member.Running || h.member(v).Home().Config.Name != v.Name {
			continue
		}
		asking.Go(func() {
			o, _ := h.member(v).Overview(ctx) // the report says that etcd's settings are not known
			reports[i].Warnings = slices.Concat(r.Warnings, o.Warnings(v.Name))
		})
	}
	asking.Wait()
}

// Document adds the newest backups and the histories to the volumes' reports.
func (h *Host) Document(reports []mounter.Report) status.Document {
	d := status.Document{Volumes: []mounter.Report{}, HostVolumes: reports}
	for _, v := range h.volumes {
		if newest := h.member(v).Backups.Newest(); !newest.IsZero() {
			d.Backups = append(d.Backups, status.Backup{Volume: v.Name, Time: newest})
		}
		if history := h.member(v).History(); !history.Time.IsZero() {
			d.Histories = append(d.Histories, status.History{Volume: v.Name, Status: history})
		}
	}
	return d
}

// CheckServes returns nil if a volume's etcd would take a write.
func (h *Host) CheckServes(ctx context.Context, name string) error {
	v, _ := h.Find(name)
	return h.member(v).CheckServes(ctx)
}

// clustersWithin leaves the other daemons the time that the members have not needed.
const clustersWithin = 2750 * time.Millisecond

// Clusters shows the cluster of each gated etcd or, with none, of the one that a setup would find. here gives this node's status.
func (h *Host) Clusters(ctx context.Context, endpoints []string, here func() status.Document) (all []status.Cluster, errs error) {
	deadline := time.Now().Add(clustersWithin)
	show := func(o status.Overview, s etcd.Settings, volume string) status.Cluster {
		ctx, stop := context.WithDeadline(ctx, deadline)
		defer stop()
		return status.ClusterOf(o, volume, func(m cluster.Member, local bool) status.Document {
			d := h.askDaemon(ctx, s, m)
			if local && d.HostVolumes == nil {
				return here()
			} else if local {
				d.Events, _ = h.log.Events() // the metrics port has none
			}
			return d
		})
	}
	if len(h.volumes) == 0 {
		found, err := install.Discover("", "")
		if err != nil || found.Source == "" {
			return nil, cmp.Or(err, errors.New("no etcd is known on this node; run this on one that has a member"))
		}
		return []status.Cluster{show(status.OverviewOf(ctx, found.Settings, record.Member{}, endpoints...), found.Settings, "")}, nil
	}
	var mu sync.Mutex
	h.each(func(v Volume) {
		if h.member(v).Home().Config.Name != v.Name { // it has only the log
			return
		}
		o, err := h.member(v).Overview(ctx, endpoints...)
		settings, _ := h.member(v).Settings(ctx) // the overview has that error
		c := show(o, settings, v.Name)
		c.HowToSeeGates = h.howToSeeGates(settings)
		mu.Lock()
		defer mu.Unlock()
		if errs = errors.Join(errs, err); err == nil {
			all = append(all, c)
		}
	})
	slices.SortFunc(all, func(a, b status.Cluster) int { return strings.Compare(a.ClusterID, b.ClusterID) })
	return all, errs
}
