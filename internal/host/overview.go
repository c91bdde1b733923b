package host

import (
	"cmp"
	"context"
	"errors"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/host/install"
	"github.com/mountgate/mountgate/internal/linux/durable"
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

func (h *Host) addressFile() string { return filepath.Join(h.dir, "metrics-address") }

// noteAddress lets status --cluster find the other nodes' daemons, which are taken to have the same port.
func (h *Host) noteAddress(address string) {
	err := durable.Remove(h.addressFile())
	if address != "" {
		err = durable.WriteFile(h.addressFile(), h.dir, []byte(address), 0o600)
	}
	if err != nil {
		klog.V(1).ErrorS(err, "Cannot record the metrics address")
	}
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

// gatesWithin is how long the other daemons have, after the members have had theirs.
const gatesWithin = 300 * time.Millisecond

// Clusters shows the cluster of each gated etcd or, with none, of the one that a setup would find. here gives this node's status.
func (h *Host) Clusters(ctx context.Context, endpoints []string, here func() status.Document) (all []status.Cluster, errs error) {
	address, _ := os.ReadFile(h.addressFile())
	_, port, _ := net.SplitHostPort(string(address))
	show := func(o status.Overview, volume string) status.Cluster {
		ctx, stop := context.WithTimeout(ctx, gatesWithin)
		defer stop()
		return status.ClusterOf(o, volume, func(m cluster.Member, local bool) (d status.Document) {
			if u, err := url.Parse(append(m.PeerURLs, "")[0]); err == nil && port != "" {
				d, _ = status.Fetch(ctx, net.JoinHostPort(u.Hostname(), port)) // the column stays empty
			}
			if local && d.HostVolumes == nil {
				return here()
			}
			return d
		})
	}
	if len(h.volumes) == 0 {
		found, err := install.Discover("", "")
		if err != nil || found.Source == "" {
			return nil, cmp.Or(err, errors.New("no etcd is known on this node; run this on one that has a member"))
		}
		return []status.Cluster{show(status.OverviewOf(ctx, found.Settings, record.Member{}, endpoints...), "")}, nil
	}
	var mu sync.Mutex
	h.each(func(v Volume) {
		if h.member(v).Home().Config.Name != v.Name { // it has only the log
			return
		}
		o, err := h.member(v).Overview(ctx, endpoints...)
		c := show(o, v.Name)
		c.OwnGateOnly = port == ""
		mu.Lock()
		defer mu.Unlock()
		if errs = errors.Join(errs, err); err == nil {
			all = append(all, c)
		}
	})
	slices.SortFunc(all, func(a, b status.Cluster) int { return strings.Compare(a.ClusterID, b.ClusterID) })
	return all, errs
}
