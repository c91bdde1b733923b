package etcddir

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// Place is where a member lies below a directory. A part that lies elsewhere is "".
type Place struct {
	Data string `json:"data,omitempty"`
	WAL  string `json:"wal,omitempty"`
}

// PlaceAt is the place of a member that has its WAL in its data directory.
func PlaceAt(dataDir string) Place { return Place{dataDir, filepath.Join(dataDir, "member", "wal")} }

// Outline is what can be told of a member without reading it.
type Outline struct {
	Place         Place
	HasLog, HasDB bool
	Running       bool
	// Holder is the process that runs it, or 0 if that cannot be seen from here.
	Holder int
	// Birth tells its directory from any other that takes the name.
	Birth string
	// Signature changes whenever one of its files does.
	Signature string

	segments []string
	db       string
	received []string // the names of databases that a leader has sent
	odd      string   // why it cannot be read
}

// Contents is what a member's files hold.
type Contents struct {
	Outline
	Log
	Database
	// Damage says what is broken, and Unknown why that cannot be told.
	Damage, Unknown string
}

// Empty reports whether there is no member. A database that has applied nothing
// is none: a first join that failed leaves one.
func (c Contents) Empty() bool {
	return !c.HasLog && c.Applied == 0 && c.Damage == "" && c.Unknown == ""
}

// Outline looks at the member's files below root.
func (p Place) Outline(root string) (o Outline, err error) {
	o.Place = p
	var files []string
	if p.WAL != "" {
		if err := o.addLog(root, p.WAL); err != nil {
			return o, err
		}
	}
	if p.Data != "" {
		if err := o.addDatabase(root, filepath.Join(p.Data, "member", "snap")); err != nil {
			return o, err
		}
		files = append(files, o.db)
	}
	signature := sha256.New()
	_, _ = fmt.Fprint(signature, p, o.received)
	for _, path := range append(files, o.segments...) {
		if info, err := os.Lstat(path); err == nil {
			st := info.Sys().(*syscall.Stat_t)
			_, _ = fmt.Fprintln(signature, info.Name(), st.Ino, st.Size, st.Ctim)
		}
	}
	o.Signature = fmt.Sprintf("%.8x", signature.Sum(nil))
	return o, nil
}

// enter lists a directory below root, unless the way to it has a link: in etcd's container that may lead elsewhere.
func (o *Outline) enter(root, dir string) ([]fs.DirEntry, error) {
	for way := dir; way != "."; way = filepath.Dir(way) {
		if _, err := os.Readlink(filepath.Join(root, way)); err == nil {
			o.odd = fmt.Sprintf("%q is a link", way)
			return nil, nil
		}
	}
	return list(filepath.Join(root, dir))
}

func (o *Outline) addLog(root, dir string) error {
	entries, err := o.enter(root, dir)
	for _, e := range entries {
		if _, named := parseSegmentName(e.Name()); !strings.HasSuffix(e.Name(), ".wal") {
			continue
		} else if !named || !e.Type().IsRegular() {
			o.odd = fmt.Sprintf("%q is no segment of a log that we know", e.Name())
		}
		o.segments = append(o.segments, filepath.Join(root, dir, e.Name()))
	}
	if o.HasLog = len(o.segments) > 0; !o.HasLog || o.odd != "" {
		return err
	}
	if o.Birth, err = birth(filepath.Join(root, dir)); err != nil {
		return err
	}
	var m Member
	err = m.readSegment(o.segments[len(o.segments)-1])
	o.Running = m.Running
	return err
}

func (o *Outline) addDatabase(root, dir string) error {
	entries, err := o.enter(root, dir)
	o.db = filepath.Join(root, dir, "db")
	for _, e := range entries {
		switch {
		case strings.HasSuffix(e.Name(), ".snap.db"):
			o.received = append(o.received, e.Name())
		case e.Name() == "db" && e.Type().IsRegular():
			o.HasDB = true
		case e.Name() == "db":
			o.odd = "its database is no plain file"
		}
	}
	if !o.HasDB {
		return err
	}
	if o.Birth, err = birth(filepath.Dir(o.db)); err != nil {
		return err
	}
	held, holder, err := databaseHeld(o.db)
	o.Running, o.Holder = o.Running || held, holder
	return err
}

// Check reads a stopped member's whole log, and a few pages of its database. It
// changes nothing. The Position that it returns is on stable storage.
func (o Outline) Check(ctx context.Context) (Contents, error) {
	c := Contents{Outline: o, Unknown: o.odd}
	if o.HasLog && o.odd == "" {
		if err := c.readLog(ctx, o.segments); err != nil {
			return c, err
		}
	}
	// etcd makes its database first, and a power cut may leave that empty.
	if info, err := os.Lstat(o.db); o.HasDB && (err != nil || info.Size() > 0 || o.HasLog) {
		if err := c.readDatabase(o.db); err != nil {
			return c, err
		}
	}
	c.Damage = cmp.Or(c.Damage, c.mismatch(), c.lostArrival())
	if c.Unknown != "" {
		c.Damage = ""
	}
	return c, nil
}

// mismatch compares the log with the database, if both belong here.
func (c Contents) mismatch() string {
	switch {
	case c.Place.Data == "" || c.Place.WAL == "":
	case c.HasLog && !c.HasDB:
		return "it has a log, and no database"
	case !c.HasLog && c.Applied > 0:
		return "it has a database, and no log"
	// etcd finishes by itself the arrival of a leader's database.
	case c.Applied < c.snapshot && !slices.Contains(c.received, receivedName(c.snapshot)):
		return fmt.Sprintf("its database has applied index %d, which is behind its snapshot at %d", c.Applied, c.snapshot)
	}
	return ""
}

// receivedName is that of the database that a leader has sent at an index. These sort as their indexes do.
func receivedName(index uint64) string { return fmt.Sprintf("%016x.snap.db", index) }

// lostArrival finds a database that claims the index of a leader's, and has not got its contents.
// etcd renames the leader's into place with no flush, and writes the new index into the old one as it closes that.
// If a power cut undoes the rename, etcd goes on from the old one, without the writes in between.
func (c Contents) lostArrival() string {
	for _, name := range c.received {
		if name > receivedName(c.Applied) {
			continue // etcd has yet to take it
		}
		var sent Contents
		_ = sent.readDatabase(filepath.Join(filepath.Dir(c.db), name)) // one that cannot be read proves nothing
		if c.Revision < sent.Revision || len(c.Peers) == 0 && len(sent.Peers) > 0 {
			return fmt.Sprintf("its database claims index %d, but has less in it than the leader's %q, which lies beside it", c.Applied, name)
		}
	}
	return ""
}

// Follow reads what a running member's log has gained. The Position that it returns
// is on stable storage. Files that are being written can show no damage.
func (o Outline) Follow(cursor *Cursor) (c Contents, err error) {
	if o.HasDB {
		_ = c.readDatabase(o.db) // etcd may be reusing a page just now
	}
	if c.Outline, c.Damage, c.Unknown = o, "", cmp.Or(o.odd, c.Unknown); o.HasLog && c.Unknown == "" {
		c.Log, err = cursor.advance(o.segments[len(o.segments)-1])
	}
	return c, err
}

// Place returns where the likeliest member lies.
func (all Members) Place() Place {
	m := all.Likeliest()
	logs := slices.DeleteFunc(slices.Clone(all), func(m Member) bool { return !m.WALOnly })
	switch {
	case m == nil:
		return PlaceAt(".")
	case m.WALOnly:
		return Place{WAL: m.Path}
	case m.WALBirth != "":
		return PlaceAt(m.Path)
	case len(logs) == 1:
		return Place{m.Path, logs[0].Path}
	}
	return Place{Data: m.Path} // its WAL may lie on another volume
}
