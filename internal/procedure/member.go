package procedure

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What a rejoin and a restore both do with a member.

func (m *Member) dirs() []*Dir {
	if m.WAL == nil {
		return []*Dir{m.Data}
	}
	return []*Dir{m.Data, m.WAL}
}

// note changes what the record has of procedures, durably.
func (m *Member) note(ctx context.Context, change func(*record.Recovery)) error {
	change(&m.Recovery)
	return record.Update(context.WithoutCancel(ctx), m.Record, func(r *record.Record) {
		r.Member = cmp.Or(r.Member, &record.Member{}) // so that its directory, once set aside, is not taken for a new one
		change(&r.Recovery)
	})
}

// Local reads the ids and the list of whatever member is here, running or not. It is zero on a blank disk.
func (m *Member) Local() (found etcddir.Contents, _ error) {
	if m.Data.IsBlank() {
		return found, nil
	}
	wal := ""
	if m.WAL != nil && !m.WAL.IsBlank() {
		wal = m.WAL.Path()
	}
	outline, err := gate.DirsAt(filepath.Dir(m.Data.Path()), wal).OutlineBelow(etcddir.Here)
	if err != nil {
		return found, err
	}
	return outline.Follow(&etcddir.Cursor{})
}

// CheckStopped refuses while any process holds the member.
func (m *Member) CheckStopped(context.Context) error {
	found, err := m.Local()
	if err == nil && (found.Running || m.Site.Runs()) {
		return &mounter.Refusal{Volume: m.Name, Reason: mounter.InUse, Found: "etcd, or another program, still holds the member in " + m.Data.Shown(), Next: "Stop it, and run this again"}
	}
	return err
}

// CheckSettings refuses an etcd whose members are not ours to change.
func (m *Member) CheckSettings() error {
	switch s := m.Settings; {
	case s.Embedder != "":
		return Obstacle(s.Embedder+" manages this etcd's members itself", "Stop it, and run: "+words.Command("pause", m.Name)+
			". Then use its own way to rejoin or to restore, and run: "+words.Command("resume", m.Name)+", and: "+words.Command("accept", m.Name))
	case s.BootstrapFlag == "force-new-cluster":
		return Obstacle("etcd is set to force-new-cluster, which drops every other member at each start", "Take that out of "+s.Source)
	}
	return nil
}

// peerURLs are those of every other member that is known, or listed.
func (m *Member) peerURLs(listed ...etcddir.Peer) (urls []string) {
	for _, p := range listed {
		urls = append(urls, p.PeerURLs...)
	}
	s := m.Settings
	s.PeerURLs = s.OwnPeerURLs()
	return m.Known.Peers(s, urls...)
}

// WALRoom is what etcd allocates for a new WAL: a segment, and the next.
const WALRoom = 128_000_000

// checkRoom refuses unless a database and a WAL fit beside the old data. What an interrupted restore has left gives way.
func (m *Member) checkRoom(database int64) error {
	advice := cmp.Or(m.HowToMakeRoom, "Old data is never deleted for you. Move it off the disk, or use a larger one")
	err := m.Data.checkRoom(database+WALRoom, advice, m.Scratch)
	if err == nil && m.WAL != nil && m.WAL.SeenAt != m.Data.SeenAt {
		return m.WAL.checkRoom(WALRoom, advice)
	}
	return err
}

func (d *Dir) checkRoom(need int64, advice string, leftovers ...string) (err error) {
	free := room.OnBlankDisk(d.Blank.Size)
	if !d.IsBlank() {
		if free, err = room.Free(d.Path(), leftovers...); err != nil {
			return err
		}
	}
	if err := room.Check(d.Shown(), "the disk", need, free); err != nil {
		return Obstacle(err.Error(), advice)
	}
	return nil
}

// describeDirs says what will happen to the disks and the old data.
func (m *Member) describeDirs() (text []string) {
	for _, d := range m.dirs() {
		if exists, _ := paths.Exists(d.Path()); exists && !d.IsBlank() {
			text = append(text, fmt.Sprintf("%s will be set aside as %s.", d.Shown(), filepath.Base(d.Inside)+etcddir.SetAside+m.Time))
		} else if d.IsBlank() && (d == m.Data || d.Blank != m.Data.Blank) {
			text = append(text, fmt.Sprintf("The blank disk at %s (%s) will be FORMATTED, and become the disk of %s.", d.Blank.Path, words.Size(d.Blank.Size), d.Blank.Volume))
		}
	}
	return text
}

// replace sets a directory aside, and then takes the steps that fill its place.
func (m *Member) replace(ctx context.Context, d *Dir, fill ...Action) error {
	return m.Site.Change(ctx, d, slices.Insert(fill, 0, func(context.Context) error { return putAside(d.Path(), m.Time) })...)
}

func (m *Member) removeScratch() {
	if !m.Data.IsBlank() && m.Scratch != "" {
		_ = os.RemoveAll(m.Scratch) // status names what is left
	}
}

// start is the site's Start, which gives the failure the form of a refusal.
func (m *Member) start(ctx context.Context, reason mounter.Reason, failure error) (byHand string, err error) {
	return m.Site.Start(context.WithoutCancel(ctx), Refuse(m.Name, reason, failure)) // kubelet must not stay stopped
}

// whereOldDataLies is for the last words.
func (m *Member) whereOldDataLies() (lines []string) {
	for _, path := range setAsideOf(m.Settings) {
		lines = append(lines, "Old data, with every Secret, lies in "+path+".")
	}
	if len(lines) == 0 {
		return []string{"There was no old data on this disk to set aside."}
	} else if m.HowToClean != "" {
		lines[len(lines)-1] += " Once you no longer need it, run: " + m.HowToClean
	}
	return lines
}
