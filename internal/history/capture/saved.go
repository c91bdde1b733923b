package capture

import (
	"context"
	"path/filepath"
	"reflect"
	"time"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/retry"
	statefile "github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// How the history stands, for a process that must touch no store.

type savedStatus struct {
	statefile.Header
	Status summary.Status `json:"status"`
}

func statusFiles(stateDir string) statefile.Store[savedStatus, *savedStatus] {
	return statefile.Store[savedStatus, *savedStatus]{Dir: filepath.Join(stateDir, "history")}
}

// While changes come it is saved every saveEvery, and else every refreshEvery.
const saveEvery, refreshEvery = 10 * time.Second, time.Minute

// Publish tells of the status as it changes, and keeps it where Load finds it, until ctx ends.
func (r *Recorder) Publish(ctx context.Context, tell func(summary.Status)) {
	var saved summary.Status
	retry.Every(ctx, time.Second, func() {
		now := r.Status()
		tell(now)
		age := now.Time.Sub(saved.Time)
		isNews := !reflect.DeepEqual(outline(now), outline(saved))
		hasMoved := !reflect.DeepEqual([]summary.Store{now.Local, now.Remote}, []summary.Store{saved.Local, saved.Remote})
		if isNews || hasMoved && age > saveEvery || age > refreshEvery {
			saved = now
			_ = statusFiles(r.Backups.StateDir).Save(&savedStatus{statefile.Header{ID: r.Backups.Volume}, now}) // a pass warns of a disk that takes no write
		}
		if now.Local.BehindSince.IsZero() && now.Remote.BehindSince.IsZero() { // else the lag grows, and may become a warning
			retry.SleepOrWake(ctx, saveEvery, r.changed)
		}
	})
}

// gist is what must not wait to be told.
type gist struct {
	warnings []summary.Warning
	stores   [2]storeGist
}

type storeGist struct {
	timeline string
	spans    int
	proved   time.Time
	isBehind bool
}

func outline(s summary.Status) gist {
	g := gist{warnings: s.Warnings}
	for i, store := range []summary.Store{s.Local, s.Remote} {
		g.stores[i] = storeGist{store.Timeline.ID, len(store.Timeline.Spans), store.Timeline.Proved, store.Lag(s.Time) > brief}
	}
	return g
}

// Load returns what a volume's recorder has last published, or a zero status.
func Load(stateDir, volume string) summary.Status {
	file, _ := statusFiles(stateDir).Load(volume) // the next save replaces one that is damaged
	s := file.Status
	if !s.Time.IsZero() && time.Since(s.Time) > 2*refreshEvery {
		s.Warnings = []summary.Warning{{Reason: NotCaptured, Found: "no change is being kept, because the daemon does not run", Next: "Run: systemctl start mountgate"}}
		s.Local.BehindSince, s.Remote.BehindSince = s.Time, s.Time
		s.Time = time.Now()
	}
	return s
}

// Describe adds a status to a volume's report.
func Describe(r *mounter.Report, s summary.Status) {
	for _, store := range []summary.Store{s.Local, s.Remote} {
		if store.Lag(s.Time) <= brief { // that has passed by now, or the status would have been saved again
			store.BehindSince = time.Time{}
		}
		if store.URL != "" {
			r.Checks = append(r.Checks, mounter.Check{Name: "history", OK: true, Detail: store.Describe(time.Now())})
		}
	}
	for _, w := range s.Warnings {
		r.Warn(mounter.Reason(w.Reason), w.Found, w.Next)
	}
}
