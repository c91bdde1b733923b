package backup

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

// Taking one backup.

// Request is a backup that is to be taken.
type Request struct {
	Policy
	// Scheduled means that it may be left out, with ErrNotNeeded.
	Scheduled bool
	// AcceptDir takes the directory as it is, although it was on another mount before.
	AcceptDir bool
	// AcceptHistory takes a cluster that began again, or was rolled back, for the real one. The earlier backups are kept.
	AcceptHistory bool
	// AwaitedMount names a directory, at or above dir, that the system is set to mount and has not. It is "" if there is none.
	AwaitedMount func(dir string) string
	// Dialog's Confirm is called once nothing is known to stand in the way.
	Dialog dialog.Dialog
}

// ErrNotNeeded means that the directory has a recent backup, or that a new one would only repeat a doubtful one.
var ErrNotNeeded = errors.New("no new backup is needed yet")

// Result is what a backup has done.
type Result struct {
	Made   Backup   `json:"made"`
	Pruned []Backup `json:"pruned,omitempty"`
	// Accepted means that AcceptHistory has had something to accept.
	Accepted bool `json:"accepted,omitempty"`
	// Earlier is the newest backup of a history that the new one does not continue, if there is one.
	Earlier Backup `json:"earlier,omitzero"`
}

// attempt is one attempt.
type attempt struct {
	*Set
	Request
	member   Member
	settings etcd.Settings
	source   cluster.Status
	from     snapshot.Source
	// next is what is known of the backup before it is saved.
	next  Backup
	known *ledger
	stall *time.Timer
}

// Take saves a snapshot through the API of the member that look returns. It does not wait for a backup to another directory.
func (s *Set) Take(ctx context.Context, request Request, look func(context.Context) (Member, error)) (result Result, err error) {
	b := &attempt{Set: s, Request: request}
	unlock, err := s.lockDir(ctx, b.Dir, stallsAfter) // the schedule may be asking a silent member
	if errors.Is(err, state.ErrLocked) {
		err = fmt.Errorf("another backup to %s is running, or that directory hangs; wait, or name another directory with --to", b.Dir)
	}
	if err != nil && b.Scheduled {
		b.noteOutcome(ctx, err)
	}
	if err != nil {
		return result, err
	}
	defer unlock()
	if b.member, err = look(ctx); err == nil {
		b.settings = b.member.Settings
		err = b.check(ctx)
	}
	if err == nil {
		plan := fmt.Sprintf("A snapshot of etcd %s, about %s, will be saved in %s.", b.settings.Name, words.Size(b.source.DBBytes), b.Dir)
		if b.AcceptHistory {
			plan += "\nThe cluster will count as it is now, even if it has lost data. No backup of an earlier history will be deleted."
		}
		if err := b.Dialog.Confirm(plan); err != nil {
			return result, err
		}
		err = b.watched(ctx, func() (err error) {
			result, err = b.save(ctx)
			return err
		})
	}
	b.noteOutcome(ctx, err)
	return result, err
}

// noteOutcome raises or ends the warning about the schedule's directory.
func (b *attempt) noteOutcome(ctx context.Context, err error) {
	failure := ""
	if err != nil && !errors.Is(err, ErrNotNeeded) {
		failure = err.Error()
	}
	if b.Dir == b.Schedule.Dir && (failure == "" || ctx.Err() == nil && !b.member.SettingUp) {
		_, _ = b.changeLedger(ctx, func(l *ledger) { l.Failure = failure }) // the cause matters more
	}
}

// stallsAfter is how long a backup may make no progress before that is a warning. It goes on waiting: the disk may only be slow.
const stallsAfter = 10 * time.Second

// watched runs work that touches the directory, and warns if that hangs.
func (b *attempt) watched(ctx context.Context, work func() error) error {
	var mu sync.Mutex
	ended := false
	b.stall = time.AfterFunc(stallsAfter, func() {
		mu.Lock()
		defer mu.Unlock()
		if !ended {
			b.noteOutcome(ctx, fmt.Errorf("it makes no progress, so %s may hang", b.Dir))
			b.Dialog.Say(fmt.Sprintf("The backup makes no progress, so %s may hang. To save one elsewhere meanwhile, name another directory with --to.", b.Dir))
		}
	})
	err := work()
	mu.Lock()
	defer mu.Unlock()
	ended = true
	b.stall.Stop()
	return err
}

func (b *attempt) check(ctx context.Context) error {
	// The directories are read before the member is asked, so that no backup there is newer than its answer.
	b.readDirs(ctx, DirWithin, b.Dir)
	if err := b.watched(ctx, func() error { return b.checkDir(ctx) }); err != nil {
		return err
	}
	b.next = Backup{Time: time.Now().UTC().Truncate(time.Millisecond), Birth: b.member.Birth}
	if err := b.findSource(ctx); err != nil {
		return err
	}
	b.next.Cluster, b.next.Member, b.next.Revision = b.source.ClusterID, fmt.Sprintf("%x", b.source.MemberID), b.source.Revision
	b.next.Doubt = b.doubtOf(ctx)
	isEarly := !b.wanted.Load() && b.known.due(b.Policy, b.next.Cluster, b.next.Time) > 0
	if b.Scheduled && (isEarly || b.known.repeats(b.Policy, b.next)) {
		return ErrNotNeeded
	}
	return b.watched(ctx, func() error { return CheckRoom("the snapshot", b.Dir, b.source.DBBytes) })
}

// findSource: a member that has lost its quorum goes on answering. But one that has
// started with none answers only its peers, and may hold the cluster's last copy.
func (b *attempt) findSource(ctx context.Context) error {
	url := b.settings.OwnClientURLs()[0]
	b.source, b.from = cluster.AskForData(ctx, b.settings, url), snapshot.FromMember(b.settings, url)
	if errors.Is(b.source.Err, cluster.ErrSilent) && b.member.Running {
		answers, _ := b.settings.Ask(ctx, b.ownPeerPort())
		db := filepath.Join(b.settings.DataDir.Host, "member", "snap", "db")
		// The second wait is also its time to replay its log.
		if b.source = cluster.AskForData(ctx, b.settings, url); errors.Is(b.source.Err, cluster.ErrSilent) && len(answers) > 0 {
			b.source, b.from = cluster.Status{ClusterID: answers[0].ClusterID, DBBytes: paths.Stat(db).Size}, snapshot.FromFile(db)
		}
	}
	if err := cmp.Or(b.source.Err, b.source.Denied); err != nil {
		return fmt.Errorf("etcd at %q gives no snapshot: %w", url, err)
	}
	return nil
}

// ownPeerPort returns where the member may answer its peers. Its flags need not say so after its first start.
func (b *attempt) ownPeerPort() []string {
	return slices.Concat(b.member.Known.OwnURLs, b.settings.DeclaredPeerURLs(), []string{etcd.Dialable(b.settings.OwnListenPeerURLs()[0])})
}

// doubtOf returns what speaks against the backup before it is saved.
func (b *attempt) doubtOf(ctx context.Context) Doubt {
	switch {
	case b.member.Lost:
		return doubtVerdict
	case b.member.GateShut:
		return doubtGateShut
	case differ(b.member.Known.ClusterID, b.source.ClusterID):
		return doubtForeign
	case slices.ContainsFunc(b.source.ClusterAlarms, func(a cluster.Alarm) bool { return a.Kind == "CORRUPT" }):
		// It says that members disagree, and may blame the wrong one.
		return doubtCorrupt
	case !b.isCurrent(ctx):
		return doubtNoQuorum
	case b.next.isEmpty():
		return doubtEmpty
	}
	return ""
}

// isCurrent reads through a quorum, after which the member has applied every write from before. One slow answer is forgiven.
func (b *attempt) isCurrent(ctx context.Context) bool {
	if b.source.Leader == 0 {
		return false
	}
	reads := func() bool { return cluster.Probe(ctx, b.settings, b.source.URL).Err == nil }
	if reads() {
		return true
	}
	return reads()
}

func (b *attempt) save(ctx context.Context) (result Result, err error) {
	if b.AcceptDir {
		if err := b.acceptDir(ctx); err != nil {
			return result, err
		}
	}
	// Several nodes may share a directory, and two paths may lead to it.
	partial := filepath.Join(b.Dir, fmt.Sprintf(".%s-%s-%.2x.partial", b.Volume, b.node(), sha256.Sum256([]byte(b.Dir))))
	if err := durable.MkdirAll(b.Dir, 0o700); err != nil {
		return result, err
	} else if err := durable.Remove(partial); err != nil {
		return result, err
	}
	f, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return result, err
	}
	defer func() { _, _ = f.Close(), os.Remove(partial) }()
	made, file, err := b.download(ctx, f)
	if err != nil {
		return result, fmt.Errorf("no snapshot was saved: %w", err)
	}
	restored := false
	if made.isGood() {
		made.Doubt, restored = b.judgeHistory(ctx, made, file)
	}
	judged, accepts := made, b.AcceptHistory && (made.isGood() || made.BeganAgain())
	if accepts || restored {
		made.Doubt = ""
	}
	regained := b.regained(ctx, made, file)
	made.Path = filepath.Join(b.Dir, made.fileName(b.Volume, b.node()))
	if err := durable.Rename(partial, made.Path); err != nil {
		return result, err
	}
	// What is to be kept goes on record before anything is deleted.
	b.known, err = b.changeLedger(ctx, func(l *ledger) {
		l.supersede(func(Backup) bool { return restored })
		result.Accepted = accepts && l.accept(judged)
		l.regain(func(old Backup) bool { return slices.ContainsFunc(regained, old.isFile) })
		l.add(made)
		l.noteMount(kmount.PlaceOf(b.Dir).Mountpoint)
	})
	if result.Made = made; err != nil {
		return result, fmt.Errorf("%s is saved, but could not be recorded: %w", made.Path, err)
	}
	result.Pruned, err = b.prune(ctx, made, file)
	result.Earlier = b.known.newestOfEarlierCluster(b.Schedule.Dir, made.Cluster)
	return result, err
}

func (b *attempt) node() string { return backupNode(b.Identity, b.settings.Name) }

// download fills and verifies the file.
func (b *attempt) download(ctx context.Context, f *os.File) (Backup, savedFile, error) {
	const slowestFlush = 4 << 20 // bytes a second
	made := b.next
	db, err := snapshot.Save(ctx, b.from, f, func(done, total int64) error {
		if b.stall.Reset(stallsAfter); done == total {
			b.stall.Reset(stallsAfter + time.Duration(total/slowestFlush)*time.Second)
		}
		b.Dialog.Progress("saving", done, total)
		made.Size = done
		return CheckRoom("the snapshot", b.Dir, total-done)
	})
	if err != nil {
		return made, savedFile{}, err
	}
	made.Revision = db.Revision
	return made, savedFile{f, db.Applied}, nil
}
