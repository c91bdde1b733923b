package capture

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/retry"
)

// The remote store is written by the leader's node. If two write for a while, their files overlap, which does no harm.

// uploader belongs to one loop.
type uploader struct {
	*Recorder
	to      history.Writer
	leading bool

	// These are as of the last survey.
	dir, there   *history.Reader
	ours, theirs history.Timeline
}

// leads keeps its last answer while there is no leader: the last one has the most to send.
func (u *uploader) leads(ctx context.Context) bool {
	if member := u.now().member; member != nil {
		ctx, stop := context.WithTimeout(ctx, time.Second)
		defer stop()
		if status, err := member.Status(ctx, ""); err == nil && status.Leader != 0 {
			u.leading = status.Leader == status.Header.MemberId
		}
	}
	return u.leading
}

func (u *uploader) open() (err error) {
	if !u.Remote.IsBucket() {
		if awaited := u.AwaitedMount(kmount.Resolve(u.Remote.URL)); awaited != "" {
			return fmt.Errorf("%s is not mounted; nothing was written to the disk underneath", awaited)
		} else if err := backup.CheckRoom("a snapshot", u.Remote.URL, 0); err != nil {
			return err
		}
	}
	if u.to.Store == nil {
		if u.to.Recipients, err = u.Remote.Keys(); err == nil {
			u.to.Store, err = u.Remote.Open()
		}
	}
	return err
}

// survey lists both stores, and finds the timeline to write to.
func (u *uploader) survey(ctx context.Context) (err error) {
	if err := u.open(); err != nil {
		return err
	}
	u.there = &history.Reader{Store: u.to.Store}
	if err := u.there.List(ctx); err != nil {
		return err
	}
	now := u.now()
	if now.timeline.ID == "" {
		return errNotYet
	} else if err := u.listOurs(ctx, now.timeline); err != nil {
		return err
	}
	switch {
	case now.member != nil:
		header, err := headerOf(ctx, now.member)
		if err != nil {
			return err
		}
		u.theirs = counterpart(u.there.Catalog, u.ours, header.Revision)
	case u.theirs.Cluster == u.ours.Cluster && u.theirs.End().After(u.ours.Began): // etcd is down, and its last changes matter most
		u.theirs = u.there.Timeline(u.theirs)
	default:
		return errNotYet
	}
	u.to.Folder = u.theirs.Folder
	return nil
}

func (u *uploader) listOurs(ctx context.Context, t history.Timeline) (err error) {
	if u.dir, err = u.directory(ctx); err != nil {
		return fmt.Errorf("%w: %w", errNotYet, err) // the directory's own warning says so
	}
	u.ours = u.usable(u.dir.Timeline(t))
	return nil
}

// unreadableFor is how long a file of the directory is passed over.
const unreadableFor = 10 * time.Minute

// usable leaves out the files that could not be read, so that the later ones are still sent.
func (u *uploader) usable(t history.Timeline) history.Timeline {
	u.mu.Lock()
	defer u.mu.Unlock()
	maps.DeleteFunc(u.unreadable, func(_ string, since time.Time) bool { return time.Since(since) > unreadableFor })
	t.Files = slices.DeleteFunc(slices.Clone(t.Files), func(f history.File) bool { return !u.unreadable[f.Name].IsZero() })
	return t
}

// passOver takes a file that cannot be read for a gap, which only a later snapshot ends.
func (u *uploader) passOver(f history.File) {
	u.mu.Lock()
	u.unreadable[f.Name] = time.Now()
	isCurrent := u.ours.ID == u.timeline.ID
	u.mu.Unlock()
	if isCurrent && u.ours.Newest(history.Snapshot).Last < f.Last {
		u.Backups.Want()
	}
}

// behindSince is when the first change was received that follows all of the remote store's, or zero.
func (u *uploader) behindSince() time.Time {
	if missing := u.unsentTail(); len(missing) > 0 {
		return u.ours.ChangesWith(missing[0].after + 1).From
	}
	return time.Time{}
}

func (u *uploader) unsentTail() []stretch {
	head := u.theirs.Newest(history.Changes).Last
	return slices.DeleteFunc(unsent(u.ours, u.theirs), func(s stretch) bool { return s.last <= head })
}

// send also notes the files, so that the next time needs no listing.
func (u *uploader) send(ctx context.Context, missing []stretch) error {
	for _, s := range missing {
		for s.after < s.last {
			f, err := copyChanges(ctx, u.dir, u.ours, s, maxMerged, u.to)
			if damaged := history.DamagedChanges(err); damaged.Name != "" {
				u.passOver(damaged)
			}
			if err != nil {
				return err
			}
			if last := len(u.theirs.Files) - 1; last >= 0 && u.theirs.Files[last].Kind == history.Changes && u.theirs.Files[last].Last == s.after {
				u.theirs.Files[last].Last, u.theirs.Files[last].To = f.Last, f.To
			} else {
				u.theirs.Add(f)
			}
			s.after = f.Last
			u.change(func(s *state) {
				if s.timeline.ID != u.ours.ID {
					return
				} else if extend(&s.remote, f); !s.remote.BehindSince.IsZero() {
					s.remote.BehindSince = f.To
				}
			})
		}
	}
	return nil
}

// tail sends the newest changes, and nothing that could hold those up.
type tail struct {
	uploader
	// surveyed is zero if the stores must be listed first.
	surveyed time.Time
	// sent is the head as of the last success.
	sent history.File
}

// sendEvery bounds the requests, which a cloud charges for.
const sendEvery = time.Second

func (t *tail) run(ctx context.Context) {
	for ctx.Err() == nil {
		began, now := time.Now(), t.now()
		switch {
		case now.head == t.sent || now.remote.Timeline.Window().Last >= now.head.Last && !t.leading:
			retry.SleepOrWake(ctx, tendEvery, t.wakeTail)
			continue
		case t.leads(ctx):
			err := t.step(ctx, now)
			if t.note(sending, err); err != nil {
				t.surveyed = time.Time{}
				retry.Sleep(ctx, sendEvery)
			}
		default:
			t.surveyed = time.Time{}
			t.change(func(s *state) { s.isSending = false })
			t.note(sending, nil)
		}
		retry.Sleep(ctx, sendEvery-time.Since(began))
	}
}

func (t *tail) step(ctx context.Context, now state) (err error) {
	t.change(func(s *state) { s.isSending, s.remote.BehindSince = true, cmp.Or(s.remote.BehindSince, time.Now()) })
	// Another node may have begun a timeline at the same moment, or the store may have been emptied.
	isAnother := now.remote.Timeline.ID != t.theirs.ID && time.Since(t.surveyed) > tendEvery
	// Until this loop has seen the store's first snapshot, it would skip the changes before each new one.
	hasBegun := len(now.remote.Timeline.Spans) > 0 && t.theirs.Newest(history.Snapshot).Name == ""
	if t.surveyed.IsZero() || isAnother || hasBegun || t.ours.ID != now.timeline.ID {
		t.surveyed, err = time.Now(), t.survey(ctx)
		retry.Wake(t.wakeRemote)
	} else if err = t.open(); err == nil {
		err = t.listOurs(ctx, now.timeline)
	}
	if err == nil {
		err = t.send(ctx, t.unsentTail())
	}
	if err == nil {
		t.sent = now.head
		t.change(func(s *state) { s.isSending, s.remote.BehindSince = false, time.Time{} })
	}
	return err
}
