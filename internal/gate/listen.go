package gate

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/dirwatch"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/startwait"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// A daemon hears of two things. Each start of etcd waits for its verdict. And a member's directory is
// frozen as soon as the member is taken out of it: the wipe may go on to take the directory, and its mark.

// StartFile is opened in the data directory at each start of etcd, before it reads or makes a member, and never afterwards.
const StartFile = ".touch"

// NoStartCheck warns of a kernel on which a start cannot be made to wait.
const NoStartCheck mounter.Reason = "NoStartCheck"

// StartWaits is how long a start waits for a disk that is slow to answer, or for a command, before it is refused.
const StartWaits = 2 * time.Minute

// Hooks are a daemon's.
type Hooks struct {
	// Changed asks for a volume to be judged again, which lifts a freeze that was not needed.
	Changed func(volume string)
	// MayStart judges a volume while a process waits. pid is 0 if that cannot be seen.
	MayStart func(volume string, pid int) bool
	// Paused, if set, is asked before a freeze, because the daemon may not have heard of a pause yet.
	Paused func(volume string) bool
}

// listener does nothing if it is nil.
type listener struct {
	Hooks
	// Either is nil if the kernel has refused it.
	changes *dirwatch.Watcher
	starts  *startwait.Group

	due sync.Map // the volumes that checkLater has yet to have judged

	mu      sync.Mutex
	volumes map[string]watch
}

// watch is one volume's.
type watch struct {
	volume string
	dirs   Dirs
	// freezes is false while a loss of the member would not hold etcd.
	freezes bool
	// empty means that there was no member to take. Were it frozen too, a sweep would begin the next freeze.
	empty bool
	// vital has, for each watched directory, its entries without which the member is gone.
	vital map[int][]string
}

// Listen follows each member that is judged from now on, as far as the kernel lets it. The caller closes what it
// returns only after Node.Shut, because that lets go of all who wait. It is nil if no start can be made to wait.
func (g *Gate) Listen(ctx context.Context, hooks Hooks) *startwait.Group {
	l := &listener{Hooks: hooks, volumes: map[string]watch{}}
	var changesErr, startsErr error
	l.changes, changesErr = dirwatch.New(ctx, l.onChange)
	l.starts, startsErr = startwait.New(l.onOpen)
	if err := errors.Join(changesErr, startsErr); err != nil {
		klog.ErrorS(err, "A lost member may be noticed only at the next check")
	}
	g.listener.Store(l)
	return l.starts
}

// CheckSoon has the daemon, if this is one, judge a volume again.
func (g *Gate) CheckSoon(volume string) {
	if l := g.listener.Load(); l != nil {
		l.Changed(volume)
	}
}

func (l *listener) all() []watch {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Collect(maps.Values(l.volumes))
}

func (l *listener) onOpen(open startwait.Open) bool {
	for _, w := range l.all() {
		if w.dirs.Device == open.Device && strings.HasPrefix(open.Name, StartFile) {
			return l.MayStart(w.volume, open.PID)
		}
	}
	return true
}

func (l *listener) onChange(e dirwatch.Event) {
	for _, w := range l.all() {
		entries, watched := w.vital[e.Watch]
		vital := slices.Contains(entries, e.Name)
		if vital && e.Gone && w.freezes && !w.empty && (l.Paused == nil || !l.Paused(w.volume)) {
			if err := w.dirs.Freeze(); err != nil {
				klog.ErrorS(err, "Cannot freeze etcd's directory", "volume", w.volume)
			}
		}
		isRequest := e.Name == channel.RequestFile && !e.Gone || e.Name == channel.Dir
		if e.Watch == dirwatch.Overflow || watched && (vital || isRequest || strings.HasSuffix(e.Name, ".wal")) {
			l.Changed(w.volume)
		} else if watched && w.empty && e.IsDir && !e.Gone { // a first member may be on its way, in a place that is not known
			l.checkLater(w.volume)
		}
	}
}

// checkLater has a volume judged in a second, however often it is called until then.
func (l *listener) checkLater(volume string) {
	if l == nil {
		return
	} else if _, due := l.due.LoadOrStore(volume, true); !due {
		time.AfterFunc(time.Second, func() {
			l.due.Delete(volume)
			l.Changed(volume)
		})
	}
}

// watch follows a volume's member to its directories, or ends the watch if those are zero.
func (l *listener) watch(w watch, hasMember bool, e Etcd) {
	if l == nil {
		return
	}
	// Any other program on a CSI volume must never wait. The mark stays through a pause, which may end at any moment.
	marked := e.isEnforced() && !e.ChecksItself && (hasMember || e.Settings.Name != "")
	if l.starts != nil && w.dirs.Data != "" {
		if err := w.dirs.In(w.dirs.Data, func(dir *kmount.Dir) error { return l.starts.SetMarked(dir, marked, StartFile) }); err != nil {
			klog.ErrorS(err, "Cannot have etcd's starts wait for the verdict", "volume", w.volume)
		}
	}
	w.vital = map[int][]string{}
	for dir, entries := range w.dirs.vitalEntries() {
		if l.changes == nil {
			break
		}
		// One that is missing shows in its parent when it comes.
		if number, err := l.changes.Add(filepath.Join(w.dirs.Shown(), dir)); err == nil {
			w.vital[number] = entries
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for number := range l.volumes[w.volume].vital {
		if _, kept := w.vital[number]; !kept {
			l.changes.Remove(number)
		}
	}
	// A device's number passes to another volume once the first is unmounted.
	maps.DeleteFunc(l.volumes, func(_ string, other watch) bool { return other.dirs.Device == w.dirs.Device })
	if l.volumes[w.volume] = w; w.dirs.Staging == "" {
		delete(l.volumes, w.volume)
	}
}

// vitalEntries maps each directory on the way to the member's files to its entries that lead there.
func (d Dirs) vitalEntries() map[string][]string {
	entries := map[string][]string{}
	var ends []string
	if d.WAL != "" {
		ends, entries[d.WAL] = append(ends, d.WAL), nil
	}
	if d.Data != "" {
		// A new member's database comes first, and for that moment its WAL seems to lie elsewhere.
		ends = append(ends, filepath.Join(d.Data, "member", "snap", "db"), etcddir.PlaceAt(d.Data).WAL)
		entries[channel.Dir], entries[filepath.Join(d.Data, channel.Dir)] = nil, nil
	}
	for _, path := range ends {
		for ; path != "."; path = filepath.Dir(path) {
			entries[filepath.Dir(path)] = append(entries[filepath.Dir(path)], filepath.Base(path))
		}
	}
	return entries
}
