package gate

import (
	"cmp"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Dirs is where a member's files lie.
type Dirs struct {
	// Subdir is the directory that etcd is shown of the volume at Staging. A site with no privilege leaves all three zero.
	Staging, Subdir string
	Device          uint64
	// SeenAt is where etcd sees that directory on this host, or "" if that is not known.
	SeenAt string
	// Called, if set, is what messages call that directory.
	Called string
	// Place is below that directory.
	etcddir.Place
}

// DirsAt is for an etcd that sees its directories just as this process does. wal may be "".
func DirsAt(data, wal string) Dirs {
	wal = cmp.Or(wal, etcddir.PlaceAt(data).WAL)
	return Dirs{SeenAt: "/", Place: etcddir.Place{Data: filepath.Join(".", kmount.Resolve(data)), WAL: filepath.Join(".", kmount.Resolve(wal))}}
}

// DirsOn finds the member of a staged volume, which etcd sees at seenAt if that is known. It prefers etcd's
// settings, then where the member was, and then what is there. A member that was set aside is thus not taken for it.
func DirsOn(r mounter.Report, seenAt string, s etcd.Settings, known record.Member) Dirs {
	d := Dirs{Staging: r.Staging, Subdir: r.Subdir, Device: r.Device, SeenAt: seenAt, Place: r.Members.Place()}
	if len(r.Members) == 0 && seenAt != "" {
		linked, _ := FindThroughLinks(d.Shown()) // the reading reports that
		d.Place = linked.Place()
	}
	data, _ := s.DataDir.Under(seenAt)
	wal, _ := s.WALDir.Under(seenAt)
	running := r.Members.Main().Running()
	hasMoved := running != nil && !running.WALOnly && running.Path != known.Data && known.MemberID != "" && running.MemberID == known.MemberID
	switch {
	case data != "" && s.WALDir == (etcd.Path{}):
		d.Place = etcddir.PlaceAt(data)
	case data != "" || wal != "":
		d.Place = etcddir.Place{Data: data, WAL: wal}
	case known.Place == etcddir.Place{}, known.Birth == "" && r.Members.Running() != nil, hasMoved, known.Unconfirmed && running != nil:
	case known.WAL == "" && known.Data == d.Data, known.Data == "" && d.Data != "" && len(r.Members) > 0: // the other part has come
	default:
		d.Place = known.Place
	}
	return d
}

// Shown is the directory that etcd is shown, as this process reaches it.
func (d Dirs) Shown() string { return filepath.Join("/", d.Staging, d.Subdir) }

func (d Dirs) top() etcddir.Top { return etcddir.Top{Path: d.Shown(), SeenAt: d.SeenAt} }

// FindThroughLinks also finds a member that etcd reaches by a link in dir, which a mount would hide as well.
func FindThroughLinks(dir string) (etcddir.Members, error) {
	entries, _ := os.ReadDir(dir) // Find reports the error
	var links []string
	for _, e := range entries {
		if e.Type() == fs.ModeSymlink && e.Name() != "member" {
			links = append(links, e.Name())
		}
	}
	return etcddir.Find(dir, links...)
}
