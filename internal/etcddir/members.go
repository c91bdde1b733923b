package etcddir

import (
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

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
