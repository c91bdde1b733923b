package gate

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/linux/startwait"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Gate judges members. The zero value is ready to use, by several goroutines.
type Gate struct {
	readings sync.Map // a *reading for each site's name
	listener atomic.Pointer[listener]
}

// Finding is the result of a check.
type Finding struct {
	verdict.Decision
	// Verdict is nil if there is none, and no loss is tolerated.
	Verdict *mounter.Refusal
	// Holds means that the verdict keeps etcd down.
	Holds bool
	Files verdict.Files
	Dirs  Dirs
	Flags
	// Record is as it was before the check.
	Record record.Record
}

// readWithin bounds the reading of a log on a disk that is very slow, or has begun to hang.
const readWithin = 2 * time.Minute

var errRecordChanged = errors.New("the member's record has changed meanwhile")

// Judge decides on a site's member, and saves the next record. It enforces nothing.
func (g *Gate) Judge(ctx context.Context, s Site) (Finding, error) {
	ctx, stop := context.WithTimeout(ctx, readWithin)
	defer stop()
	return hang.Await(ctx, func() (f Finding, _ error) {
		changed := func(err error) bool { return errors.Is(err, errRecordChanged) }
		err := retry.While(ctx, time.Millisecond, retry.Forever, changed, func() (err error) {
			f, err = g.judge(ctx, s)
			return err
		})
		if err != nil {
			return Finding{}, fmt.Errorf("read etcd's member: %w", err)
		}
		return f, nil
	})
}

// judge holds no lock while it reads: a disk may hang. The record is loaded first, so the files are never older.
func (g *Gate) judge(ctx context.Context, s Site) (f Finding, err error) {
	var tooNew error
	if f.Record, err = s.Record().Load(ctx); errors.Is(err, state.ErrNewer) {
		tooNew = err
	} else if err != nil {
		return f, err
	}
	e := s.Etcd(f.Record)
	f.Dirs = s.Dirs(f.Record)
	w := watch{volume: s.Name(), dirs: f.Dirs, freezes: e.isEnforced() && !e.Paused}
	g.listener.Load().watch(w, f.Record.Member != nil, e)
	if f.Decision, f.Files, err = g.decide(ctx, s.Name(), f.Record.Mark, f.Dirs, e); err != nil {
		return f, err
	}
	f.Verdict, f.Holds = f.Explain(s.Name(), s.Cures(f.Record)), e.isEnforced() && f.Reason != ""
	if tooNew != nil { // whatever the policy: nothing says what that record would refuse
		f.Reason, f.Verdict, f.Holds, f.EmptyWAL = mounter.RecordTooNew, recordTooNew(s, tooNew), true, false
	} else if err := save(ctx, s, f); err != nil {
		return f, err
	}
	// The marks depend on whether there is a member, and the freeze on whether one is there to be taken.
	if w.empty = f.Files.Empty(); w.empty || f.Record.Member == nil || f.Next.Member == nil {
		g.listener.Load().watch(w, f.Next.Member != nil, e)
	}
	if f.Files.Running && (f.Files.Empty() || f.Files.HasLog && f.Files.Position.Term == 0) { // no event tells of its first entries
		g.listener.Load().checkLater(s.Name())
	}
	f.Flags, err = f.Dirs.flags(f.Files.Running)
	return f, err
}

// save fails only if another check was quicker, and this one has more to record than how far a running etcd has come.
// A disk that takes no write makes the mark lag, and holds no etcd.
func save(ctx context.Context, s Site, f Finding) error {
	if f.Record.Version == state.Version && reflect.DeepEqual(f.Next, f.Record.Mark) {
		return nil
	}
	err := s.Record().Change(ctx, func(r *record.Record) error {
		if !reflect.DeepEqual(r.Mark, f.Record.Mark) {
			return errRecordChanged
		}
		r.Mark = f.Next
		return nil
	})
	if errors.Is(err, errRecordChanged) && (f.Reason != "" || !f.Files.Running) {
		return err
	} else if err != nil {
		klog.V(1).ErrorS(err, "Cannot save the member's record", "volume", s.Name())
	}
	return nil
}

// decide asks the peers unless the member runs, or they have just been asked.
func (g *Gate) decide(ctx context.Context, name string, mark record.Mark, dirs Dirs, e Etcd) (d verdict.Decision, files verdict.Files, err error) {
	site := e.facts()
	if files, err = g.readFiles(ctx, name, dirs, e.Settings, &mark); err != nil {
		return d, files, err
	}
	site.NewerEtcd = files.Unknown != "" && e.Settings.Version(ctx).After(etcddir.Newest)
	urls := peerURLs(mark, files, e.Settings)
	question := fmt.Sprint(verdict.Acceptance(files.Contents), " ", urls)
	d = verdict.Decide(mark, files, verdict.Peers{Known: len(urls) > 0, Silent: e.Settings.Peers()}, site)
	mayStart := d.Reason == "" && d.Wait == "" && d.Next.Tolerated == mark.Tolerated && !verdict.HasNewCA(mark.Known(), site)
	if e.Peers == nil || len(urls) == 0 || mayStart && (files.Running && !files.Empty() || isRecent(mark.Asked, question)) {
		return d, files, nil
	}
	peers := e.Peers.ask(ctx, e.Settings, urls)
	if files.Empty() && (mark.Member == nil || mark.Accepted != "") {
		peers.Restored, peers.MaybeRestored = wereRestored(ctx, e.Settings, peers.Answers)
	}
	if !e.FollowsRestores {
		peers.Successor = e.Peers.successor(ctx, e.Settings, mark.Known(), files)
	}
	// etcd may have started meanwhile. If not, this reads nothing again.
	if files, err = g.readFiles(ctx, name, dirs, e.Settings, &mark); err != nil {
		return d, files, err
	}
	mark.Asked = askedNow(question)
	return verdict.Decide(mark, files, peers, site), files, nil
}

func recordTooNew(s Site, cause error) *mounter.Refusal {
	return &mounter.Refusal{
		Volume: s.Name(), Reason: mounter.RecordTooNew, Found: cause.Error(),
		Next: "Install that release again. To drop what it knew of the member, and start etcd on what is here, run: " + s.Cures(record.Record{}).Accept,
	}
}

// AddTo puts the member's name, position and mark into a report, and the verdict too unless it is the refusal.
func (f Finding) AddTo(r *mounter.Report) {
	found := f.Files
	if m := r.Members.At(cmp.Or(found.Place.Data, found.Place.WAL)); m != nil && found.Signature != "" {
		shown := *m
		shown.MemberID, shown.ClusterID = cmp.Or(m.MemberID, found.MemberID), cmp.Or(m.ClusterID, found.ClusterID)
		shown.Name, shown.Position, shown.Mark = record.Listed(found.MemberID, found.Peers).Name, found.Position, f.Record.Known().Position
		shown.Last = raftlog.Position{Term: found.LastTerm, Index: found.Last}
		r.Member = &shown
	}
	if f.Verdict != nil && r.Refusal != f.Verdict {
		r.Warn(f.Verdict.Reason, strings.TrimSuffix(f.Verdict.Found+"; expected "+f.Verdict.Expected, "; expected "), f.Verdict.Next)
	}
	if found.Unknown != "" && f.Reason != verdict.Unknown {
		r.Warn(verdict.Unknown, "etcd's member cannot be checked, and may start all the same: "+found.Unknown, "If a newer etcd wrote it, upgrade mountgate")
	}
	if f.Record.Rebuilt {
		r.Warn(mounter.RecordDamaged, "this node's record of the member was damaged, so until then only the peers could show an old copy",
			"Check the state directory's disk. To end this warning, run: "+words.Command("accept", r.ID))
	}
	if err := startwait.Supported(); err != nil && found.Signature != "" {
		r.Warn(NoStartCheck, "a start of etcd cannot be made to wait for the verdict, so only the freeze of a lost member's directory holds it: "+err.Error(),
			"Use a kernel with CONFIG_FANOTIFY_ACCESS_PERMISSIONS, or start etcd from a unit or with mountgate run")
	}
}
