package metrics

import (
	"math"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/mountgate/mountgate/internal/etcd"
)

// The series of a host volume's etcd.

var (
	ageDesc     = prometheus.NewDesc("mountgate_backup_age_seconds", "The age of a volume's newest verified backup; +Inf if one is scheduled and there is none.", []string{"volume"}, nil)
	everyDesc   = prometheus.NewDesc("mountgate_backup_interval_seconds", "How often a volume's backup is scheduled.", []string{"volume"}, nil)
	servesDesc  = prometheus.NewDesc("mountgate_etcd_serving", "1 if a host volume's etcd would take a write; absent if it cannot be asked.", []string{"volume"}, nil)
	votersDesc  = prometheus.NewDesc("mountgate_cluster_voters", "The voters of a host volume's cluster.", []string{"volume"}, nil)
	alarmDesc   = prometheus.NewDesc("mountgate_etcd_alarm", "1 while this alarm stands in a host volume's cluster, whichever member it names.", []string{"volume", "alarm"}, nil)
	lackingDesc = prometheus.NewDesc("mountgate_cluster_members_lacking_data", "The members that serve without revisions which another has.", []string{"volume"}, nil)
	unknownDesc = prometheus.NewDesc("mountgate_cluster_unknown_members", "The voters that this node cannot ask.", []string{"volume"}, nil)
	spareDesc   = prometheus.NewDesc("mountgate_cluster_spare_members", "How many more voters can be lost; negative with no quorum.", []string{"volume"}, nil)
)

type backups struct {
	newest time.Time
	every  time.Duration
}

// Cluster is a volume's etcd, and its peers. With no Voters, they are not known.
type Cluster struct {
	// CannotAsk means that Serves is not known.
	Serves, CannotAsk bool
	// With Unknown voters, Spare is not known.
	Voters, Unknown, Spare, Lacking int
	Alarms                          []string
}

// SetCluster records the last look at it.
func (m *Metrics) SetCluster(volume string, c Cluster) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.clusters[volume] = c
}

// SetBackup records a volume's newest backup and its schedule. Either may be zero.
func (m *Metrics) SetBackup(volume string, newest time.Time, every time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.backups[volume] = backups{newest, every}
}

func (b backups) collect(out chan<- prometheus.Metric, volume string) {
	if !b.newest.IsZero() {
		out <- gauge(ageDesc, time.Since(b.newest).Seconds(), volume)
	} else if b.every > 0 {
		out <- gauge(ageDesc, math.Inf(1), volume)
	}
	if b.every > 0 {
		out <- gauge(everyDesc, b.every.Seconds(), volume)
	}
}

func (c Cluster) collect(out chan<- prometheus.Metric, volume string) {
	if !c.CannotAsk {
		out <- gauge(servesDesc, oneIf[c.Serves], volume)
	}
	if c.Voters == 0 {
		return
	}
	out <- gauge(votersDesc, float64(c.Voters), volume)
	out <- gauge(unknownDesc, float64(c.Unknown), volume)
	out <- gauge(lackingDesc, float64(c.Lacking), volume)
	if c.Unknown == 0 {
		out <- gauge(spareDesc, float64(c.Spare), volume)
	}
	for _, kind := range etcd.AlarmKinds {
		out <- gauge(alarmDesc, oneIf[slices.Contains(c.Alarms, kind)], volume, kind)
	}
}
