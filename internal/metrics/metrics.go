// Package metrics exports the gate's work to Prometheus, for both front ends.
package metrics

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"net/http"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/member"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Metrics holds every series.
type Metrics struct {
	calls    *prometheus.CounterVec
	latency  *prometheus.HistogramVec
	refusals *prometheus.CounterVec
	probes   *prometheus.HistogramVec
	volumes  atomic.Pointer[[]mounter.Report]

	mu      sync.Mutex
	probed  map[string]bool // the volumes that have a series in probes
	backups map[string]backups
}

type backups struct {
	newest time.Time
	every  time.Duration
}

var (
	stateDesc   = prometheus.NewDesc("mountgate_volume_state", "1 for the state that a volume's gate is in, and 0 for the others.", []string{"volume", "state"}, nil)
	shutDesc    = prometheus.NewDesc("mountgate_volume_refusal", "1 for the reason that a volume's gate is shut.", []string{"volume", "reason"}, nil)
	warningDesc = prometheus.NewDesc("mountgate_volume_warning", "1 for each warning on a volume.", []string{"volume", "reason"}, nil)
	verdictDesc = prometheus.NewDesc("mountgate_member_verdict", "1 for the verdict on a volume's member, held or not, and 0 for the others.", []string{"volume", "verdict"}, nil)
	ageDesc     = prometheus.NewDesc("mountgate_backup_age_seconds", "The age of a volume's newest verified backup; +Inf if one is scheduled and there is none.", []string{"volume"}, nil)
	everyDesc   = prometheus.NewDesc("mountgate_backup_interval_seconds", "How often a volume's backup is scheduled.", []string{"volume"}, nil)
	freeDesc    = prometheus.NewDesc("mountgate_volume_free_bytes", "Free space on a staged volume.", []string{"volume"}, nil)
)

// New registers the series with r, which may be nil.
func New(r prometheus.Registerer) *Metrics {
	with := promauto.With(r)
	m := &Metrics{
		probed: map[string]bool{}, backups: map[string]backups{},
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
		r.MustRegister(prometheus.CollectorFunc(m.collectVolumes), prometheus.CollectorFunc(m.collectBackups))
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
	m.volumes.Store(&reports)
	m.mu.Lock()
	defer m.mu.Unlock()
	for volume := range m.probed {
		if !slices.ContainsFunc(reports, func(r mounter.Report) bool { return r.ID == volume }) {
			m.probes.DeleteLabelValues(volume)
			delete(m.probed, volume)
		}
	}
}

func (m *Metrics) collectVolumes(out chan<- prometheus.Metric) {
	reports := m.volumes.Load()
	if reports == nil {
		return
	}
	gauge := func(desc *prometheus.Desc, value float64, labels ...string) {
		out <- prometheus.MustNewConstMetric(desc, prometheus.GaugeValue, value, labels...)
	}
	for _, r := range *reports {
		for _, state := range []mounter.State{mounter.StateIdle, mounter.StateStaged, mounter.StateOpen, mounter.StateShut} {
			value := 0.0
			if state == r.State {
				value = 1
			}
			gauge(stateDesc, value, r.ID, string(state))
		}
		if r.Refusal != nil {
			gauge(shutDesc, 1, r.ID, string(r.Refusal.Reason))
		}
		warned := map[mounter.Reason]bool{}
		for _, w := range r.Warnings {
			if !warned[w.Reason] {
				warned[w.Reason] = true
				gauge(warningDesc, 1, r.ID, string(w.Reason))
			}
		}
		for _, verdict := range member.Verdicts {
			value := 0.0
			if warned[verdict] || r.Refusal != nil && r.Refusal.Reason == verdict {
				value = 1
			}
			gauge(verdictDesc, value, r.ID, string(verdict))
		}
		if r.Usage != nil {
			gauge(freeDesc, float64(r.Usage.FreeBytes), r.ID)
		}
	}
}

// SetBackup records a volume's newest backup and its schedule. Either may be zero.
func (m *Metrics) SetBackup(volume string, newest time.Time, every time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.backups[volume] = backups{newest, every}
}

func (m *Metrics) collectBackups(out chan<- prometheus.Metric) {
	m.mu.Lock()
	defer m.mu.Unlock()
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

// Serve answers /metrics and /healthz at address until ctx ends, and returns
// the registry that it serves. An empty address serves nothing.
func Serve(ctx context.Context, address string) (prometheus.Registerer, error) {
	registry := prometheus.NewRegistry()
	if address == "" {
		return registry, nil
	}
	registry.MustRegister(collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("serve metrics: %w; choose another --metrics-address", err)
	}
	mux := http.NewServeMux()
	mux.Handle("/metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{DisableCompression: true}))
	mux.HandleFunc("/healthz", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprintln(w, "ok") })
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			klog.ErrorS(err, "The metrics server stopped")
		}
	}()
	return registry, nil
}
