package etcddir

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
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
	// Birth tells its directory from any other that takes the name.
	Birth string
	// Signature changes whenever one of its files does.
	Signature string
	// Touched changes at each start of etcd, which tries a write in its data directory.
	Touched int64

	segments    []segmentFile
	logDir      string
	snapDir, db string
	received    []string // the names of databases that a leader has sent
	unknown     string   // why it cannot be read
}

// segmentFile is a file of the log: etcd's name for it, and where that leads.
type segmentFile struct{ name, path string }

// Contents is what a member's files hold.
type Contents struct {
	Outline
	Log
	Database
	// Damage says what is broken, and Unknown why that cannot be told.
	Damage, Unknown string
	// Unreadable means that the damage is a failed read, which the next try may not repeat.
	Unreadable bool
	// LogRead means that Log can be relied on, whatever is unknown of the database.
	LogRead bool
	// lastOffset is where the last record begins in the newest segment.
	lastOffset int64
}

// Empty reports whether there is no member. A database that has applied nothing
// is none: a first join that failed leaves one.
func (c Contents) Empty() bool {
	return !c.HasLog && c.Applied == 0 && c.Damage == "" && c.Unknown == ""
}

// OutlineBelow looks at the member's files, and follows links as etcd does.
func (p Place) OutlineBelow(top Top) (o Outline, err error) {
	o.Place = p
	var files []string
	if p.WAL != "" {
		if err := o.addLog(top, p.WAL); err != nil {
			return o, err
		}
	}
	if p.Data != "" {
		if err := o.addDatabase(top, filepath.Join(p.Data, "member", "snap")); err != nil {
			return o, err
		}
		if info, err := os.Stat(o.follow(top, p.Data)); err == nil {
			o.Touched = info.ModTime().UnixNano()
		}
		files = append(files, o.db)
	}
	for _, s := range o.segments {
		files = append(files, s.path)
	}
	signature := sha256.New()
	_, _ = fmt.Fprint(signature, p, o.received, o.unknown)
	for _, path := range files {
		if info, err := os.Lstat(path); err == nil {
			st := info.Sys().(*syscall.Stat_t)
			_, _ = fmt.Fprintln(signature, info.Name(), st.Ino, st.Size, st.Ctim)
		}
	}
	o.Signature = fmt.Sprintf("%.8x", signature.Sum(nil))
	return o, nil
}

// follow returns where a path leads, or "" if that is not known, which it notes.
func (o *Outline) follow(top Top, path string) string {
	file, unknown := top.resolve(path)
	o.unknown = cmp.Or(o.unknown, unknown)
	return file
}

// addLog ignores a file whose name is no segment's, as etcd does.
func (o *Outline) addLog(top Top, dir string) error {
	o.logDir = o.follow(top, dir)
	entries, err := list(o.logDir)
	for _, e := range entries {
		if _, named := parseSegmentName(e.Name()); !named {
			continue
		}
		path := o.follow(top, filepath.Join(dir, e.Name()))
		if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
			o.unknown = fmt.Sprintf("the segment %q is no plain file", e.Name())
		}
		o.segments = append(o.segments, segmentFile{e.Name(), path})
	}
	if o.HasLog = len(o.segments) > 0; !o.HasLog || o.unknown != "" {
		return err
	}
	if o.Birth, err = Birth(o.logDir); err != nil {
		return err
	}
	var m Member
	err = m.readSegment(o.newest().path)
	o.Running = m.Running
	return err
}

// Segments returns the entries of the WAL's directory that etcd reads, the oldest first. One may be a link.
func (o Outline) Segments() (paths []string) {
	for _, segment := range o.segments {
		paths = append(paths, filepath.Join(o.logDir, segment.name))
	}
	return paths
}

func (o Outline) newest() segmentFile { return o.segments[len(o.segments)-1] }

func (o *Outline) addDatabase(top Top, dir string) error {
	o.snapDir = o.follow(top, dir)
	entries, err := list(o.snapDir)
	for _, e := range entries {
		if strings.HasSuffix(e.Name(), ".snap.db") {
			o.received = append(o.received, e.Name())
		}
	}
	o.db = o.follow(top, filepath.Join(dir, "db"))
	if info, err := os.Lstat(o.db); err == nil && info.Mode().IsRegular() {
		o.HasDB = true
	} else if err == nil {
		o.unknown = "its database is no plain file"
	} else if !gone(err) {
		return err
	}
	if !o.HasDB {
		return err
	}
	if o.Birth, err = Birth(o.snapDir); err != nil {
		return err
	}
	held, _, err := databaseHeld(o.db)
	o.Running = o.Running || held
	return err
}

// Check reads a stopped member's whole log, and a few pages of its database. It
// changes nothing. The Position that it returns is on stable storage.
func (o Outline) Check(ctx context.Context) (Contents, error) {
	c := Contents{Outline: o, Unknown: o.unknown}
	if o.HasLog && o.unknown == "" {
		if err := c.orUnreadable("its WAL", c.readLog(ctx, o.segments)); err != nil {
			return c, err
		}
		c.LogRead = c.Damage == "" && c.Unknown == ""
	}
	// etcd makes its database first, and a power cut may leave that empty.
	if info, err := os.Lstat(o.db); o.HasDB && (err != nil || info.Size() > 0 || o.HasLog) {
		if err := c.orUnreadable("its database", c.readDatabase(o.db)); err != nil {
			return c, err
		}
	}
	c.Damage = cmp.Or(c.Damage, c.mismatch(), c.lostArrival())
	if c.Unknown != "" {
		c.Damage = ""
	}
	return c, nil
}

// isBadSector reports whether the disk has failed a read. Any other error says nothing of the member.
func isBadSector(err error) bool {
	failed, _ := errors.AsType[*fs.PathError](err)
	return failed != nil && failed.Op == "read" && slices.Contains([]error{syscall.EIO, syscall.EBADMSG, syscall.EUCLEAN}, failed.Err)
}

// orUnreadable takes a bad sector for damage, and passes any other error on.
func (c *Contents) orUnreadable(what string, err error) error {
	if !isBadSector(err) {
		return err
	}
	c.Damage, c.Unreadable = cmp.Or(c.Damage, "the disk fails to read "+what+"; see dmesg"), true
	return nil
}

// mismatch compares the log with the database, if both belong here.
func (c Contents) mismatch() string {
	switch {
	case c.Place.Data == "" || c.Place.WAL == "":
	case c.HasLog && !c.HasDB:
		return "it has a WAL, and no database"
	case !c.HasLog && c.Applied > 0:
		return "it has a database, and no WAL"
	case c.HasLog && c.Applied > c.Last:
		return fmt.Sprintf("its WAL ends at index %d, before the %d that its database has applied", c.Last, c.Applied)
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
		_ = sent.readDatabase(filepath.Join(c.snapDir, name)) // one that cannot be read proves nothing
		if c.Revision < sent.Revision || len(c.Peers) == 0 && len(sent.Peers) > 0 {
			return fmt.Sprintf("its database claims index %d, but has less in it than the leader's %q, which lies beside it", c.Applied, name)
		}
	}
	return ""
}

// Follow reads what a running member's log has gained. The Position that it returns
// is on stable storage. Files that are being written can show no damage but a bad sector.
func (o Outline) Follow(cursor *Cursor) (c Contents, err error) {
	if o.HasDB {
		_ = c.readDatabase(o.db) // etcd may be reusing a page just now
	}
	if c.Outline, c.Damage, c.Unknown = o, "", cmp.Or(o.unknown, c.Unknown); !o.HasLog || o.unknown != "" {
		return c, nil
	}
	c.Log, err = cursor.advance(o.newest().path)
	if c.lastOffset = cursor.end.beforeLast.offset; errors.Is(cursor.end.why, errUnknownRecord) {
		c.Unknown = errUnknownRecord.Error()
	} else {
		c.LogRead = err == nil && c.MemberID != ""
	}
	err = c.orUnreadable("its WAL", err)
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
	case m.HasWAL:
		return PlaceAt(m.Path)
	case len(logs) == 1:
		return Place{m.Path, logs[0].Path}
	}
	return Place{Data: m.Path} // its WAL may lie on another volume
}
