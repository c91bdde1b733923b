package metrics

import (
	"math"
	"time"

	"github.com/mountgate/mountgate/internal/moment/summary"
)

// The series of a volume's history. The label store is local or remote.
var (
	oldestSeries = series{"mountgate_history_oldest_timestamp_seconds", "The earliest moment that can be restored from a store.", "store"}
	newestSeries = series{"mountgate_history_newest_timestamp_seconds", "The latest moment that can be restored from a store.", "store"}
	lagSeries    = series{"mountgate_history_lag_seconds", "For how long a store has lacked changes that etcd has made.", "store"}
	gapsSeries   = series{"mountgate_history_gaps", "The stretches between those two moments that cannot be restored.", "store"}
	bytesSeries  = series{"mountgate_history_bytes", "The size of the snapshots and changes of a store's present timeline.", "store"}
	proofSeries  = series{"mountgate_history_proof_age_seconds", "The time since a trial restore last gave etcd's own hash; +Inf if none has.", "store"}
)

// SetHistory records how a volume's history stands.
func (m *Metrics) SetHistory(volume string, s summary.Status) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.histories[volume] = s
}

func collectHistory(e emitter, status summary.Status) {
	for label, s := range map[string]summary.Store{"local": status.Local, "remote": status.Remote} {
		if s.URL == "" {
			continue
		}
		t, proofAge := s.Timeline, math.Inf(1)
		if !t.Proved.IsZero() {
			proofAge = time.Since(t.Proved).Seconds()
		}
		e.gauge(lagSeries, s.Lag(status.Time).Seconds(), label)
		e.gauge(proofSeries, proofAge, label)
		if window := t.Window(); window.First != 0 {
			e.gauge(oldestSeries, float64(window.From.Unix()), label)
			e.gauge(newestSeries, float64(window.To.Unix()), label)
			e.gauge(gapsSeries, float64(t.Gaps()), label)
			e.gauge(bytesSeries, float64(t.Bytes), label)
		}
	}
}
