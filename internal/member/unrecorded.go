package member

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

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/state"
)

// Unrecorded is the gate of an etcd that has only its own directory and its peers to go by. It needs no privilege.
type Unrecorded struct {
	Settings etcd.Settings
	OnLoss   OnLoss
	// RejoinAfter is how long a loss must have lasted.
	RejoinAfter time.Duration
	Say         func(string)

	wasMissing bool
	lostAt     time.Time
	last       etcddir.Contents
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

// OwnDir lies in etcd's data directory. It is made only after a loss.
func (u *Unrecorded) OwnDir() string { return filepath.Join(u.Settings.DataDir.Host, "mountgate") }

func (u *Unrecorded) store() state.Store[recovery, *recovery] {
	return state.Store[recovery, *recovery]{Dir: u.OwnDir()}
}

func (u *Unrecorded) load() *recovery {
	r, _ := u.store().Load("run") // without it, no removal counts as our own
	return r
}

func (u *Unrecorded) dirs() (data, wal string) {
	data = filepath.Join(u.Settings.DataDir.Host, "member")
	return data, cmp.Or(u.Settings.WALDir.Host, filepath.Join(data, "wal"))
}

func (u *Unrecorded) read(ctx context.Context) (_ etcddir.Contents, err error) {
	_, wal := u.dirs()
	outline, err := fromRoot(etcddir.Place{Data: u.Settings.DataDir.Host, WAL: wal}).Outline("/")
	if err == nil && outline.Running {
		return etcddir.Contents{Outline: outline}, nil
	} else if err == nil && outline.Signature != u.last.Signature {
		if u.last, err = outline.Check(ctx); err != nil {
			u.last = etcddir.Contents{}
		}
	}
	return u.last, err
}

func (u *Unrecorded) peerURLs(found etcddir.Contents) []string {
	urls := u.Settings.Peers()
	if name, _, listed := rosterOf(found); name == u.Settings.Name {
		urls = append(urls, listed...)
	}
	return slices.Compact(slices.Sorted(slices.Values(urls)))
}

// Rule looks once. With the policy Replace, it also takes a lost member out of its cluster and adds a new one.
func (u *Unrecorded) Rule(ctx context.Context) (Ruling, error) {
	found, err := u.read(ctx)
	if errors.Is(err, fs.ErrPermission) {
		return Ruling{}, fmt.Errorf("read etcd's member: %w; see that its volume is mounted, and belongs to user %d", err, os.Geteuid())
	} else if err != nil {
		return Ruling{}, fmt.Errorf("read etcd's member: %w", err)
	}
	answers, silences := u.Settings.Ask(ctx, u.peerURLs(found))
	record := u.load()
	hadCluster := u.wasMissing || record.Rejoin.underway() || !record.Unasked.IsZero()
	f := unrecordedFacts{settings: u.Settings, found: found, answers: answers, hadCluster: hadCluster, lacks: record.Lacks}
	j := judgeUnrecorded(f)
	switch {
	case j.waits:
		if j.why += ", so no new one is founded"; silences != nil {
			j.why += " (" + oneLine(silences) + ")"
		}
		return Ruling{Held: j.why, Empty: true}, nil
	case j.joins.ID != 0:
		return u.join(j.joins, record)
	case j.verdict == "":
		return Ruling{Promote: record.Rejoin.Added != "" && record.Rejoin.Added == found.MemberID}, nil
	case j.verdict == Stale: // an election makes the leader forget
		record.Lacks = lack{found.Birth, f.evidence().acknowledged()}
		_ = u.store().Save(record) // on a full disk, it holds while the leader remembers
	}
	u.wasMissing = j.verdict == Missing
	if u.lostAt.IsZero() {
		u.lostAt = time.Now()
	}
	held := fmt.Sprintf("%s: %s. ", j.verdict, j.why)
	switch {
	case u.OnLoss != Replace:
		return Ruling{Held: held + "Put the right data back or, if the other members have a quorum, use --on-loss rejoin"}, nil
	case record.isRepeated(u.lostAt):
		return Ruling{Held: held + "It was rejoined less than an hour ago, so it is not again. Find what destroys its data, and then delete " + u.OwnDir()}, nil
	case time.Since(u.lostAt) < u.RejoinAfter && !record.Rejoin.underway():
		return Ruling{Held: held + fmt.Sprint("It is replaced once that has lasted ", u.RejoinAfter)}, nil
	}
	roster, err := u.rejoin(ctx, found, j, record)
	if err != nil {
		return Ruling{Held: held + "It cannot be replaced yet: " + oneLine(err)}, nil // it is tried again
	}
	return Ruling{Joins: roster, Promote: true}, nil
}

func (u *Unrecorded) join(entry listing, record *recovery) (Ruling, error) {
	roster, err := etcd.RosterOf(entry.by.Members, entry.ID, u.Settings.Name)
	promote := entry.IsLearner && u.OnLoss == Replace
	if err == nil && promote {
		record.Rejoin.ClusterID, record.Rejoin.Added = entry.by.ClusterID, entry.MemberID()
		err = u.store().Save(record)
	}
	return Ruling{Joins: roster, Promote: promote}, err
}

func (u *Unrecorded) rejoiner(found etcddir.Contents, record *recovery) *rejoiner {
	return &rejoiner{
		rejoinFacts: rejoinFacts{
			known: marked{ClusterID: record.Rejoin.ClusterID}, localID: found.MemberID, underway: record.Rejoin, unasked: true,
			restore: "restore a snapshot on every member before any starts", readmit: "add it with etcdctl member add --learner, and give it an empty directory",
		},
		settings: u.Settings, peerURLs: u.peerURLs(found), say: u.Say,
		record: func(underway rejoining) error {
			record.Rejoin = underway
			return u.store().Save(record)
		},
	}
}

func (u *Unrecorded) rejoin(ctx context.Context, found etcddir.Contents, j judgement, record *recovery) (etcd.Roster, error) {
	r := u.rejoiner(found, record)
	if j.verdict != Foreign && found.ClusterID != "" {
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
	record.Lacks = lack{}
	limited, stop := context.WithTimeout(ctx, settleWithin)
	defer stop()
	_, roster, err := r.add(limited)
	return roster, err
}

// Promote runs beside a new member's etcd, until that votes and serves.
func (u *Unrecorded) Promote(ctx context.Context) error {
	record := u.load()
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
