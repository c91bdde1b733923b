package gate

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/verdict"
)

// Reading a member's files.

// readFiles also counts etcd's starts, in the mark, and drops a member from that which was only a copy.
func (g *Gate) readFiles(ctx context.Context, name string, dirs Dirs, s etcd.Settings, mark *record.Mark) (files verdict.Files, err error) {
	files.Dir = filepath.Join(cmp.Or(dirs.Called, dirs.SeenAt, dirs.Shown()), cmp.Or(dirs.Data, dirs.WAL))
	cached, _ := g.readings.LoadOrStore(name, &reading{})
	if files.Contents, err = cached.(*reading).read(ctx, dirs); err != nil {
		return files, err
	}
	if s.Name == "" && wasOnlyACopy(mark.Known(), files) {
		mark.Member = nil
	}
	if !paths.IsThere(filepath.Join(dirs.Shown(), dirs.Data, StartFile)) { // a start that waits is counted once it has been made
		countStart(&mark.Starts, files.Contents)
	}
	files.Damage = damageIn(ctx, &mark.Starts, files.Contents)
	if files.Unknown != "" {
		locked, _ := etcddir.LockedOn(dirs.Device) // without it, they are held
		files.InUse = files.Running || locked && !files.HasDB
	}
	if dirs.Data == "" && files.HasLog && !files.Running && files.Position.Term == 0 {
		files.DatabaseMayHaveData = !hasNewDatabase(ctx, s.DataDir.Host)
	}
	if witness := mark.Known().Witness; witness != (etcddir.Witness{}) && files.LogRead && !verdict.IsAnothers(*mark, files) {
		files.BegunAgain, err = files.Lacks(witness)
	}
	return files, err
}

// wasOnlyACopy reports whether a member was only ever found, and another one runs in another directory.
func wasOnlyACopy(known record.Member, files verdict.Files) bool {
	return known.Unconfirmed && known.MemberID != "" && known.Data != "" && files.Running && files.Place.Data != known.Data && files.MemberID != known.MemberID
}

// reading is what the last check read of a member, to save reading it again.
type reading struct {
	sync.Mutex
	cursor  etcddir.Cursor
	stopped etcddir.Contents
}

// read tries again if the files change under it: what a starting etcd or a copy is in the middle of is no damage.
func (r *reading) read(ctx context.Context, dirs Dirs) (etcddir.Contents, error) {
	r.Lock()
	defer r.Unlock()
	if r.stopped.Unreadable {
		r.stopped = etcddir.Contents{}
	}
	before, err := dirs.OutlineBelow(dirs.top())
	for err == nil && !before.Running && before.Signature != r.stopped.Signature {
		contents, checkErr := before.Check(ctx)
		if before, err = dirs.OutlineBelow(dirs.top()); err == nil && !before.Running && before.Signature == contents.Signature {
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

// A normal start waits for a few pages of the database only. A bad page elsewhere makes etcd exit
// at every start, so when it keeps exiting, the database is read through once.
const readThroughAfter = 2

// countStart notes a start since the last check.
func countStart(s *record.Starts, found etcddir.Contents) {
	switch {
	case found.Empty():
		*s = record.Starts{}
	case found.Position.Index > s.Index:
		*s = record.Starts{Touched: found.Touched, Index: found.Position.Index}
	case found.Touched != s.Touched:
		s.Failed++
		s.Touched, s.Index = found.Touched, found.Position.Index
	}
}

// damageIn reads the database through if etcd keeps exiting, or if files that were damaged have changed.
func damageIn(ctx context.Context, s *record.Starts, found etcddir.Contents) string {
	due := s.Signature == "" && s.Failed >= readThroughAfter || s.Damage != "" && s.Signature != found.Signature
	switch {
	case found.Running || !found.HasDB || found.Damage != "" || found.Unknown != "":
		return found.Damage
	case s.Failed >= readThroughAfter && found.LacksSnapshotFile():
		return "etcd keeps exiting, and the .snap file of its last snapshot is gone or broken"
	case due:
		damage, err := found.ReadThrough(ctx)
		if err != nil {
			klog.V(1).ErrorS(err, "Cannot read etcd's database through")
		}
		if s.Damage != "" && damage == "" { // they have been put right
			s.Failed, s.Signature, s.Damage = 0, "", ""
		} else {
			s.Signature, s.Damage = found.Signature, damage
		}
	}
	return s.Damage
}
