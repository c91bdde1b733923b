package volume

import (
	"cmp"
	"context"
	"sync"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// Finding the member on a volume, and reading its files.

// readFiles adds all that the member's files tell.
func (n *Node) readFiles(ctx context.Context, s subject, place etcddir.Place, e *evidence, starts *starts) (err error) {
	if e.found, err = n.read(ctx, s, place); err != nil {
		return err
	}
	e.found.Damage = starts.damageIn(ctx, e.found)
	if e.found.Unknown != "" {
		locked, _ := etcddir.LockedOn(s.Device) // without it, they are held
		e.inUse = e.found.Running || locked && !e.found.HasDB || e.OnLoss == "" && e.Spared != ""
	}
	e.begunAgain = false
	if known := e.Member; known != nil && known.Witness != (etcddir.Witness{}) && e.found.LogRead && decide(*e) == "" {
		e.begunAgain, err = e.found.Lacks(known.Witness)
	}
	return err
}

// place prefers etcd's settings, then where the member was, and then what is there. A member that was set aside is thus not taken for it.
func (s subject) place(known *marked) etcddir.Place {
	data, _ := s.settings.DataDir.Under(s.dataDir)
	wal, _ := s.settings.WALDir.Under(s.dataDir)
	likeliest := s.Members.Place()
	if len(s.Members) == 0 && s.dataDir != "" {
		linked, _ := findThroughLinks(s.shown()) // the reading reports that
		likeliest = linked.Place()
	}
	switch {
	case data != "" && s.settings.WALDir == (etcd.Path{}):
		return etcddir.PlaceAt(data)
	case data != "" || wal != "":
		return etcddir.Place{Data: data, WAL: wal}
	case known == nil, known.Birth == "" && s.Members.Running() != nil:
		return likeliest
	case s.hasMoved(known):
		return likeliest
	case known.WAL == "" && known.Data == likeliest.Data, known.Data == "" && likeliest.Data != "" && len(s.Members) > 0:
		return likeliest
	}
	return known.Place
}

// hasMoved reports whether an etcd with the known ids runs in another directory.
func (s subject) hasMoved(known *marked) bool {
	running := s.Members.Main().Running()
	return running != nil && !running.WALOnly && running.Path != known.Data && known.MemberID != "" && running.MemberID == known.MemberID
}

// reading is what the last look read of a volume's member, to save reading it again.
type reading struct {
	sync.Mutex
	cursor  etcddir.Cursor
	stopped etcddir.Contents
}

func (n *Node) readingOf(id string) *reading {
	n.mu.Lock()
	defer n.mu.Unlock()
	if n.readings[id] == nil {
		n.readings[id] = &reading{}
	}
	return n.readings[id]
}

// forgetReading is for a volume that is not mounted: anything may happen to its disk.
func (n *Node) forgetReading(id string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.readings, id)
}

// read tries again if the files change under it: what a starting etcd or a copy is in the middle of is no damage.
func (n *Node) read(ctx context.Context, s subject, place etcddir.Place) (etcddir.Contents, error) {
	r := n.readingOf(s.ID)
	r.Lock()
	defer r.Unlock()
	if r.stopped.Unreadable {
		r.stopped = etcddir.Contents{}
	}
	before, err := place.OutlineBelow(s.top())
	for err == nil && !before.Running && before.Signature != r.stopped.Signature {
		contents, checkErr := before.Check(ctx)
		if before, err = place.OutlineBelow(s.top()); err == nil && !before.Running && before.Signature == contents.Signature {
			if err = checkErr; err == nil {
				r.stopped = contents
			}
		}
		err = cmp.Or(err, ctx.Err())
	}
	if err != nil || !before.Running {
		r.stopped.Touched = before.Touched
		return r.stopped, err
	}
	return before.Follow(&r.cursor)
}
