package history

import (
	"fmt"
	"path"
	"regexp"
	"strconv"
	"time"

	"github.com/mountgate/mountgate/internal/backup"
)

// The names say all that is needed to choose a file, so a store describes itself, and a node can tend it with no key.
//
//	TIME-CLUSTER/KIND-TIME[-TIME]-revN[-N][-forKEYS][.db|.tar].zst[.age]
//
// The folder is a timeline. In a directory of backups it lies in VOLUME-NODE.history, and its snapshots are the backups.

// Kind is what a file holds.
type Kind string

// The kinds.
const (
	// Begin is empty. It tells which backups are of a timeline that has no change yet.
	Begin Kind = "begin"
	// Anew takes its place if the cluster was seen not to continue what it had before.
	Anew     Kind = "anew"
	Snapshot Kind = "snapshot"
	Changes  Kind = "changes"
	// Hash is etcd's own, of one revision. Proof is empty, and means that a trial restore has given that hash.
	Hash  Kind = "hash"
	Proof Kind = "proof"
	// Rebuild has the files that new machines need.
	Rebuild Kind = "files"
)

// File is one of a store, as its name describes it.
type File struct {
	Kind Kind
	// Name is its whole name in the store.
	Name string
	Size int64
	// First and Last are revisions, and From and To their times. They differ only for Changes.
	First, Last int64
	From, To    time.Time
	// Keys tells one list of recipients from another. It is "" for a file that is not encrypted.
	Keys string
	// Plain means that it is a backup: a snapshot with nothing around it.
	Plain bool
}

// FileAt describes one that is of a single moment.
func FileAt(kind Kind, revision int64, at time.Time) File {
	at = at.UTC().Truncate(time.Millisecond)
	return File{Kind: kind, First: revision, Last: revision, From: at, To: at}
}

// FileOf describes a backup. An etcd that has had no write is at revision 1.
func FileOf(b backup.Backup) File {
	f := FileAt(Snapshot, max(b.Revision, 1), b.Time)
	f.Name, f.Size, f.Plain = path.Base(b.Path), b.Size, true
	return f
}

// Among returns a test for whether a file is one of the backups.
func Among(backups []backup.Backup) func(File) bool {
	names := map[string]bool{}
	for _, b := range backups {
		names[FileOf(b).Name] = true
	}
	return func(f File) bool { return names[f.Name] }
}

// Has reports whether a revision is among the file's.
func (f File) Has(revision int64) bool { return f.First <= revision && revision <= f.Last }

const (
	encryptedSuffix = ".age"
	timeForm        = `(\d{8}T\d{6}\.\d{3}Z)`
)

var (
	timelineName = regexp.MustCompile(`^` + timeForm + `-([0-9a-f]{1,16})$`)
	fileName     = regexp.MustCompile(`^([a-z]+)-` + timeForm + `(?:-` + timeForm + `)?-rev(\d{1,18})(?:-(\d{1,18}))?(?:-for([0-9a-f]{8}))?(?:\.db|\.tar)?\.zst(?:\.age)?$`)
)

func (f File) baseName() string {
	from, to := f.From.UTC().Format(backup.TimeInNames), f.To.UTC().Format(backup.TimeInNames)
	keys := ""
	if f.Keys != "" {
		keys = "-for" + f.Keys
	}
	if f.Kind == Changes {
		return fmt.Sprintf("%s-%s-%s-rev%d-%d%s.zst", f.Kind, from, to, f.First, f.Last, keys)
	}
	return fmt.Sprintf("%s-%s-rev%d%s%s.zst", f.Kind, from, f.Last, keys, map[Kind]string{Snapshot: ".db", Rebuild: ".tar"}[f.Kind])
}

// parseFile takes only a name that baseName would give.
func parseFile(name string) (f File, ok bool) {
	base := path.Base(name)
	part := fileName.FindStringSubmatch(base)
	if part == nil {
		return f, false
	}
	f.Kind, f.Name, f.Keys = Kind(part[1]), name, part[6]
	f.From, _ = time.Parse(backup.TimeInNames, part[2])
	f.First, _ = strconv.ParseInt(part[4], 10, 64)
	if f.To, f.Last = f.From, f.First; f.Kind == Changes {
		f.To, _ = time.Parse(backup.TimeInNames, part[3])
		f.Last, _ = strconv.ParseInt(part[5], 10, 64)
	}
	return f, 1 <= f.First && f.First <= f.Last && (base == f.baseName() || base == f.baseName()+encryptedSuffix)
}

// NewTimeline returns one that has no file yet, and would lie in a folder, or with "" at the top.
func NewTimeline(folder, cluster string, began time.Time) Timeline {
	id := began.UTC().Format(backup.TimeInNames) + "-" + cluster
	return Timeline{ID: id, Cluster: cluster, Began: began, Folder: path.Join(folder, id)}
}

func parseTimeline(folder string) (t Timeline, ok bool) {
	part := timelineName.FindStringSubmatch(path.Base(folder))
	if part == nil {
		return t, false
	}
	began, err := time.Parse(backup.TimeInNames, part[1])
	return NewTimeline(path.Dir(folder), part[2], began), err == nil
}
