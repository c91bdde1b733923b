package volume

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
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
	Timeout time.Duration
	unasked bool
}

// rejoin is the replacement of a host volume's member by a new one.
type rejoin struct {
	*recoverer
	options RejoinOptions
	cluster rejoiner
	queue   *queue
	// keepsTurn ends the renewal of the turn. It is nil until that has been asked for.
	keepsTurn func()
}

// Rejoin removes the volume's member from its cluster, and adds a new one that gets its data from the leader.
func Rejoin(options RejoinOptions) Procedure {
	var q queue
	return func(ctx context.Context, s Situation) (*Plan, error) {
		if id, err := strconv.ParseUint(options.Replace, 16, 64); options.Replace != "" && (err != nil || id == 0) {
			return nil, fmt.Errorf("invalid --replace %.80q: give the member's id, in hexadecimal", options.Replace)
		}
		if q.deadline.IsZero() {
			q.deadline = time.Now().Add(options.Timeout)
		}
		base, err := newRecoverer(ctx, s, rejoinCommand)
		if err != nil {
			return nil, base.refuse(err)
		}
		plan, err := (&rejoin{recoverer: base, options: options, queue: &q}).plan(ctx)
		return plan, base.refuse(err)
	}
}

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
	if err := r.Launcher.CanJoin(roster); err != nil {
		return nil, &obstacle{"etcd cannot be told to join: " + err.Error(), "Give it its --initial-cluster as a plain flag, a variable or a key of its config file, in a file that can be written"}
	}
	if r.options.unasked && (r.data.blank > 0 || r.wal != nil && r.wal.blank > 0) {
		return nil, &obstacle{"its disk is blank, and none is formatted unasked", "If that is the new disk, run: " + words.Command("forget", r.Name)}
	}
	if err := r.checkRoom(c.view.Source.DBBytes); err != nil {
		return nil, err
	}
	return &Plan{
		Text: r.describe(), Intent: Intent{Command: rejoinCommand},
		Claim:   func(ctx context.Context) error { return r.refuse(r.claim(ctx)) },
		Prepare: []Action{r.stopEtcd, r.remove},
		Steps:   []Action{r.takeBlankDisks, r.setAside, r.add, r.checkDown},
		Verify:  r.ready(false),
		End:     r.end,
	}, nil
}

func (r *rejoin) gather(ctx context.Context) error {
	found, err := r.local()
	r.identify(ctx, found)
	facts := rejoinFacts{
		known: r.known, localID: found.MemberID, runsHere: found.Running || len(r.processes()) > 0,
		underway: r.record.Rejoin, unasked: r.options.unasked, restore: "restore a snapshot: " + words.Command(restoreCommand, r.Name),
		readmit: "run: " + words.Command(rejoinCommand, r.Name),
	}
	if facts.replaces = strings.TrimLeft(strings.ToLower(r.options.Replace), "0"); !r.options.DiscardNewerData {
		facts.database = found.Database
	}
	// A log that has only its head gives an etcd that never serves.
	facts.whole = r.Phase != Moving && r.Verdict == nil && (r.wal == nil || r.wal.facts.Verdict == nil) && (found.Running || found.Position.Term > 0)
	if chosen := cmp.Or(strings.ToLower(r.options.ClusterID), facts.underway.ClusterID); chosen != "" && chosen != r.known.ClusterID {
		facts.known = marked{ClusterID: chosen}
	}
	if facts.known.ClusterID != "" && found.ClusterID != facts.known.ClusterID {
		found.Peers = nil // our certificates go to no other cluster
	}
	r.cluster = rejoiner{
		rejoinFacts: facts, settings: r.settings, peerURLs: r.peerURLs(found.Peers...), endpoints: r.options.Endpoints, say: r.Dialog.Say,
		record: func(underway rejoining) error {
			r.record.Rejoin = underway
			return r.save()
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
	if c.remove && c.replaces != "" {
		text = append(text, fmt.Sprintf("That member is %.80q, at %.200q. This node takes its place.", c.entry.Name, c.entry.PeerURLs))
	}
	if r.options.DiscardNewerData {
		text = append(text, "DANGER: whatever only this member has will be missing from the cluster.")
	}
	text = append(text, r.describeParts()...)
	return append(text, fmt.Sprintf("etcd %s will be set to join, in %s, and gets its data from the leader.", r.settings.Name, cmp.Or(r.settings.ConfigFile.Host, r.settings.Source)))
}

func (r *rejoin) remove(ctx context.Context) error {
	found, err := r.local()
	if err != nil {
		return err
	}
	if !r.options.DiscardNewerData {
		r.cluster.database = found.Database
	}
	return r.cluster.removeStopped(ctx, found.MemberID)
}

func (r *rejoin) setAside(ctx context.Context) error {
	r.removeScratch()
	// A reinstalled node may have founded a cluster of its own, whose backups would make all later ones doubtful.
	if found, _ := r.local(); found.Birth != "" && len(found.Peers) == 1 && len(r.known.PeerURLs) == 0 {
		_, _ = r.changeLedger(ctx, func(l *ledger) { l.leave(found.Birth) }) // status names them if this fails
	}
	for _, p := range r.parts() {
		if err := r.replace(ctx, p, nil); err != nil {
			return err
		}
	}
	r.record.Restore, r.record.AwaitsQuorum = restoring{}, false
	return nil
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
	err = r.changeMarks(ctx, func(m *mark, place etcddir.Place) {
		known := *cmp.Or(m.Member, &marked{})
		if known.ClusterID != c.view.ClusterID {
			known = marked{ClusterID: c.view.ClusterID}
		}
		known.Place, known.Acknowledged = place, 0
		_, known.OwnURLs, known.PeerURLs = rosterOf(etcddir.Contents{Log: etcddir.Log{MemberID: c.entry.MemberID()}, Database: etcddir.Database{Peers: all}})
		*m = mark{Header: m.Header, Revision: m.Revision, Member: &known, Invited: c.entry.MemberID()}
	})
	if err != nil {
		return err
	}
	return r.Launcher.Join(ctx, roster)
}

func (r *rejoin) end(ctx context.Context, failure error) error {
	defer r.endTurn(ctx)
	byHand, err := r.startEtcd(ctx, failure)
	if err != nil {
		return err
	} else if byHand != "" {
		r.Dialog.Say(byHand)
	}
	c := &r.cluster
	if err := c.note(func(u *rejoining) { u.Added = c.entry.MemberID() }); err != nil {
		return err
	}
	if err := r.catchUp(ctx); err != nil {
		return fmt.Errorf("%w\nThe cluster is no worse off than before. See etcd's log, and then finish with: %s", err, words.Command(rejoinCommand, r.Name))
	}
	if err := runAll(ctx, []Action{r.Launcher.Joined, r.forgetLoss, r.pass}); err != nil {
		return err
	}
	if r.options.unasked {
		r.record.Unasked = time.Now()
	}
	r.record.Rejoin, r.record.Obstacle = rejoining{}, nil
	if err := r.save(); err != nil {
		return err
	}
	done := fmt.Sprintf("Rejoined: %s is member %s of cluster %s. It votes and serves.", r.settings.Name, c.entry.MemberID(), c.view.ClusterID)
	r.Dialog.Conclude(append(append([]string{done}, r.whereOldDataLies()...), "Nothing else is left to do.")...)
	return nil
}

// catchUp shows how much of the leader's database has arrived.
func (r *rejoin) catchUp(ctx context.Context) error {
	ctx, stop := context.WithTimeout(ctx, r.options.Timeout)
	defer stop()
	total, shown := r.cluster.view.Source.DBBytes, make(chan struct{})
	go func() {
		defer close(shown)
		wait.UntilWithContext(ctx, func(context.Context) {
			if size, err := treecopy.Size(filepath.Join(r.data.onDisk(), "snap")); err == nil {
				r.Dialog.Progress("catching up", min(size, total-1), total)
			}
		}, 500*time.Millisecond)
	}()
	err := r.cluster.promote(ctx)
	stop()
	if <-shown; err == nil {
		r.Dialog.Progress("catching up", total, total)
	}
	return err
}
