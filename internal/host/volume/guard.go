package volume

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/linux/dirwatch"
)

// guard freezes a member's directory the moment that the member is taken out of
// it, before any verdict: kubelet restarts a container within milliseconds.
type guard struct {
	mu      sync.Mutex
	watcher *dirwatch.Watcher // nil unless a daemon runs
	watches map[int]watched
	changed func(id string)
	// empty are the volumes that had no member to take at the last look. Were they frozen
	// too, the removal of an empty member/ at the end of one freeze would begin the next.
	empty map[string]bool
}

// watched is one directory on the way to a member's files.
type watched struct {
	volume string
	site   site
	// vital are its entries without which the member is gone.
	vital []string
	// freezes is false while a loss of the member would not hold etcd.
	freezes bool
}

// Guard watches the members of the volumes until ctx ends. It calls
// changed for a volume that must be examined again, which lifts a freeze that was not needed.
func (n *Node) Guard(ctx context.Context, changed func(id string)) (err error) {
	g := &n.guard
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watches, g.empty, g.changed = map[int]watched{}, map[string]bool{}, changed
	g.watcher, err = dirwatch.New(ctx, func(e dirwatch.Event) {
		g.mu.Lock()
		w, known := g.watches[e.Watch]
		all, empty := slices.Collect(maps.Values(g.watches)), g.empty[w.volume]
		g.mu.Unlock()
		vital := slices.Contains(w.vital, e.Name)
		if vital && w.freezes && e.Gone && !empty && !n.isPaused(w.volume) {
			if err := w.site.freeze(); err != nil {
				klog.ErrorS(err, "Cannot freeze etcd's directory", "volume", w.volume)
			}
		}
		if known && (vital || strings.HasSuffix(e.Name, ".wal") || e.Name == channel.RequestFile && !e.Gone || e.Name == channel.Dir) {
			changed(w.volume)
		}
		for i := 0; e.Watch == dirwatch.Overflow && i < len(all); i++ {
			changed(all[i].volume)
		}
	})
	return err
}

// isPaused reads the record, because the daemon may not have heard of the pause yet.
func (n *Node) isPaused(id string) bool {
	rec, _ := n.records.Load(id)
	return rec.Paused
}

// watch follows a volume's member to its site, or ends the watch if that is zero.
func (g *guard) watch(id string, s site, freezes bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.watcher == nil {
		return
	}
	now := map[int]watched{}
	for dir, vital := range s.vitalEntries() {
		// One that is missing shows in its parent when it comes.
		if number, err := g.watcher.Add(filepath.Join(s.Staging, s.Subdir, dir)); err == nil {
			now[number] = watched{id, s, vital, freezes}
		}
	}
	for number, w := range g.watches {
		if _, kept := now[number]; w.volume == id && !kept {
			g.watcher.Remove(number)
			delete(g.watches, number)
		}
	}
	maps.Copy(g.watches, now)
}

// tell has a volume examined again soon.
func (g *guard) tell(id string) {
	g.mu.Lock()
	changed := g.changed
	g.mu.Unlock()
	if changed != nil {
		changed(id)
	}
}

// saw records whether a look found no member.
func (g *guard) saw(id string, empty bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if delete(g.empty, id); empty && g.watcher != nil {
		g.empty[id] = true
	}
}

// vitalEntries maps each directory on the way to the member's files to its entries that lead there.
func (s site) vitalEntries() map[string][]string {
	entries := map[string][]string{}
	var ends []string
	if s.WAL != "" {
		ends, entries[s.WAL] = append(ends, s.WAL), nil
	}
	if s.Data != "" {
		ends = append(ends, filepath.Join(s.Data, "member", "snap", "db"))
		entries[channel.Dir], entries[filepath.Join(s.Data, channel.Dir)] = nil, nil
	}
	for _, path := range ends {
		for ; path != "."; path = filepath.Dir(path) {
			entries[filepath.Dir(path)] = append(entries[filepath.Dir(path)], filepath.Base(path))
		}
	}
	return entries
}
