// Package capture keeps every change of a running member: beside its backups, and from the leader's node in a remote store.
// It takes no lock that the gate needs. A store that is full, slow or away holds up only the goroutine that writes to it.
package capture

import (
	"context"
	"errors"
	"maps"
	"os"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/rebuild"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/words"
)

// Site is what a recorder is given. Each function is set.
type Site struct {
	// Backups has a schedule, which somebody runs. Changes are replayed on its snapshots.
	Backups *backup.Set
	Remote  history.Remote
	// Settings say how the member is reached just now.
	Settings func(context.Context) (etcd.Settings, error)
	// Rebuild returns what new machines would need, if anything.
	Rebuild func(etcd.Settings) ([]rebuild.File, error)
	// AwaitedMount is as in a backup.Request.
	AwaitedMount func(dir string) string
}

// Recorder is that of one member.
type Recorder struct {
	Site
	// These wake the loops: that of the directory, that which sends the newest changes, and that of the rest of the remote store.
	wakeLocal, wakeTail, wakeRemote chan struct{}
	// changed tells Publish that there may be news.
	changed chan struct{}

	mu sync.Mutex
	state
	troubles map[job]trouble
	// unreadable has the files of changes that could not be sent, and since when.
	unreadable map[string]time.Time
}

// state is what the loops tell each other.
type state struct {
	// timeline has no files. It is zero until the member has been seen to continue one.
	timeline history.Timeline
	// head is its last file of changes that is on disk, or the snapshot that it begins with.
	head history.File
	// member is nil while no watch runs.
	member   *cluster.Client
	settings etcd.Settings
	local    summary.Store
	remote   summary.Store
	// isSending means that the newest changes are on their way there.
	isSending bool
}

// New returns one that has yet to be run.
func New(site Site) *Recorder {
	r := &Recorder{
		Site: site, troubles: map[job]trouble{}, unreadable: map[string]time.Time{},
		wakeLocal: make(chan struct{}, 1), wakeTail: make(chan struct{}, 1), wakeRemote: make(chan struct{}, 1), changed: make(chan struct{}, 1),
	}
	r.local = summary.Store{URL: site.Backups.Schedule.Dir, BehindSince: time.Now()}
	if site.Remote.URL != "" {
		r.remote.URL = site.Remote.String()
	}
	return r
}

// Run returns when ctx ends, unless the directory hangs.
func (r *Recorder) Run(ctx context.Context) {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(30) // most of the heap is buffers, which cost the collector nothing to scan
	}
	go r.tendDirectory(ctx)
	if r.Remote.URL != "" {
		go (&tail{uploader: uploader{Recorder: r}}).run(ctx)
		go (&upkeep{uploader: uploader{Recorder: r}}).run(ctx)
	}
	r.follow(ctx)
}

func (r *Recorder) now() state {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.state
}

func (r *Recorder) change(do func(*state)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	do(&r.state)
	retry.Wake(r.changed)
}

// errNotYet is a wait that is no fault of the history's, such as for an etcd that is down. The rest of status tells of it.
var errNotYet = errors.New("not yet")

// directory lists this node's files.
func (r *Recorder) directory(ctx context.Context) (*history.Reader, error) {
	node := r.Backups.Node()
	if node == "" {
		return nil, errNotYet
	} else if saved, _ := r.Backups.List(); len(saved) == 0 {
		return nil, errNotYet
	}
	reader := &history.Reader{Store: store.Dir(r.Backups.Schedule.Dir), Only: backup.HistoryFolder(r.Backups.Volume, node)}
	return reader, reader.List(ctx)
}

// job is one that can fail by itself.
type job int

const (
	capturing job = iota
	tidying
	proving
	sending
	keeping
	keyProof
)

type trouble struct {
	text  string
	since time.Time
}

// note keeps how a job has ended, and logs each new error once.
func (r *Recorder) note(j job, err error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer retry.Wake(r.changed)
	before, had := r.troubles[j]
	if err == nil || errors.Is(err, errNotYet) || errors.Is(err, context.Canceled) {
		delete(r.troubles, j)
		return
	} else if !had {
		before.since = time.Now()
	}
	if r.troubles[j] = (trouble{words.OneLine(err), before.since}); !had {
		klog.InfoS("History: "+r.warningOf(j, words.OneLine(err)).Found, "volume", r.Backups.Volume)
	}
}

// The warnings about history.
const (
	NotCaptured  = "HistoryNotCaptured"
	TrialFailed  = "HistoryTrialFailed"
	RemoteFailed = "HistoryRemoteFailed"
	KeyUnproved  = "HistoryKeyUnproved"
)

func (r *Recorder) warningOf(j job, cause string) summary.Warning {
	const triedAgain = "Fix the cause; it is retried automatically, and catches up"
	switch j {
	case capturing:
		return summary.Warning{Reason: NotCaptured, Found: "no change is being kept: " + cause, Next: triedAgain}
	case tidying:
		return summary.Warning{Reason: NotCaptured, Found: "old changes cannot be merged or deleted: " + cause, Next: triedAgain}
	case proving:
		return summary.Warning{Reason: TrialFailed, Found: "the last trial restore has failed: " + cause, Next: "The next begins with a new snapshot. To see what is damaged, run: " + r.Backups.Command("history verify")}
	case sending:
		return summary.Warning{Reason: RemoteFailed, Found: fmtRemote("changes do not reach", r.Remote, cause), Next: triedAgain}
	case keeping:
		return summary.Warning{Reason: RemoteFailed, Found: fmtRemote("snapshots cannot be kept in", r.Remote, cause), Next: triedAgain}
	}
	return summary.Warning{Reason: KeyUnproved, Found: cause, Next: "A wrong key must be found now, and not during a restore. Run: " + r.Backups.Command("history verify", "--from", "remote", "--identity", "KEY_FILE")}
}

func fmtRemote(what string, remote history.Remote, cause string) string {
	return what + " " + remote.String() + ": " + cause
}

// A restart of etcd or an election takes less than brief, and a store that is behind for longer than slow is worth a warning.
const brief, slow = 5 * time.Second, time.Minute

// Status touches no store.
func (r *Recorder) Status() summary.Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	s, troubles := summary.Status{Time: time.Now(), Local: r.local, Remote: r.remote}, maps.Clone(r.troubles)
	for j, behind := range map[job]summary.Store{capturing: s.Local, sending: s.Remote} {
		if _, has := troubles[j]; !has && r.member != nil && behind.Lag(s.Time) > slow {
			troubles[j] = trouble{"it is over a minute behind, so it is slow or hangs", behind.BehindSince}
		}
	}
	for _, j := range slices.Sorted(maps.Keys(troubles)) {
		w := r.warningOf(j, troubles[j].text)
		mayPass := (j == capturing || j == sending) && s.Time.Sub(troubles[j].since) < brief
		if !mayPass && !slices.ContainsFunc(s.Warnings, func(other summary.Warning) bool { return other.Reason == w.Reason }) {
			s.Warnings = append(s.Warnings, w)
		}
	}
	return s
}

// extend adds changes that have just been stored to what the last listing has shown.
func extend(s *summary.Store, f history.File) {
	t := &s.Timeline
	if last := len(t.Spans) - 1; last >= 0 && f.Has(t.Spans[last].Last+1) {
		t.Spans = slices.Clone(t.Spans)
		t.Spans[last].Last, t.Spans[last].To, t.Bytes = f.Last, f.To, t.Bytes+f.Size
	}
}

// show takes a listing, which may be older than what extend has been told.
func show(s *summary.Store, t history.Timeline) {
	known := s.Timeline
	if s.Timeline = t.Summary(); known.ID == t.ID && len(known.Spans) > 0 && time.Since(known.Window().To) < brief {
		last := known.Spans[len(known.Spans)-1]
		extend(s, history.File{First: last.First, Last: last.Last, To: last.To})
	}
}

func (r *Recorder) wakeAll() {
	retry.Wake(r.wakeLocal)
	retry.Wake(r.wakeTail)
	retry.Wake(r.wakeRemote)
}
