package procedure

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
)

// rejoiner takes a rejoin's steps in the cluster.
type rejoiner struct {
	rejoinFacts
	course
	settings            etcd.Settings
	peerURLs, endpoints []string
	// record keeps underway.
	record func(record.Rejoin) error
	say    func(string)
	// followsRestore means that the peers have proved to be a restore of the recorded cluster, which has left this node out.
	followsRestore bool
}

// survey asks the cluster, and decides. It also returns a roster like the one that add will.
func (r *rejoiner) survey(ctx context.Context) (_ etcd.Roster, err error) {
	endpoints := slices.Concat(r.endpoints, r.underway.Endpoints)
	r.asked = len(r.peerURLs)+len(endpoints) > 0
	// Under load a member may trail another for a moment. One that has lost data trails every time.
	for range 5 {
		r.view = cluster.Survey(ctx, r.settings, cluster.Query{PeerURLs: r.peerURLs, Endpoints: endpoints, ClusterID: r.known.ClusterID})
		r.ownURLs = r.ownURLsIn(ctx, r.view.Peers())
		if len(r.lackingData(append(r.entries(), cluster.Member{})[0])) == 0 {
			break
		}
	}
	if len(r.ownURLs) == 0 && r.view.Source.URL != "" {
		return etcd.Roster{}, noPeerURL(r.settings)
	}
	r.followRestore(ctx)
	if r.course, err = decideRejoin(r.rejoinFacts); err != nil {
		return etcd.Roster{}, cmp.Or(ctx.Err(), err)
	} else if r.settings.BootstrapFlag != "" {
		return etcd.Roster{}, Obstacle("etcd is set to "+r.settings.BootstrapFlag+", with which it joins no cluster that exists", "Take that out of "+r.settings.Source)
	}
	if err := r.checkReplaced(ctx); err != nil {
		return etcd.Roster{}, err
	}
	others := slices.DeleteFunc(r.view.Peers(), func(p etcddir.Peer) bool { return p.ID == r.entry.ID })
	roster, err := etcd.RosterOf(append(others, etcddir.Peer{PeerURLs: r.ownURLs}), 0, r.settings.Name)
	if err != nil {
		return roster, Obstacle(err.Error(), "Fix this first")
	}
	return roster, nil
}

// followRestore spares the operator --cluster-id. No member leaves its cluster automatically.
func (r *rejoiner) followRestore(ctx context.Context) {
	if r.automatic || r.known.ClusterID == "" || r.known.ClusterID == r.view.ClusterID || len(r.entries()) > 0 {
		return
	}
	for _, m := range r.view.Members {
		if m.Status.Err == nil && r.settings.HasReplaced(ctx, m.PeerURLs[0], r.known.IDs()) {
			r.known, r.followsRestore = record.Member{ClusterID: r.view.ClusterID}, true
			return
		}
	}
}

// checkReplaced asks the peer port of the member that is to be replaced: one whose client port is out of reach may still vote.
func (r *rejoiner) checkReplaced(ctx context.Context) error {
	if !r.remove || r.entry.MemberID() != r.replaces || r.entry.At(r.ownURLs) {
		return nil
	}
	answers, silences := r.settings.AskAll(ctx, r.entry.PeerURLs)
	if r.entry.Status.MemberID != 0 || cluster.CannotAsk(silences) || slices.ContainsFunc(answers, func(a etcd.Answer) bool { return a.ClusterID == r.view.ClusterID }) {
		return Obstacle(fmt.Sprintf("member %s is not gone: something answers at %.200q", r.replaces, r.entry.PeerURLs), "Check the id. If it is right, stop that etcd for good first")
	}
	return nil
}

// ownURLsIn returns the peer URLs that the new member is to have, given the cluster's list.
func (r *rejoiner) ownURLsIn(ctx context.Context, list []etcddir.Peer) []string {
	var listed []string
	for _, p := range list {
		if p.At(r.settings.PeerURLs) || p.MemberID() == r.known.MemberID {
			listed = p.PeerURLs
		}
	}
	if urls := ownPeerURLs(ctx, r.settings, listed, r.underway.PeerURLs); len(urls) > 0 {
		return urls
	}
	return findSelf(ctx, r.settings, list)
}

// electionWithin is how long a refusal waits for a leader: the lost member may just have been that.
const electionWithin = 3 * time.Second

// surveyUntil tries again for a while if the peers answer, and too few of them serve.
func (r *rejoiner) surveyUntil(ctx context.Context, limit time.Duration) (roster etcd.Roster, err error) {
	retry.Until(ctx, 200*time.Millisecond, limit, func() bool {
		roster, err = r.survey(ctx)
		voters, serving := r.countVoters(r.entry.ID)
		return err == nil || r.view.ClusterID == "" || voters <= 2 && r.entry.ID != 0 || serving > voters/2 || errors.Is(r.view.Trouble, cluster.ErrAuth)
	})
	return roster, err
}

func (r *rejoiner) voters() cluster.Voters {
	urls := r.view.Serving(r.entry.ID)
	if len(urls) == 0 {
		urls = []string{r.view.Source.URL}
	}
	return cluster.Voters{Settings: r.settings, ClusterID: r.view.ClusterID, URLs: urls, Waiting: r.waiting()}
}

// waiting returns a function that says each reason for a wait once, unless the wait is over in a second.
func (r *rejoiner) waiting() func(why error) {
	var said []string
	since := time.Now()
	return func(why error) {
		if line := "Waiting: " + why.Error() + "."; time.Since(since) > time.Second && !slices.Contains(said, line) {
			said = append(said, line)
			r.say(line)
		}
	}
}

func (r *rejoiner) note(change func(*record.Rejoin)) error {
	r.underway.ClusterID, r.underway.Endpoints, r.underway.PeerURLs = r.view.ClusterID, r.voters().URLs, r.ownURLs
	r.underway.Asked = r.underway.Asked || !r.automatic
	change(&r.underway)
	return r.record(r.underway)
}

// settleWithin covers the election after a leader has stopped, and the 5 s that etcd wants of a connection.
const settleWithin = 20 * time.Second

// removeStopped checks every guard again, now that etcd is down for good, and removes the member.
func (r *rejoiner) removeStopped(ctx context.Context, localID string) error {
	r.localID, r.whole, r.runsHere, r.known.ClusterID = localID, false, false, r.view.ClusterID
	if _, err := r.surveyUntil(ctx, settleWithin); err != nil {
		return err
	}
	done, err := r.takeTurn(ctx)
	defer done()
	if err = turnRefusal(err); err != nil {
		return err
	} else if !r.remove {
		return r.note(func(*record.Rejoin) {})
	}
	if err = r.removeEntry(ctx); err != nil {
		r.turn().Release(ctx)
	}
	return err
}

// removeEntry keeps the removal on record unless the cluster says that it has not happened.
func (r *rejoiner) removeEntry(ctx context.Context) error {
	before, id := r.underway, r.entry.MemberID()
	if err := r.note(func(u *record.Rejoin) { u.Removed, u.Added = id, "" }); err != nil {
		return err
	}
	limited, stop := context.WithTimeout(ctx, settleWithin)
	defer stop()
	err := r.turn().Remove(limited, r.entry.ID, r.view)
	if err == nil {
		r.say(fmt.Sprintf("Removed member %s.", id))
		return nil
	} else if errors.Is(err, cluster.ErrOutcomeUnknown) {
		return fmt.Errorf("member %s may have been removed: %w. Its data is untouched. To finish, run this again", id, err)
	}
	r.underway = before
	return errors.Join(removalRefusal(id, err), r.record(before))
}

// removalRefusal is for a member that is known to be still in.
func removalRefusal(id string, err error) error {
	if errors.Is(err, cluster.ErrMembersChanged) || errors.Is(err, cluster.ErrTurnTaken) {
		return errAnotherRejoin
	}
	return Obstacle(fmt.Sprintf("member %s could not be removed: %v", id, err), "Fix this, and run this again")
}

// addLearner gives up the turn if it may be waiting for another rejoin: an older etcd adds no member until every lost one is out.
func (r *rejoiner) addLearner(ctx context.Context) (added etcddir.Peer, all []etcddir.Peer, err error) {
	done, _ := r.takeTurn(ctx) // a learner costs no quorum, so from here on the turn only tells others to wait
	defer done()
	turn, giveWayAfter := r.turn(), settleWithin/2
	if len(r.downVoters(r.entry.ID)) > 0 {
		giveWayAfter = 0
	}
	giveWay := time.AfterFunc(giveWayAfter, func() { turn.Release(ctx) })
	defer giveWay.Stop()
	if added, all, err = r.voters().AddLearner(ctx, r.ownURLs); err != nil {
		turn.Release(ctx)
		err = fmt.Errorf("the new member could not be added: %w. If another member is lost too, rejoin that one as well", err)
	}
	return added, all, err
}

// add returns the cluster's members, with the new one.
func (r *rejoiner) add(ctx context.Context) ([]etcddir.Peer, etcd.Roster, error) {
	if err := r.voters().Disarm(ctx, r.underway.Removed, r.known.MemberID); err != nil {
		return nil, etcd.Roster{}, fmt.Errorf("the old member's alarms could not be ended: %w", err)
	}
	added, all, err := r.addLearner(ctx)
	if err != nil {
		return nil, etcd.Roster{}, err
	}
	if err := r.note(func(u *record.Rejoin) { u.Added = added.MemberID() }); err != nil {
		return nil, etcd.Roster{}, err
	}
	r.entry = cluster.Member{Peer: added}
	r.say(fmt.Sprintf("Added member %s, which does not vote until it has caught up.", added.MemberID()))
	roster, err := etcd.RosterOf(all, added.ID, r.settings.Name)
	return all, roster, err
}

// promote returns once the new member votes and serves.
func (r *rejoiner) promote(ctx context.Context) error {
	done, _ := r.takeTurn(ctx) // as for addLearner
	defer r.turn().Release(ctx)
	defer done()
	if err := r.voters().Promote(ctx, r.entry.ID); err != nil {
		return fmt.Errorf("member %s could not be promoted: %w", r.entry.MemberID(), err)
	}
	waiting := r.waiting()
	return retry.While(ctx, 100*time.Millisecond, retry.Forever, retry.AnyError, func() error {
		err := r.serves(ctx)
		if err != nil && ctx.Err() == nil {
			waiting(err)
		}
		return err
	})
}

// serves asks the promoted member at its own URL.
func (r *rejoiner) serves(ctx context.Context) error {
	url := r.settings.OwnClientURLs()[0]
	status := cluster.Probe(ctx, r.settings, url)
	if status.Err != nil {
		return fmt.Errorf("member %s votes, but does not serve at %s: %w", r.entry.MemberID(), url, status.Err)
	} else if status.MemberID != r.entry.ID {
		return fmt.Errorf("member %s votes, but another member answers at %s", r.entry.MemberID(), url)
	}
	return nil
}
