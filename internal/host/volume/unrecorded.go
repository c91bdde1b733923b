package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/state"
)

// Unrecorded is the gate of an etcd that has its own directory and its peers to go by, and the node's
// CSI driver if there is one. It needs no privilege.
type Unrecorded struct {
	Settings etcd.Settings
	OnLoss   OnLoss
	// RejoinAfter is how long a loss must have lasted.
	RejoinAfter time.Duration
	Say         func(string)

	// unsaved is a finding that the disk has not taken.
	unsaved finding
	note    *runNote
	driver  driverWord
	lostAt  time.Time
	last    etcddir.Contents
}

// runRecord is what mountgate run remembers, on the volume itself.
type runRecord struct {
	recovery
	Finding finding `json:"finding,omitzero"`
}

// Ruling is what one look has decided.
type Ruling struct {
	// Held says why etcd may not start yet, and is "" if it may.
	Held string
	// Empty means that it waits with no data, and knows of no cluster. Its peers may be told so.
	Empty bool
	// Joins is zero unless etcd must be set to join.
	Joins etcd.Roster
	// Promote means that Promote must run beside etcd.
	Promote bool
}

// OwnDir lies in etcd's data directory. It is made only after a loss, or by the node's driver.
func (u *Unrecorded) OwnDir() string { return filepath.Join(u.Settings.DataDir.Host, channel.Dir) }

func (u *Unrecorded) store() state.Store[runRecord, *runRecord] {
	return state.Store[runRecord, *runRecord]{Dir: u.OwnDir()}
}

// load takes a record that cannot be read for one of a loss, because no other is written. No removal then counts as our own.
func (u *Unrecorded) load() (*runRecord, error) {
	r, err := u.store().Load("run")
	if errors.Is(err, state.ErrNewer) {
		return nil, fmt.Errorf("%w; run that release, or delete %s", err, u.OwnDir())
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		r.Finding.HadCluster = true
	}
	return r, nil
}

func (u *Unrecorded) dirs() (data, wal string) {
	data = filepath.Join(u.Settings.DataDir.Host, "member")
	return data, cmp.Or(u.Settings.WALDir.Host, filepath.Join(data, "wal"))
}

func (u *Unrecorded) read(ctx context.Context) (_ etcddir.Contents, err error) {
	_, wal := u.dirs()
	outline, err := fromRoot(etcddir.Place{Data: u.Settings.DataDir.Host, WAL: wal}).OutlineBelow(etcddir.Here)
	if err == nil && outline.Running {
		return etcddir.Contents{Outline: outline}, nil
	} else if err == nil && (outline.Signature != u.last.Signature || u.last.Unreadable) {
		if u.last, err = outline.Check(ctx); err != nil {
			u.last = etcddir.Contents{}
		}
	}
	found := u.last
	found.Touched = outline.Touched
	found.Damage = u.lastNote().Starts.damageIn(ctx, found)
	return found, err
}

func (u *Unrecorded) peerURLs(found etcddir.Contents) []string {
	urls := slices.Concat(u.Settings.Peers(), u.driver.PeerURLs)
	if name, _, listed := rosterOf(found); name == u.Settings.Name {
		urls = append(urls, listed...)
	} else if found.Empty() {
		urls = append(urls, u.lastNote().PeerURLs...)
	}
	return slices.Compact(slices.Sorted(slices.Values(urls)))
}

// gather also returns why some peers have not answered.
func (u *Unrecorded) gather(ctx context.Context, record *runRecord) (f unrecordedFacts, silences, _ error) {
	found, err := u.read(ctx)
	if errors.Is(err, fs.ErrPermission) {
		return f, nil, fmt.Errorf("read etcd's member: %w; see that its volume is mounted, and belongs to user %d", err, os.Geteuid())
	} else if err != nil {
		return f, nil, fmt.Errorf("read etcd's member: %w", err)
	}
	f = unrecordedFacts{settings: u.Settings, found: found, lacks: record.Lacks, earlier: cmp.Or(u.unsaved, record.Finding)}
	f.earlier.HadCluster = f.earlier.HadCluster || found.Empty() && u.lastNote().HadMember
	f.driver = u.askDriver(ctx, channel.Request{Replacing: record.Rejoin.underway(), Invited: record.Rejoin.Added}, found)
	f.hadCluster = f.earlier.HadCluster || record.Rejoin.underway() || !record.Unasked.IsZero()
	f.answers, silences = u.Settings.Ask(ctx, u.peerURLs(found))
	if !f.hadCluster {
		f.peersRestored, f.peersUnsure = peersWereRestored(ctx, u.Settings, f.evidence())
	}
	if found.Unknown != "" {
		f.etcdIsNewer = u.Settings.Version(ctx).After(etcddir.Newest)
	}
	return f, silences, nil
}

// Rule looks once. With the policy Replace, it also takes a lost member out of its cluster and adds a new one.
func (u *Unrecorded) Rule(ctx context.Context) (Ruling, error) {
	record, err := u.load()
	if err != nil {
		return Ruling{}, err
	}
	f, silences, err := u.gather(ctx, record)
	if err != nil {
		return Ruling{}, err
	}
	j := judgeUnrecorded(f)
	u.keep(record, f.findingAfter(j), j.lacks)
	switch {
	case j.waits:
		if j.why += ", so no new one is founded"; silences != nil {
			j.why += " (" + oneLine(silences) + ")"
		}
		return Ruling{Held: j.why, Empty: f.driver.silence == nil}, nil
	case j.joins.ID != 0:
		u.askDriver(ctx, channel.Request{Replacing: true, Invited: j.joins.MemberID()}, f.found)
		if u.isFrozen() {
			return Ruling{Held: frozenByTheNode}, nil
		}
		return u.join(j.joins, record)
	case j.verdict == "" && u.isFrozen():
		return Ruling{Held: frozenByTheNode}, nil
	case j.verdict == "":
		return Ruling{Promote: record.Rejoin.Added != "" && record.Rejoin.Added == f.found.MemberID}, nil
	}
	return u.onLoss(ctx, f, j, record), nil
}

func (u *Unrecorded) onLoss(ctx context.Context, f unrecordedFacts, j judgement, record *runRecord) Ruling {
	if u.lostAt.IsZero() {
		u.lostAt = time.Now()
	}
	held := fmt.Sprintf("%s: %s. ", j.verdict, j.why)
	switch {
	case !slices.Contains(Verdicts, j.verdict):
		return Ruling{Held: held + "If a newer etcd or mountgate wrote it, run that again, or upgrade mountgate"}
	case j.verdict == Missing && len(f.evidence().answers) == 0 && f.driver.Verdict == "":
		return Ruling{Held: held + "No peer with data answers. Start the others, or put the right data back. Only to found a new, EMPTY cluster, delete " + u.OwnDir()}
	case u.OnLoss != Replace:
		return Ruling{Held: held + "Put the right data back or, if the other members have a quorum, use --on-loss rejoin"}
	case record.isRepeated(u.lostAt):
		return Ruling{Held: held + "It was rejoined less than an hour ago, so it is not again. Find what destroys its data, and then delete " + u.OwnDir()}
	case time.Since(u.lostAt) < u.RejoinAfter && !record.Rejoin.underway():
		return Ruling{Held: held + fmt.Sprint("It is replaced once that has lasted ", u.RejoinAfter)}
	case u.isFrozen() && f.driver.ID == "":
		return Ruling{Held: held + "It cannot be replaced yet: " + frozenByTheNode}
	}
	roster, err := u.rejoin(ctx, f, j, record)
	if err != nil {
		return Ruling{Held: held + "It cannot be replaced yet: " + oneLine(err)} // it is tried again
	}
	return Ruling{Joins: roster, Promote: true}
}

func (u *Unrecorded) join(entry listing, record *runRecord) (Ruling, error) {
	roster, err := etcd.RosterOf(entry.by.Members, entry.ID, u.Settings.Name)
	promote := entry.IsLearner && u.OnLoss == Replace
	if err == nil && promote {
		record.Rejoin.ClusterID, record.Rejoin.Added = entry.by.ClusterID, entry.MemberID()
		err = u.store().Save(record)
	}
	return Ruling{Joins: roster, Promote: promote}, err
}

func (u *Unrecorded) rejoiner(found etcddir.Contents, record *runRecord) *rejoiner {
	return &rejoiner{
		rejoinFacts: rejoinFacts{
			known: marked{ClusterID: record.Rejoin.ClusterID}, localID: found.MemberID, database: found.Database, underway: record.Rejoin, unasked: true,
			restore: "restore a snapshot on every member before any starts", readmit: "add it with etcdctl member add --learner, and give it an empty directory",
		},
		settings: u.Settings, peerURLs: u.peerURLs(found), say: u.Say,
		record: func(underway rejoining) error {
			record.Rejoin = underway
			return u.store().Save(record)
		},
	}
}

func (u *Unrecorded) rejoin(ctx context.Context, f unrecordedFacts, j judgement, record *runRecord) (etcd.Roster, error) {
	found := f.found
	r := u.rejoiner(found, record)
	if f.driver.ClusterID != "" {
		r.known = marked{ClusterID: f.driver.ClusterID, Position: f.driver.Position}
	} else if j.verdict != Foreign && found.ClusterID != "" {
		r.known = marked{ClusterID: found.ClusterID, Position: found.Position}
	} else if name, _, _ := rosterOf(found); name == u.Settings.Name {
		r.known.ClusterID = found.ClusterID // it may be the peers that have lost their data
	}
	if _, err := r.survey(ctx); err != nil {
		return etcd.Roster{}, err
	}
	if err := checkFree(u.Settings.DataDir.Host, r.view.Source.DBBytes+logRoom); err != nil {
		return etcd.Roster{}, err
	}
	if err := r.removeStopped(ctx, found.MemberID); err != nil {
		return etcd.Roster{}, err
	}
	u.askDriver(ctx, channel.Request{Replacing: true}, found)
	data, wal := u.dirs()
	now := timeInNames()
	for _, dir := range []string{data, wal} {
		if err := putAside(dir, now); err != nil {
			return etcd.Roster{}, err
		}
	}
	for _, path := range setAsideOf(u.Settings) {
		u.Say("Old data, with every Secret, lies in " + path + ".")
	}
	record.Lacks, record.Finding, u.unsaved = lack{}, finding{HadCluster: true}, finding{}
	limited, stop := context.WithTimeout(ctx, settleWithin)
	defer stop()
	_, roster, err := r.add(limited)
	if err == nil {
		u.askDriver(ctx, channel.Request{Replacing: true, Invited: record.Rejoin.Added}, found)
	}
	return roster, err
}

// Promote runs beside a new member's etcd, until that votes and serves.
func (u *Unrecorded) Promote(ctx context.Context) error {
	record, err := u.load()
	if err != nil {
		return err
	}
	r := u.rejoiner(etcddir.Contents{}, record)
	r.localID, r.whole, r.runsHere = record.Rejoin.Added, true, true
	if _, err := r.survey(ctx); err != nil {
		return err
	} else if !r.keep {
		return errors.New("the cluster does not list the new member")
	} else if err := r.promote(ctx); err != nil {
		return err
	}
	u.Say(fmt.Sprintf("Rejoined: %s is member %s of cluster %s. It votes and serves.", u.Settings.Name, r.entry.MemberID(), r.view.ClusterID))
	record.Rejoin, record.Unasked = rejoining{}, time.Now()
	return u.store().Save(record)
}
