// Package etcddir is the one search for etcd's members in a tree, and says
// whether each runs and what its files hold. It changes no file.
//
// It lies below the gate, whose released API names its type Member.
package etcddir

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/raftlog"
)

// Member is a directory that holds a member's database, its WAL, or both.
type Member struct {
	// Path is relative to the top of the search.
	Path string `json:"path,omitempty"`
	// An etcd that restarts empty gets the same ids, so equal ones prove nothing.
	MemberID  string `json:"memberID,omitempty"`
	ClusterID string `json:"clusterID,omitempty"`
	DBBytes   int64  `json:"dbBytes"`
	Running   bool   `json:"running"`
	// The search leaves these to whoever reads the member. Mark is the last position that the node has recorded.
	Name     string           `json:"name,omitempty"`
	Position raftlog.Position `json:"position,omitzero"`
	Mark     raftlog.Position `json:"mark,omitzero"`
	// Last is the WAL's last entry, committed or not.
	Last raftlog.Position `json:"last,omitzero"`
	// WALOnly marks a directory that is given over to the WAL, and is no data directory.
	WALOnly bool `json:"-"`
	// Holder is the process that runs it, or 0 if that cannot be seen from here.
	Holder int `json:"-"`
	// HasWAL is false for a data directory whose WAL lies elsewhere.
	HasWAL bool `json:"-"`
}

// The limits of a search.
const maxDirs, maxDepth, maxEntries = 2000, 8, 10000

// The marks in a directory's name that keep the search out of it.
const (
	// Unfinished ends the name of a copy that is still being made. etcd uses it too.
	Unfinished = ".tmp"
	// Released is in the name of what a released volume leaves on its disk.
	Released = ".released-"
	// SetAside is in the name of what a new member has taken the place of.
	SetAside = ".set-aside-"
)

// Find searches root. A read that fails is an error: what cannot be read may
// hold a member. A missing root holds none. It follows no link, and stops at its
// limits, but always looks in the likely directories, which are relative to root.
func Find(root string, likely ...string) (Members, error) {
	var found Members
	queue, seen := append([]string{"."}, likely...), map[string]bool{}
	for i := 0; i < len(queue) && i < maxDirs; i++ {
		dir := filepath.Clean(queue[i])
		if seen[dir] {
			continue
		}
		seen[dir] = true
		entries, err := list(filepath.Join(root, dir))
		if err != nil {
			return nil, err
		}
		m, err := describe(filepath.Join(root, dir), entries)
		if err != nil {
			return nil, err
		} else if m != nil {
			m.Path = dir
			found = append(found, *m)
		}
		for _, e := range entries {
			name := e.Name()
			outOfUse := strings.HasSuffix(name, Unfinished) || strings.Contains(name, Released) || strings.Contains(name, SetAside)
			skip := name == "lost+found" || m != nil && name == "member" || outOfUse
			if e.IsDir() && !skip && strings.Count(dir, "/") < maxDepth-1 {
				queue = append(queue, filepath.Join(dir, name))
			}
		}
	}
	depth := func(m Member) int { return strings.Count(filepath.Join("/", m.Path, "x"), "/") }
	slices.SortStableFunc(found, func(a, b Member) int { return depth(a) - depth(b) })
	return found, nil
}

func gone(err error) bool { return errors.Is(err, fs.ErrNotExist) || errors.Is(err, unix.ENOTDIR) }

// list reads a directory in order. One that is gone is empty.
func list(dir string) ([]fs.DirEntry, error) {
	f, err := os.OpenFile(dir, os.O_RDONLY|unix.O_DIRECTORY, 0)
	if gone(err) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	defer f.Close()
	entries, err := f.ReadDir(maxEntries)
	if errors.Is(err, io.EOF) || gone(err) {
		err = nil
	}
	slices.SortFunc(entries, func(a, b fs.DirEntry) int { return strings.Compare(a.Name(), b.Name()) })
	return entries, err
}

// segments lists the WAL files of a data directory, or of a directory that is
// given over to the WAL, the oldest first.
func segments(dir string, entries []fs.DirEntry) (paths []string, err error) {
	if slices.ContainsFunc(entries, func(e fs.DirEntry) bool { return e.Name() == "member" }) {
		dir = filepath.Join(dir, "member", "wal")
		entries, err = list(dir)
	}
	for _, e := range entries {
		if e.Type().IsRegular() && strings.HasSuffix(e.Name(), ".wal") {
			paths = append(paths, filepath.Join(dir, e.Name()))
		}
	}
	// A stray file is no part of a log. With no other there, it may still be someone's data.
	stray := func(path string) bool {
		_, named := parseSegmentName(filepath.Base(path))
		return !named
	}
	if named := slices.DeleteFunc(slices.Clone(paths), stray); len(named) > 0 {
		return named, err
	}
	return paths, err
}

// describe returns nil if dir holds no member.
func describe(dir string, entries []fs.DirEntry) (*Member, error) {
	wal, err := segments(dir, entries)
	db := filepath.Join(dir, "member", "snap", "db")
	info, dbErr := os.Lstat(db)
	hasDB := dbErr == nil && info.Mode().IsRegular()
	if err != nil || dbErr != nil && !gone(dbErr) {
		return nil, cmp.Or(err, dbErr)
	} else if !hasDB && len(wal) == 0 {
		return nil, nil
	}
	m := &Member{HasWAL: len(wal) > 0}
	if hasDB {
		m.DBBytes = info.Size()
		m.Running, m.Holder, err = databaseHeld(db)
	}
	if m.HasWAL && err == nil {
		// etcd purges old segments at any time, and always holds the newest.
		newest := wal[len(wal)-1]
		m.WALOnly = filepath.Dir(newest) == dir
		err = m.readSegment(newest)
	}
	return m, err
}

// Birth tells a directory from any other that takes its name. etcd makes those of its database and its WAL once.
func Birth(dir string) (string, error) {
	var st unix.Statx_t
	if err := unix.Statx(unix.AT_FDCWD, dir, 0, unix.STATX_INO|unix.STATX_BTIME, &st); gone(err) {
		return "", nil
	} else if err != nil {
		return "", &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	// The time is only compared with itself, so no step of the clock matters.
	return fmt.Sprintf("%d@%d.%09d", st.Ino, st.Btime.Sec, st.Btime.Nsec), nil
}

// Members is the result of a search, the shallowest first.
type Members []Member

// Under returns those at or below dir, with their paths relative to it.
func (all Members) Under(dir string) (some Members) {
	for _, m := range all {
		if rel, err := filepath.Rel(dir, m.Path); err == nil && filepath.IsLocal(rel) {
			m.Path = rel
			some = append(some, m)
		}
	}
	return some
}

// At returns the one at path, or nil.
func (all Members) At(path string) *Member {
	return all.first(func(m Member) bool { return m.Path == path })
}

// Running returns one that an etcd holds, or nil.
func (all Members) Running() *Member { return all.first(func(m Member) bool { return m.Running }) }

// Likeliest returns the one that runs or else the shallowest, or nil.
func (all Members) Likeliest() *Member {
	main := all.Main()
	if m := main.Running(); m != nil || len(main) == 0 {
		return m
	}
	return &main[0]
}

func (all Members) first(is func(Member) bool) *Member {
	if i := slices.IndexFunc(all, is); i >= 0 {
		return &all[i]
	}
	return nil
}

// String lists their paths.
func (all Members) String() string {
	var paths []string
	for _, m := range all {
		paths = append(paths, fmt.Sprintf("%q", m.Path))
	}
	return strings.Join(paths, " and ")
}

// AtTop reports whether the top of the search is a data directory, or has the WAL in wal/.
func (all Members) AtTop() bool { return all.At(".") != nil || all.At("wal") != nil }

// Main returns the data directories or, if there is none, the WAL directories.
func (all Members) Main() Members {
	if data := slices.DeleteFunc(slices.Clone(all), func(m Member) bool { return m.WALOnly }); len(data) > 0 {
		return data
	}
	return all
}
