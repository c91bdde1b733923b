// Package metrics exports the gate's work to Prometheus, for both front ends.
package metrics

import (
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Metrics holds every series.
type Metrics struct {
	calls    *prometheus.CounterVec
	latency  *prometheus.HistogramVec
	refusals *prometheus.CounterVec
	probes   *prometheus.HistogramVec

	mu        sync.Mutex
	volumes   []mounter.Report
	probed    map[string]bool // the volumes that have a series in probes
	backups   map[string]backups
	clusters  map[string]status.Overview
	histories map[string]summary.Status
}

var (
	stateSeries   = series{"mountgate_volume_state", "1 for the state that a volume's gate is in, and 0 for the others.", "state"}
	shutSeries    = series{"mountgate_volume_refusal", "1 for the reason that a volume's gate is shut.", "reason"}
	warningSeries = series{"mountgate_volume_warning", "1 for each warning on a volume.", "reason"}
	verdictSeries = series{"mountgate_member_verdict", "1 for the verdict on a volume's member, held or not, and 0 for the others.", "verdict"}
	freeSeries    = series{"mountgate_volume_free_bytes", "Free space on a staged volume.", ""}
)

// New registers the series with r, which may be nil.
func New(r prometheus.Registerer) *Metrics {
	with := promauto.With(r)
	m := &Metrics{
		probed: map[string]bool{}, backups: map[string]backups{}, clusters: map[string]status.Overview{}, histories: map[string]summary.Status{},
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

func collectVolume(e emitter, r mounter.Report) {
	for _, state := range []mounter.State{mounter.StateIdle, mounter.StateStaged, mounter.StateOpen, mounter.StateShut} {
		e.gauge(stateSeries, oneIf[state == r.State], string(state))
	}
	reasons := map[mounter.Reason]bool{}
	for _, w := range r.Warnings {
		reasons[w.Reason] = true
	}
	for reason := range reasons {
		e.gauge(warningSeries, 1, string(reason))
	}
	if r.Refusal != nil {
		reasons[r.Refusal.Reason] = true
		e.gauge(shutSeries, 1, string(r.Refusal.Reason))
	}
	for _, loss := range verdict.Losses {
		e.gauge(verdictSeries, oneIf[reasons[loss]], string(loss))
	}
	if r.Usage != nil {
		e.gauge(freeSeries, float64(r.Usage.FreeBytes))
	}
}

var oneIf = map[bool]float64{true: 1}

// series is a gauge of each volume. label names one more, or is "".
type series struct{ name, help, label string }

// emitter sends the gauges of one volume.
type emitter struct {
	out    chan<- prometheus.Metric
	labels prometheus.Labels
}

func (e emitter) gauge(s series, value float64, label ...string) {
	desc := prometheus.NewDesc(s.name, s.help, []string{s.label}[:len(label)], e.labels)
	e.out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, label...)
}

func (m *Metrics) collect(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, r := range m.volumes {
		e := emitter{out, prometheus.Labels{"volume": r.ID}}
		if namespace, claim, known := strings.Cut(r.Claim, "/"); known {
			e.labels["namespace"], e.labels["claim"] = namespace, claim
		}
		collectVolume(e, r)
		if c, known := m.clusters[r.ID]; known {
			collectCluster(e, c)
		}
		m.backups[r.ID].collect(e)
		collectHistory(e, m.histories[r.ID])
	}
}
