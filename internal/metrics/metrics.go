// Package metrics exports the gate's work to Prometheus, for both front ends.
package metrics

import (
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Metrics holds every series.
type Metrics struct {
	calls    *prometheus.CounterVec
	latency  *prometheus.HistogramVec
	refusals *prometheus.CounterVec
	probes   *prometheus.HistogramVec

	mu       sync.Mutex
	volumes  []mounter.Report
	probed   map[string]bool // the volumes that have a series in probes
	backups  map[string]backups
	clusters map[string]Cluster
}

var (
	stateDesc   = prometheus.NewDesc("mountgate_volume_state", "1 for the state that a volume's gate is in, and 0 for the others.", []string{"volume", "state"}, nil)
	shutDesc    = prometheus.NewDesc("mountgate_volume_refusal", "1 for the reason that a volume's gate is shut.", []string{"volume", "reason"}, nil)
	warningDesc = prometheus.NewDesc("mountgate_volume_warning", "1 for each warning on a volume.", []string{"volume", "reason"}, nil)
	verdictDesc = prometheus.NewDesc("mountgate_member_verdict", "1 for the verdict on a volume's member, held or not, and 0 for the others.", []string{"volume", "verdict"}, nil)
	freeDesc    = prometheus.NewDesc("mountgate_volume_free_bytes", "Free space on a staged volume.", []string{"volume"}, nil)
)

// New registers the series with r, which may be nil.
func New(r prometheus.Registerer) *Metrics {
	with := promauto.With(r)
	m := &Metrics{
		probed: map[string]bool{}, backups: map[string]backups{}, clusters: map[string]Cluster{},
		calls: with.NewCounterVec(prometheus.CounterOpts{
			Name: "mountgate_calls_total", Help: "CSI calls, by method and gRPC code.",
		}, []string{"method", "code"}),
		latency: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "mountgate_call_duration_seconds", Help: "How long CSI calls take.", Buckets: prometheus.ExponentialBuckets(0.001, 4, 10),
		}, []string{"method"}),
		refusals: with.NewCounterVec(prometheus.CounterOpts{
			Name: "mountgate_refusals_total", Help: "Refusals, by reason.",
		}, []string{"reason"}),
		probes: with.NewHistogramVec(prometheus.HistogramOpts{
			Name: "mountgate_probe_duration_seconds", Help: "How long a write and its fsync take on a volume.",
			Buckets: []float64{.0005, .001, .002, .005, .01, .025, .1, .5, 2.5},
		}, []string{"volume"}),
	}
	if r != nil {
		r.MustRegister(prometheus.CollectorFunc(m.collect))
	}
	return m
}

// Called counts a CSI call.
func (m *Metrics) Called(method, code string, took time.Duration) {
	m.calls.WithLabelValues(method, code).Inc()
	m.latency.WithLabelValues(method).Observe(took.Seconds())
}

// Refused counts a refusal.
func (m *Metrics) Refused(r *mounter.Refusal) { m.refusals.WithLabelValues(string(r.Reason)).Inc() }

// Probed times a write probe.
func (m *Metrics) Probed(volume string, took time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.probed[volume] = true
	m.probes.WithLabelValues(volume).Observe(took.Seconds())
}

// SetVolumes replaces the per-volume series, so that a deleted volume leaves none.
func (m *Metrics) SetVolumes(reports []mounter.Report) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.volumes = reports
	for volume := range m.probed {
		if !slices.ContainsFunc(reports, func(r mounter.Report) bool { return r.ID == volume }) {
			m.probes.DeleteLabelValues(volume)
			delete(m.probed, volume)
		}
	}
}

func (m *Metrics) collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.volumes {
		collectVolume(out, r)
	}
	for volume, c := range m.clusters {
		c.collect(out, volume)
	}
	for volume, b := range m.backups {
		b.collect(out, volume)
	}
}

func collectVolume(out chan<- prometheus.Metric, r mounter.Report) {
	for _, state := range []mounter.State{mounter.StateIdle, mounter.StateStaged, mounter.StateOpen, mounter.StateShut} {
		out <- gauge(stateDesc, oneIf[state == r.State], r.ID, string(state))
	}
	reasons := map[mounter.Reason]bool{}
	for _, w := range r.Warnings {
		reasons[w.Reason] = true
	}
	for reason := range reasons {
		out <- gauge(warningDesc, 1, r.ID, string(reason))
	}
	if r.Refusal != nil {
		reasons[r.Refusal.Reason] = true
		out <- gauge(shutDesc, 1, r.ID, string(r.Refusal.Reason))
	}
	for _, loss := range verdict.Losses {
		out <- gauge(verdictDesc, oneIf[reasons[loss]], r.ID, string(loss))
	}
	if r.Usage != nil {
		out <- gauge(freeDesc, float64(r.Usage.FreeBytes), r.ID)
	}
}

func gauge(desc *prometheus.Desc, value float64, labels ...string) prometheus.Metric {
	return prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
}

var oneIf = map[bool]float64{true: 1}
