package capture

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/retry"
)

// One unfiltered watch, cut into files between revisions. What is not on disk yet, etcd still has: any error begins anew.

const (
	// A batch is stored this long after its first write, or once it has this many compressed bytes.
	flushAfter, flushBytes = 500 * time.Millisecond, 1 << 20
	// A watch that has not been read for stalledAfter has writes waiting whose times are not known.
	stalledAfter = 6 * time.Second
	// lookEvery is how often the member's database is asked for what no watch tells. An idle watch wakes no more often.
	lookEvery = 3 * time.Second
)

// snapshotsApart keeps a cluster whose history breaks again and again from pushing all older snapshots out.
var snapshotsApart = wait.Backoff{Duration: 5 * time.Second, Factor: 2, Cap: 10 * time.Minute, Steps: math.MaxInt}

// asker asks the schedule for a snapshot.
type asker struct {
	backups        *backup.Set
	delays         wait.Backoff
	next, reminded time.Time
}

// remind is for one that the schedule owes anyway.
func (a *asker) remind() {
	if time.Since(a.reminded) > brief {
		a.reminded = time.Now()
		a.backups.Remind()
	}
}

func (a *asker) ask(why error) {
	if time.Now().Before(a.next) {
		return
	} else if time.Since(a.next) > snapshotsApart.Cap {
		a.delays = snapshotsApart
	}
	klog.InfoS("History: a snapshot is needed", "volume", a.backups.Volume, "cause", why)
	a.next = time.Now().Add(a.delays.Step())
	a.backups.Want()
}

func (r *Recorder) follow(ctx context.Context) {
	snapshots := &asker{backups: r.Backups}
	afterGap := false
	retry.Every(ctx, 500*time.Millisecond, func() {
		err := r.watch(ctx, snapshots, afterGap)
		afterGap = errors.Is(err, errGap)
		r.change(func(s *state) { s.member, s.local.BehindSince = nil, cmp.Or(s.local.BehindSince, time.Now()) })
		switch {
		case errors.Is(err, errFirstBase):
			snapshots.remind()
		case errors.Is(err, errGap), errors.Is(err, errDiverged), errors.Is(err, errNoBase):
			snapshots.ask(err)
		}
		if r.note(capturing, err); time.Since(r.now().local.BehindSince) > slow {
			retry.Sleep(ctx, 2*time.Second)
		}
	})
}

// watcher is one watch.
type watcher struct {
	*Recorder
	start
	client    *cluster.Client
	snapshots *asker
	// current is the revision that the member had when the watch began. Up to there, all are late.
	current int64
	batch   *history.Batch
	write   history.Write
	// isWhole means that the last revision has all its writes.
	isWhole bool
	leases  leases
	// compacted and auth are as the member's database was last seen.
	compacted int64
	auth      string
}

func (r *Recorder) watch(ctx context.Context, snapshots *asker, afterGap bool) error {
	settings, err := r.Settings(ctx)
	if err != nil {
		return errNotYet
	}
	c, err := cluster.Dial(settings, settings.OwnClientURLs()[0])
	if err != nil {
		return err
	}
	defer c.Close()
	w := &watcher{Recorder: r, client: c, snapshots: snapshots, isWhole: true, leases: leases{}}
	header, err := headerOf(ctx, c)
	if err == nil {
		w.start, err = r.findStart(ctx, c, fmt.Sprintf("%x", header.ClusterId), afterGap)
	}
	if err == nil {
		header, err = headerOf(ctx, c)
	}
	if err != nil {
		return err
	}
	w.current, w.batch, w.write.Number = header.Revision, &history.Batch{Previous: w.last.Digest()}, w.head.Last
	w.timeline.Files = nil
	r.change(func(s *state) { s.timeline, s.head, s.member, s.settings = w.timeline, w.head, c, settings })
	r.wakeAll()
	return w.run(ctx)
}

// headerOf reads through a quorum.
func headerOf(ctx context.Context, c *cluster.Client) (*etcdserverpb.ResponseHeader, error) {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	got, err := c.Get(clientv3.WithRequireLeader(ctx), "health", clientv3.WithCountOnly())
	if err != nil {
		return nil, unreachable(c, err)
	}
	return got.Header, nil
}

// received is a message, or the end of the stream.
type received struct {
	*etcdserverpb.WatchResponse
	at  time.Time
	err error
}

func (w *watcher) receive(ctx context.Context, out chan<- received) {
	everyKey := &etcdserverpb.WatchCreateRequest{Key: []byte{0}, RangeEnd: []byte{0}, StartRevision: w.head.Last + 1, Fragment: true}
	stream, err := w.client.Watch(ctx)
	if err == nil {
		_ = stream.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: everyKey}}) // Recv has the cause
	}
	for m := (received{err: err}); ; {
		if m.err == nil {
			m.WatchResponse, m.err = stream.Recv()
		}
		m.at = time.Now()
		select {
		case out <- m:
		case <-ctx.Done():
			return
		}
	}
}

func (w *watcher) run(ctx context.Context) error {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	messages, tick := make(chan received, 16), time.NewTicker(lookEvery)
	defer tick.Stop()
	go w.receive(ctx, messages)
	var due <-chan time.Time
	for busy := time.Now(); ; busy = time.Now() {
		var err error
		select {
		case m := <-messages:
			if time.Since(busy) > stalledAfter { // as when this process was suspended
				return errors.Join(errNotYet, w.flush(ctx))
			}
			err = w.take(ctx, m)
		case <-due:
			due, err = nil, w.flush(ctx)
		case <-tick.C:
			w.look(ctx)
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil || time.Since(busy) > stalledAfter {
			return cmp.Or(w.flush(context.WithoutCancel(ctx)), err, errNotYet)
		}
		if due == nil && w.batch.File().Last != 0 {
			due = time.After(flushAfter)
			w.change(func(s *state) { s.local.BehindSince = cmp.Or(s.local.BehindSince, time.Now()) })
		}
	}
}

func (w *watcher) take(ctx context.Context, m received) error {
	switch {
	case m.err != nil:
		return unreachable(w.client, m.err)
	case m.CompactRevision != 0:
		return errGap
	case m.Canceled:
		return fmt.Errorf("etcd refuses the watch: %.200q", m.CancelReason)
	case m.Created && w.head.Last >= w.current:
		w.stored()
	}
	ttls, err := w.ttlsOf(ctx, m.Events) // first, so that all that came before can still be stored
	if err != nil {
		return err
	}
	for i, event := range m.Events {
		if revision := event.Kv.ModRevision; revision != w.write.Number || w.isWhole {
			if w.isWhole = true; revision != w.write.Number+1 {
				return fmt.Errorf("%w: revision %d has come after %d", errGap, revision, w.write.Number)
			} else if w.batch.File().Size > flushBytes {
				if err := w.flush(ctx); err != nil {
					return err
				}
			}
			w.write.Revision = history.Revision{Number: revision, Time: m.at, Late: revision <= w.current, Compacted: min(w.compacted, revision)}
		}
		w.isWhole = false
		if err := w.add(event, ttls[i]); err != nil {
			return err
		}
	}
	w.isWhole = !m.Fragment
	return nil
}

// ttlsOf fails if etcd does not tell one, so that the next watch gets that write again. The write is
// then late, and is kept in any case: it matters more than its TTL.
func (w *watcher) ttlsOf(ctx context.Context, events []*mvccpb.Event) ([]int64, error) {
	ttls := make([]int64, len(events))
	for i, event := range events {
		var err error
		if ttls[i], err = w.leases.ttl(ctx, w.client, event.Kv.Lease); err != nil && event.Kv.ModRevision > w.current {
			return nil, unreachable(w.client, err)
		}
	}
	return ttls, nil
}

func (w *watcher) add(event *mvccpb.Event, ttl int64) error {
	kv := event.Kv
	if w.write.Deleted = event.Type == mvccpb.DELETE; w.write.Deleted {
		kv = &mvccpb.KeyValue{Key: kv.Key}
	}
	if size := kv.Size(); cap(w.write.Stored) < size {
		w.write.Stored = make([]byte, size)
	} else {
		w.write.Stored = w.write.Stored[:size]
	}
	_, _ = kv.MarshalToSizedBuffer(w.write.Stored)
	w.write.TTL = ttl
	return w.batch.Add(&w.write)
}

// flush stores the batch, unless its last revision has yet to come in full.
func (w *watcher) flush(ctx context.Context) error {
	batch := w.batch
	if batch.File().Last == 0 || !w.isWhole {
		return nil
	}
	w.batch, w.isWhole = batch.Next(), false // after a failure, nothing more may be stored
	if err := w.checkRoom(batch.File().Size); err != nil {
		return err
	}
	to := history.Writer{Store: store.Dir(w.Backups.Schedule.Dir), Folder: w.timeline.Folder}
	if err := to.PutBatch(ctx, batch); err != nil {
		return err
	}
	if w.isWhole, w.head = true, batch.File(); w.head.Has(w.base.Revision) { // a gap before that snapshot may have closed
		w.wakeAll()
	}
	w.stored()
	return nil
}

// stored tells the others how far the directory is.
func (w *watcher) stored() {
	head := w.head
	w.change(func(s *state) {
		s.head = head
		if extend(&s.local, head); head.Last >= w.current {
			s.local.BehindSince = time.Time{}
		}
	})
	w.note(capturing, nil)
	retry.Wake(w.wakeTail)
}

// checkRoom leaves room for the snapshots that the schedule has yet to add. They are worth more, and only they end old changes.
func (w *watcher) checkRoom(size int64) error {
	policy := w.Backups.Schedule
	toCome := int64(max(policy.Keep+1-w.saved, 1))
	return backup.CheckRoom(fmt.Sprintf("the changes beside %d more snapshots", toCome), policy.Dir, size+toCome*w.base.Size)
}

// look finds a compaction, a change of users or roles, and a new snapshot.
func (w *watcher) look(ctx context.Context) {
	if newest := w.newestBase(w.timeline.Cluster); newest.base.Path != w.base.Path {
		w.schedule, w.auth = newest, ""
		retry.Wake(w.wakeLocal)
		retry.Wake(w.wakeRemote)
	}
	if w.auth == "" {
		w.auth = describe(ctx, w.base.Path).Auth
	}
	live := describe(ctx, filepath.Join(w.now().settings.DataDir.Host, "member", "snap", "db"))
	if !live.RevisionRead {
		return
	}
	if w.compacted = max(w.compacted, live.Compacted); w.auth != "" && live.Auth != "" && live.Auth != w.auth {
		w.snapshots.ask(errors.New("etcd's users or roles have changed"))
	}
}

var databases hang.Guard[etcddir.Database]

// describe is zero for a database that cannot be read just now. One on a dead disk may never answer.
func describe(ctx context.Context, path string) etcddir.Database {
	ctx, stop := context.WithTimeout(ctx, flushAfter)
	defer stop()
	d, _ := databases.Do(ctx, path, flushAfter, func() (etcddir.Database, error) {
		f, err := os.Open(path)
		if err != nil {
			return etcddir.Database{}, err
		}
		defer f.Close()
		return etcddir.Describe(f)
	})
	return d
}
