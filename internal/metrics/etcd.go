package metrics

import (
	"math"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/status"
)

// The series of a volume's etcd.

var (
	ageSeries      = series{"mountgate_backup_age_seconds", "The age of a volume's newest verified backup; +Inf if one is scheduled and there is none.", ""}
	everySeries    = series{"mountgate_backup_interval_seconds", "How often a volume's backup is scheduled.", ""}
	servesSeries   = series{"mountgate_etcd_serving", "1 if a volume's etcd would take a write; absent if it cannot be asked.", ""}
	votersSeries   = series{"mountgate_cluster_voters", "The voters of a volume's cluster.", ""}
	alarmSeries    = series{"mountgate_etcd_alarm", "1 while this alarm stands in a volume's cluster, whichever member it names.", "alarm"}
	lackingSeries  = series{"mountgate_cluster_members_lacking_data", "The members that serve without revisions which another has.", ""}
	unknownSeries  = series{"mountgate_cluster_unknown_members", "The voters that this node cannot ask.", ""}
	replacedSeries = series{"mountgate_cluster_replaced", "1 while a volume's etcd runs in a cluster of which a peer runs a restore.", ""}
	dbSeries       = series{"mountgate_etcd_database_bytes", "The size of the database of a volume's etcd.", ""}
	quotaSeries    = series{"mountgate_etcd_quota_bytes", "The size at which that stops every write; absent if it has no quota.", ""}
	spareSeries    = series{"mountgate_cluster_spare_members", "How many more voters can be lost; negative with no quorum.", ""}
)

type backups struct {
	newest time.Time
	every  time.Duration
}

// SetCluster records the last look at a volume's etcd, and its peers.
func (m *Metrics) SetCluster(volume string, o status.Overview) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clusters[volume] = o
}

// SetBackup records a volume's newest backup and its schedule. Either may be zero.
func (m *Metrics) SetBackup(volume string, newest time.Time, every time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.backups[volume] = backups{newest, every}
}

func (b backups) collect(e emitter) {
	if !b.newest.IsZero() {
		e.gauge(ageSeries, time.Since(b.newest).Seconds())
	} else if b.every > 0 {
		e.gauge(ageSeries, math.Inf(1))
	}
	if b.every > 0 {
		e.gauge(everySeries, b.every.Seconds())
	}
}

func collectCluster(e emitter, o status.Overview) {
	if own := o.Own(); !cluster.CannotAsk(own.Status.Err) {
		e.gauge(servesSeries, oneIf[own.Status.Err == nil && len(o.Alarms) == 0 && !own.LacksData])
	}
	if own := o.Own().Status; own.DBBytes > 0 {
		if e.gauge(dbSeries, float64(own.DBBytes)); own.Quota > 0 {
			e.gauge(quotaSeries, float64(own.Quota))
		}
	}
	voters, unknown, spare := o.Spare()
	if voters == 0 {
		return
	}
	lacking := slices.DeleteFunc(slices.Clone(o.Members), func(m cluster.Member) bool { return !m.LacksData })
	e.gauge(votersSeries, float64(voters))
	e.gauge(replacedSeries, oneIf[o.Successor.ClusterID != ""])
	e.gauge(unknownSeries, float64(unknown))
	e.gauge(lackingSeries, float64(len(lacking)))
	if unknown == 0 {
		e.gauge(spareSeries, float64(spare))
	}
	for _, kind := range etcd.AlarmKinds {
		e.gauge(alarmSeries, oneIf[slices.ContainsFunc(o.Alarms, func(a cluster.Alarm) bool { return a.Kind == kind })], kind)
	}
}
