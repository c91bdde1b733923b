package procedure

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/words"
)

// RejoinOptions are the operator's choices.
type RejoinOptions struct {
	// Endpoints are asked beside the peers that the node knows.
	Endpoints []string
	// ClusterID, if set, counts in the place of the recorded one.
	ClusterID string
	// Replace is the id of a member that is gone for good, and whose place this node takes.
	Replace string
	// DiscardNewerData sets the member aside although its revision is higher than the others'.
	DiscardNewerData bool
	// Timeout bounds each wait: for another rejoin, for the member to be added, and for it to serve.
	Timeout   time.Duration
	automatic bool
}

// rejoin is the replacement of a member by a new one.
type rejoin struct {
	*Member
	options RejoinOptions
	cluster rejoiner
	queue   *queue
	// keepsTurn ends the renewal of the turn. It is nil until that has been asked for.
	keepsTurn func()
	// hasLeft means that the member was removed while it ran.
	hasLeft bool
}

// Rejoin removes a site's member from its cluster, and adds a new one that gets its data from the leader.
func Rejoin(options RejoinOptions) Procedure {
	var q queue
	return func(ctx context.Context, m Member) (*Plan, error) {
		if id, err := strconv.ParseUint(options.Replace, 16, 64); options.Replace != "" && (err != nil || id == 0) {
			return nil, outcome.WrongCall.Errorf("invalid --replace %.80q: give the member's id, in hexadecimal", options.Replace)
		}
		if q.deadline.IsZero() {
			q.deadline = time.Now().Add(options.Timeout)
		}
		r := &rejoin{Member: &m, options: options, queue: &q}
		plan, err := r.plan(ctx)
		return plan, r.refuse(err)
	}
}

func (r *rejoin) refuse(err error) error { return Refuse(r.Name, CannotRejoin, err) }

func (r *rejoin) plan(ctx context.Context) (*Plan, error) {
	if err := r.gather(ctx); err != nil {
		return nil, err
	}
	c := &r.cluster
	roster, err := c.surveyUntil(ctx, electionWithin)
	if err := r.waitFor(ctx, err); err != nil {
		return nil, err
	}
	if c.keep {
		text := fmt.Sprintf("The rejoin of %s will be finished: member %s is started and promoted.", r.Name, c.entry.MemberID())
		return &Plan{Text: []string{text}, End: r.end}, nil
	}
	if err := r.Site.CanJoin(roster); err != nil {
		return nil, Obstacle("etcd cannot be told to join: "+err.Error(), "Give it its --initial-cluster as a plain flag, a variable or a key of its config file, in a file that can be written")
	}
	if r.options.automatic && slices.ContainsFunc(r.dirs(), (*Dir).IsBlank) {
		return nil, Obstacle("its disk is blank, and none is formatted automatically", "If that is the new disk, run: "+words.Command("forget", r.Name))
	}
	if err := r.checkRoom(c.view.Source.DBBytes); err != nil {
		return nil, err
	}
	return &Plan{
		Text: r.describe(), Intent: Intent{Command: RejoinCommand},
		Claim:   func(ctx context.Context) error { return r.refuse(r.claim(ctx)) },
		Prepare: []Action{r.Site.Stop, r.remove},
		Steps:   []Action{r.Site.Format, r.setAside, r.add, r.CheckStopped, func(ctx context.Context) error { return r.Site.Ready(ctx, false) }},
		End:     r.end,
	}, nil
}

func (r *rejoin) gather(ctx context.Context) error {
	found, err := r.Local()
	r.identify(ctx, found)
	facts := rejoinFacts{
		known: r.Known, localID: found.MemberID, runsHere: found.Running || r.Site.Runs(),
		underway: r.Recovery.Rejoin, automatic: r.options.automatic, restore: r.HowToRestore, readmit: r.HowToReadmit, seeAll: r.HowToSeeAll,
	}
	if facts.replaces = strings.TrimLeft(strings.ToLower(r.options.Replace), "0"); !r.options.DiscardNewerData {
		facts.database = found.Database
	}
	// A log that has only its head gives an etcd that never serves.
	facts.whole = r.Unfinished == "" && !r.Suspect && (found.Running || found.Position.Term > 0)
	// With no record to go by, it may be the peers that have lost their data. But the files may be another node's.
	if isOwn := record.Listed(found.MemberID, found.Peers).Name == r.Settings.Name; r.options.automatic && (r.Known.ClusterID == "" || r.Known.Unconfirmed) {
		if facts.known = (record.Member{}); isOwn {
			facts.known = record.Member{ClusterID: found.ClusterID, Position: found.Position}
		}
	}
	if chosen := cmp.Or(strings.ToLower(r.options.ClusterID), facts.underway.ClusterID); chosen != "" && chosen != facts.known.ClusterID {
		facts.known = record.Member{ClusterID: chosen}
	}
	if facts.known.ClusterID != "" && found.ClusterID != facts.known.ClusterID {
		found.Peers = nil // our certificates go to no other cluster
	}
	r.cluster = rejoiner{
		rejoinFacts: facts, settings: r.Settings, peerURLs: r.peerURLs(found.Peers...), endpoints: r.options.Endpoints, say: r.Dialog.Say,
		record: func(underway record.Rejoin) error {
			return r.note(ctx, func(rec *record.Recovery) { rec.Rejoin = underway })
		},
	}
	return err
}

func (r *rejoin) describe() []string {
	c := &r.cluster
	first := fmt.Sprintf("Cluster %s does not list this node, so a member will be added.", c.view.ClusterID)
	if c.remove {
		first = fmt.Sprintf("Member %s will be REMOVED from cluster %s, whose other members have a quorum, and a new one added.", c.entry.MemberID(), c.view.ClusterID)
	} else if c.entry.ID != 0 {
		first = fmt.Sprintf("Cluster %s has added member %s for this node, which will be started.", c.view.ClusterID, c.entry.MemberID())
	}
	text := []string{first}
	if c.whole && c.remove && c.localID == c.entry.MemberID() {
		text = []string{"No problem was found with the member that is here: IS THIS THE RIGHT NODE? Its etcd will be stopped.", first}
	}
	if c.followsRestore {
		text = append(text, "That cluster is a restore of this node's. Whatever only the old member has is not in it.")
	}
	if c.remove && c.replaces != "" {
		text = append(text, fmt.Sprintf("That member is %.80q, at %.200q. This node takes its place.", c.entry.Name, c.entry.PeerURLs))
	}
	if r.options.DiscardNewerData {
		text = append(text, "DANGER: whatever only this member has will be missing from the cluster.")
	}
	text = append(text, r.describeDirs()...)
	return append(text, fmt.Sprintf("etcd %s will be set to join, in %s, and gets its data from the leader.", r.Settings.Name, cmp.Or(r.Settings.ConfigFile.Host, r.Settings.Source)))
}

func (r *rejoin) remove(ctx context.Context) error {
	if r.hasLeft { // a refusal would now only keep the node out
		return nil
	}
	found, err := r.Local()
	if err != nil {
		return err
	}
	if !r.options.DiscardNewerData {
		r.cluster.database = found.Database
	}
	ran := r.cluster.runsHere
	if err = r.cluster.removeStopped(ctx, found.MemberID); err == nil || ran { // no etcd that we have stopped is kept down for a wait
		return err
	}
	r.endTurn(ctx)
	return r.waitFor(ctx, err)
}

func (r *rejoin) setAside(ctx context.Context) error {
	r.removeScratch()
	// A reinstalled node may have founded a cluster of its own, whose backups would make all later ones doubtful.
	if found, _ := r.Local(); r.Backups != nil && found.Birth != "" && len(found.Peers) == 1 && len(r.Known.PeerURLs) == 0 {
		r.Backups.Leave(ctx, found.Birth)
	}
	for _, dir := range r.dirs() {
		if err := r.replace(ctx, dir); err != nil {
			return err
		}
	}
	return r.note(ctx, func(rec *record.Recovery) { rec.Restore, rec.AwaitsQuorum = record.Restore{}, false })
}

func (r *rejoin) add(ctx context.Context) error {
	limited, stop := context.WithTimeout(ctx, r.options.Timeout)
	defer stop()
	c := &r.cluster
	all, roster, err := c.add(limited)
	if err != nil {
		return err
	}
	// The mark keeps the old member, so the gate opens only for as long as the peers wait for the new one.
	err = r.Site.Remark(ctx, func(m *record.Mark, place etcddir.Place) {
		known, listed := m.Known(), record.Listed(c.entry.MemberID(), all)
		if known.ClusterID != c.view.ClusterID {
			known = record.Member{ClusterID: c.view.ClusterID}
		}
		known.Place, known.Acknowledged = place, 0
		known.OwnURLs, known.PeerURLs = listed.OwnURLs, listed.PeerURLs
		m.Reset(&known)
		m.Invited = c.entry.MemberID()
	})
	if err != nil {
		return err
	}
	return r.Site.Join(ctx, roster)
}

func (r *rejoin) end(ctx context.Context, failure error) error {
	defer r.endTurn(ctx)
	byHand, err := r.start(ctx, CannotRejoin, failure)
	if err != nil {
		return err
	} else if byHand != "" {
		r.Dialog.Say(byHand)
	}
	c := &r.cluster
	if err := c.note(func(u *record.Rejoin) { u.Added = c.entry.MemberID() }); err != nil {
		return err
	}
	if err := r.catchUp(ctx); err != nil {
		return fmt.Errorf("%w\nThe cluster is no worse off than before. See etcd's log, and then %s", err, r.HowToRepeat)
	}
	if err := r.Site.Joined(ctx); err != nil {
		return err
	}
	err = r.note(ctx, func(rec *record.Recovery) {
		if !c.underway.Asked {
			rec.AutoRejoined = time.Now()
		}
		rec.Rejoin, rec.Obstacle = record.Rejoin{}, nil
	})
	if err != nil {
		return err
	}
	done := fmt.Sprintf("Rejoined: %s is member %s of cluster %s. It votes and serves.", r.Settings.Name, c.entry.MemberID(), c.view.ClusterID)
	r.Dialog.Conclude(append(append([]string{done}, r.whereOldDataLies()...), "Nothing else is left to do for this member.")...)
	return nil
}

// catchUp shows how much of the leader's database has arrived.
func (r *rejoin) catchUp(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, r.options.Timeout)
	defer stop()
	total := r.cluster.view.Source.DBBytes
	show := func() {
		if size, err := treecopy.Size(filepath.Join(r.Data.Path(), "snap")); err == nil {
			r.Dialog.Progress("catching up", min(size, total-1), total)
		}
	}
	err := retry.During(500*time.Millisecond, show, func() error { return r.cluster.promote(ctx) })
	if err == nil {
		r.Dialog.Progress("catching up", total, total)
	}
	return err
}
