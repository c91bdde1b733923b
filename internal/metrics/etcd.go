package metrics

import (
	"math"
	"time"

	"github.com/prometheus/client_golang/prometheus"
)

// The series of a host volume's etcd.

var (
	ageDesc    = prometheus.NewDesc("mountgate_backup_age_seconds", "The age of a volume's newest verified backup; +Inf if one is scheduled and there is none.", []string{"volume"}, nil)
	everyDesc  = prometheus.NewDesc("mountgate_backup_interval_seconds", "How often a volume's backup is scheduled.", []string{"volume"}, nil)
	servesDesc = prometheus.NewDesc("mountgate_etcd_serving", "1 if a host volume's etcd answers, and has a leader.", []string{"volume"}, nil)
	votersDesc = prometheus.NewDesc("mountgate_cluster_voters", "The voters of a host volume's cluster.", []string{"volume"}, nil)
	spareDesc  = prometheus.NewDesc("mountgate_cluster_spare_members", "How many more of them can be lost; negative with no quorum.", []string{"volume"}, nil)
)

type backups struct {
	newest time.Time
	every  time.Duration
}

// Cluster is a volume's etcd, and its peers. With no Voters, they are not known.
type Cluster struct {
	Serves        bool
	Voters, Spare int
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

func (m *Metrics) collectEtcds(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for volume, c := range m.clusters {
		out <- prometheus.MustNewConstMetric(servesDesc, prometheus.GaugeValue, map[bool]float64{true: 1}[c.Serves], volume)
		if c.Voters > 0 {
			out <- prometheus.MustNewConstMetric(votersDesc, prometheus.GaugeValue, float64(c.Voters), volume)
			out <- prometheus.MustNewConstMetric(spareDesc, prometheus.GaugeValue, float64(c.Spare), volume)
		}
	}
	for volume, b := range m.backups {
		age := math.Inf(1)
		if !b.newest.IsZero() {
			age = time.Since(b.newest).Seconds()
		}
		if b != (backups{}) {
			out <- prometheus.MustNewConstMetric(ageDesc, prometheus.GaugeValue, age, volume)
		}
		if b.every > 0 {
			out <- prometheus.MustNewConstMetric(everyDesc, prometheus.GaugeValue, b.every.Seconds(), volume)
		}
	}
}
