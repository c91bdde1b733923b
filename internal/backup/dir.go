package backup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/moby/sys/mountinfo"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// Reading the backup directories, any of which may be unmounted or hang.

// How long to wait for a directory: for another's turn to end, for an answer as a rule, and for one that matters.
const (
	dirTurnWithin = 250 * time.Millisecond
	DirWithin     = time.Second
	SlowDirWithin = 5 * time.Second
)

// file is a file whose name is that of a backup, of any node.
type file struct {
	Backup
	node string
}

// dirListing is what a backup directory holds. One that does not exist holds nothing.
type dirListing struct {
	dir, resolved string
	mounts        kmount.Table
	files         []file // the oldest first
}

func (d dirListing) mountpoint() string { return d.mounts.PlaceOf(d.resolved).Mountpoint }

func listBackups(volume, dir string) (dirListing, error) {
	found := dirListing{dir: dir}
	entries, err := os.ReadDir(dir) // first, because it triggers an automount
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return found, err
	}
	for _, e := range entries {
		b, of, node := ParseName(filepath.Join(dir, e.Name()))
		if of != volume || !e.Type().IsRegular() {
			continue
		}
		if info, err := e.Info(); err == nil {
			b.Size = info.Size()
			found.files = append(found.files, file{b, node})
		} else if !errors.Is(err, fs.ErrNotExist) {
			return found, err
		}
	}
	slices.SortStableFunc(found.files, func(a, b file) int { return a.Time.Compare(b.Time) })
	found.resolved = kmount.Resolve(dir)
	found.mounts, err = kmount.TableOf(0)
	return found, err
}

// lockDir gives one caller at a time a directory. So one that hangs holds up that caller alone, in any process.
func (s *Set) lockDir(ctx context.Context, dir string, within time.Duration) (unlock func(), err error) {
	return state.WaitForLock(ctx, within, s.ledgers().Lock, s.Volume+"\x00"+dir)
}

// unmountedError is a backup directory whose disk or share is away.
type unmountedError struct{ dir, mountpoint string }

func (e unmountedError) Error() string {
	if e.mountpoint == "" {
		return "none of the backups that were saved in " + e.dir + " is there, so its disk may not be mounted"
	}
	if e.mountpoint == e.dir {
		return e.dir + " is not mounted"
	}
	return fmt.Sprintf("%s is not mounted, and %s belongs on it", e.mountpoint, e.dir)
}

// missingMounts returns the mountpoints above a directory that have held backups, and have nothing mounted now.
func (l *ledger) missingMounts(found dirListing) []string {
	return slices.DeleteFunc(slices.Clone(l.Mounts), func(mountpoint string) bool {
		_, above := kmount.Below(mountpoint, found.resolved)
		_, hidden := kmount.Below(mountpoint, found.mountpoint())
		return !above || hidden || slices.ContainsFunc(found.mounts, func(m *mountinfo.Info) bool { return m.Mountpoint == mountpoint })
	})
}

// takeIn merges a directory into the ledger, unless what it shows is the disk underneath.
func (l *ledger) takeIn(found dirListing, node string, scheduled bool) error {
	// A ledger that has recorded no mount yet has only its files to go by.
	allGone := len(found.files) == 0 && slices.ContainsFunc(l.Backups, func(b Backup) bool { return b.dir() == found.dir && b.Cluster == "" })
	seen := slices.Contains(l.Mounts, found.mountpoint())
	if missing := l.missingMounts(found); len(missing) > 0 {
		if !scheduled { // as a stick that has been taken away
			l.merge(dirListing{dir: found.dir}, node)
		}
		return unmountedError{found.dir, missing[0]}
	} else if scheduled && allGone && !seen {
		return unmountedError{dir: found.dir}
	}
	if others := l.merge(found, node); scheduled {
		l.noteOthers(others)
	}
	if scheduled || len(found.files) > 0 {
		l.noteMount(found.mountpoint())
	}
	return nil
}

func (l *ledger) noteMount(mountpoint string) {
	if !slices.Contains(l.Mounts, mountpoint) {
		l.Mounts = append(l.Mounts[max(len(l.Mounts)+1-maxMounts, 0):], mountpoint)
	}
}

// dirs returns the schedule's directory, and those that were used last.
func (l *ledger) dirs(scheduled string) (dirs []string) {
	const enough = 16
	if scheduled != "" {
		dirs = append(dirs, scheduled)
	}
	for _, b := range slices.Backward(l.Backups) {
		if len(dirs) < enough && !slices.Contains(dirs, b.dir()) {
			dirs = append(dirs, b.dir())
		}
	}
	return dirs
}

// ReadDirs brings the ledger up to date with the directories. One that hangs delays it by the limit, once.
func (s *Set) ReadDirs(ctx context.Context, limit time.Duration) { s.readDirs(ctx, limit, "") }

// readDirs leaves out the directory whose lock the caller holds.
func (s *Set) readDirs(ctx context.Context, limit time.Duration, except string) {
	dirs := slices.DeleteFunc(s.loadLedger().dirs(s.Schedule.Dir), func(dir string) bool { return dir == except })
	if len(dirs) == 0 {
		return
	}
	node := s.Node()
	var all sync.WaitGroup
	for _, dir := range dirs {
		all.Go(func() { s.readDir(ctx, dir, node, limit) })
	}
	all.Wait()
}

// readDir leaves a directory to whoever has its lock, who keeps the ledger up to date. A listing that hangs keeps the lock.
func (s *Set) readDir(ctx context.Context, dir, node string, limit time.Duration) {
	unlock, err := s.lockDir(ctx, dir, dirTurnWithin)
	if err != nil {
		return
	}
	var found dirListing
	listed := make(chan error, 1)
	go func() {
		var err error
		found, err = listBackups(s.Volume, dir)
		listed <- err
	}()
	// The ledger has the errors.
	finish := func(err error) {
		defer unlock()
		_, _ = s.enter(ctx, found, node, err)
	}
	select {
	case err := <-listed:
		finish(err)
	case <-time.After(limit):
		_, _ = s.enter(ctx, dirListing{dir: dir}, node, fmt.Errorf("%s does not answer", dir))
		go func() { finish(<-listed) }()
	}
}

// enter records a listing, or why there is none, and returns why the directory cannot be used.
func (s *Set) enter(ctx context.Context, found dirListing, node string, err error) (*ledger, error) {
	scheduled := found.dir == s.Schedule.Dir
	// A root disk that takes no write must not stop the backups.
	l, _ := s.changeLedger(ctx, func(l *ledger) {
		if err == nil {
			err = l.takeIn(found, node, scheduled)
		}
		if scheduled && err != nil {
			l.Unavailable = err.Error()
		} else if scheduled {
			l.Unavailable = ""
		}
	})
	return l, err
}
