package capture

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/linux/durable"
)

// Where a watch takes up. Ids cannot tell whether a member still has the history that was being kept: one that
// bootstraps again, or is restored by hand, may have its old ones. So it is asked for the last write that was kept.

// start is where a watch begins.
type start struct {
	timeline history.Timeline
	head     history.File
	// last is the last write of the head's revision. It is empty if none is known.
	last history.Write
	schedule
}

// schedule is what the backups show.
type schedule struct {
	// base is the cluster's newest, or zero. followsAnother means that the one before it is of a history that was left, as by a restore.
	base           backup.Backup
	followsAnother bool
	// saved counts those that later ones will replace.
	saved int
}

// Why a watch cannot begin where the history ends. A new snapshot cures each.
var (
	errGap      = errors.New("etcd has been compacted past the last change that was kept, which leaves a gap")
	errDiverged = errors.New("etcd does not have the last change that was kept, so it was restored or began again")
	errNoBase   = errors.New("there is no snapshot of this cluster to replay changes on")
)

// errFirstBase is a cluster that has had no backup yet. The schedule warns if it cannot take one.
var errFirstBase = fmt.Errorf("%w: the first snapshot is awaited", errNotYet)

const answerWithin = 5 * time.Second

// unreachable is an etcd that does not serve.
func unreachable(c *cluster.Client, err error) error {
	if err = c.Explain(err); cluster.CannotAsk(err) {
		return err
	}
	return fmt.Errorf("%w: %w", errNotYet, err)
}

// check returns nil if the member has a write as the last of a revision.
func check(ctx context.Context, c *cluster.Client, revision int64, last history.Write) error {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	key := string(last.KV.Key)
	if key == "" {
		key = "health"
	}
	got, err := c.Get(ctx, key, clientv3.WithRev(revision))
	switch {
	case errors.Is(err, rpctypes.ErrCompacted):
		return errGap
	case errors.Is(err, rpctypes.ErrFutureRev):
		return errDiverged
	case err != nil:
		return unreachable(c, err)
	case len(last.KV.Key) == 0:
		return nil
	case len(got.Kvs) == 0 && last.Deleted:
		// It must have been there just before, if that can still be seen.
		if got, err = c.Get(ctx, key, clientv3.WithRev(revision-1), clientv3.WithCountOnly()); err != nil || got.Count > 0 {
			return nil
		}
	case len(got.Kvs) == 1:
		if stored, _ := got.Kvs[0].Marshal(); bytes.Equal(stored, last.Stored) {
			return nil
		}
	}
	return errDiverged
}

func (r *Recorder) newestBase(clusterID string) (s schedule) {
	saved, _ := r.Backups.List()
	for _, b := range saved {
		if !b.IsBase() || b.Left || b.Cluster != clusterID || filepath.Dir(b.Path) != r.Backups.Schedule.Dir {
			continue
		}
		if s.base, s.followsAnother = b, s.base.Superseded && !b.Kept; !b.Kept {
			s.saved++
		}
	}
	return s
}

// findStart continues the timeline of the newest snapshot, or else begins one with that snapshot.
// afterGap means that the last watch could not go on, so none should try to fill that gap.
func (r *Recorder) findStart(ctx context.Context, c *cluster.Client, clusterID string, afterGap bool) (s start, _ error) {
	if s.schedule = r.newestBase(clusterID); s.base.Path == "" {
		return s, errFirstBase
	}
	dir, err := r.directory(ctx)
	if err != nil {
		return s, err
	}
	base := history.FileOf(s.base)
	if s.timeline = dir.With(base.Name); s.timeline.ID == "" {
		return s, fmt.Errorf("%w: %s is gone, so its disk may not be mounted", errNoBase, s.base.Path)
	}
	isFirst := s.timeline.Began.Equal(base.To)
	if s.timeline.Folder != "" && (isFirst || !s.followsAnother || s.timeline.Head() > base.Last) {
		if err = s.atEnd(ctx, dir, c); err == nil && !afterGap {
			s.reachBack(ctx, dir, c)
		}
		// A snapshot that is newer than all of the timeline may be of the new history.
		isNewer := !isFirst && !slices.ContainsFunc(s.timeline.Of(history.Changes), func(f history.File) bool { return f.To.After(base.To) })
		if !errors.Is(err, errDiverged) || !isNewer {
			return s, err
		}
	}
	marker := history.Begin
	if s.timeline.Folder != "" || s.timeline.Anew {
		marker = history.Anew
	}
	s.timeline, s.head = history.NewTimeline(dir.Only, clusterID, base.To), base
	if err := s.atSnapshot(ctx, dir, c); err != nil {
		return s, err
	} else if err := durable.MkdirAll(filepath.Join(r.Backups.Schedule.Dir, dir.Only), 0o700); err != nil {
		return s, err
	}
	return s, history.Writer{Store: dir.Store, Folder: s.timeline.Folder}.Put(ctx, history.FileAt(marker, base.Last, base.To), nil)
}

// atEnd takes up after the last change to which a snapshot leads.
func (s *start) atEnd(ctx context.Context, dir *history.Reader, c *cluster.Client) error {
	return s.after(ctx, dir, c, s.timeline.Summary().Window().Last)
}

// reachBack goes behind the snapshots that were taken while no change was being kept, as far as etcd still has those changes.
func (s *start) reachBack(ctx context.Context, dir *history.Reader, c *cluster.Client) {
	spans := s.timeline.Spans()
	for i := len(spans) - 1; i > 0 && spans[i].First == spans[i].Last; i-- {
		earlier := *s
		if earlier.after(ctx, dir, c, spans[i-1].Last) != nil {
			return
		}
		*s = earlier
	}
}

// after takes up at the end of a span.
func (s *start) after(ctx context.Context, dir *history.Reader, c *cluster.Client, end int64) (err error) {
	if s.head = s.timeline.ChangesWith(end); s.head.Name != "" {
		if s.last, err = dir.LastWrite(ctx, s.timeline, end); err == nil {
			return check(ctx, c, end, s.last)
		}
	}
	if s.head = s.timeline.Bases(end)[0]; s.head.Last != end {
		return fmt.Errorf("%w: %w", errNoBase, err)
	}
	return s.atSnapshot(ctx, dir, c)
}

func (s *start) atSnapshot(ctx context.Context, dir *history.Reader, c *cluster.Client) error {
	f, err := os.Open(store.Dir(dir.Store.String()).Path(s.head.Name))
	if err == nil {
		defer f.Close()
		s.last, err = history.LastWriteIn(f)
	}
	if err != nil {
		return fmt.Errorf("%w: %s cannot be read: %w", errNoBase, s.head.Name, err)
	}
	return check(ctx, c, s.head.Last, s.last)
}
