package procedure

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/words"
)

// The guards of a rejoin. Nothing here does I/O.

type rejoinFacts struct {
	view cluster.View
	// asked means that there was a peer or an endpoint to ask.
	asked bool
	// known is the recorded member. It is zero if the record is lost.
	known   record.Member
	ownURLs []string
	// localID is the member whose log is here, and whole means that it could start.
	localID  string
	whole    bool
	runsHere bool
	// database is the one that is here. It is zero if there is none, or the operator has given it up.
	database etcddir.Database
	// replaces is the id of a dead member whose place the operator gives to this node.
	replaces  string
	underway  record.Rejoin
	automatic bool
	// restore and readmit say how this etcd is restored, and how it comes back after a removal.
	restore, readmit string
	// seeAll says how to see every member.
	seeAll string
}

// course is what a rejoin has left to do. With neither flag set, it adds a member or takes the entry over.
type course struct {
	// entry is this node's in the cluster's list, or zero.
	entry cluster.Member
	// remove takes the entry out first. keep means that it is the new member, whose data is here.
	remove, keep bool
}

func (f rejoinFacts) entries() (ours []cluster.Member) {
	for _, m := range f.view.Members {
		if m.At(f.ownURLs) || m.MemberID() == f.known.MemberID || m.MemberID() == f.replaces {
			ours = append(ours, m)
		}
	}
	return ours
}

// ErrOvertaken ends an automatic rejoin.
var ErrOvertaken = errors.New("someone else has given this node a member meanwhile")

// decideRejoin: the first guard that fails refuses.
func decideRejoin(f rejoinFacts) (c course, _ error) {
	entries := f.entries()
	if len(entries) > 0 {
		c.entry = entries[0]
	}
	id, listed := c.entry.MemberID(), len(entries) > 0
	hasRun := c.entry.Name != "" || f.localID == id || f.replaces == id
	c.keep = listed && f.whole && f.localID == id && (c.entry.IsLearner || id == f.underway.Added)
	c.remove = listed && hasRun && !c.keep
	learner := slices.IndexFunc(f.view.Members, func(m cluster.Member) bool { return m.IsLearner && m.ID != c.entry.ID })
	voters, serving := f.countVoters(c.entry.ID)
	switch {
	case f.view.CannotAsk != nil && (f.view.Source.URL == "" || !c.keep && serving <= voters/2):
		return c, Obstacle("the other members may well serve, but this node cannot ask "+words.OneLine(f.view.CannotAsk), "Fix this, and run this again")
	case f.view.Source.URL == "":
		return c, f.nobodyServes()
	case f.known.ClusterID != "" && f.view.ClusterID != f.known.ClusterID:
		return c, Obstacle(
			fmt.Sprintf("the peers answer as cluster %s, and this node belongs to %s", f.view.ClusterID, f.known.ClusterID),
			"If they have been restored, run the same restore here. If this node is meant to join them, add: --cluster-id "+f.view.ClusterID,
		)
	case !c.keep && len(f.lackingData(c.entry)) > 0:
		return c, f.peersLackData(c.entry)
	case f.clusterIndex() < f.known.Position.Index:
		return c, Obstacle(
			fmt.Sprintf("the peers are at index %d, behind the %d that this member has had, so they have lost data too", f.clusterIndex(), f.known.Position.Index),
			"Stop them, and "+f.restore,
		)
	case len(entries) > 1 && f.replaces != "":
		return c, Obstacle("this node has a member of its own in the cluster, so it cannot replace "+f.replaces+" as well", "Leave --replace out")
	case len(entries) > 1:
		return c, Obstacle(
			fmt.Sprintf("the cluster lists both %s and %s as this node, one by its id and one by its peer URL", id, entries[1].MemberID()),
			"Check etcd's --initial-advertise-peer-urls",
		)
	case c.keep:
		return c, nil
	case f.automatic && f.whole && f.localID == id && id != f.underway.Removed:
		return c, ErrOvertaken
	case learner >= 0:
		return c, Obstacle("another learner exists, member "+f.view.Members[learner].MemberID(), "Let its own rejoin finish, or remove it")
	case serving <= voters/2:
		return c, f.noQuorum(c.entry.ID, voters, serving)
	case c.entry.Status.MemberID != 0 && !f.runsHere:
		return c, Obstacle(fmt.Sprintf("member %s answers at %q, although it does not run here", id, c.entry.Status.URL), "Find out which machine that is: two have one address or one record")
	case f.automatic && !c.remove && (!f.underway.Underway() || f.underway.Added != "" && f.underway.Added != id):
		return c, Obstacle("someone else has removed this member from its cluster", "If it is meant to come back, "+f.readmit)
	case !listed:
		return c, f.checkNewcomer()
	}
	return c, nil
}

// checkNewcomer keeps a node that the cluster does not list from waiting beside a dead member, which it most likely succeeds.
func (f rejoinFacts) checkNewcomer() error {
	isListed := func(id string) bool {
		return slices.ContainsFunc(f.view.Members, func(m cluster.Member) bool { return m.MemberID() == id })
	}
	down := f.downVoters(0)
	voters, serving := f.countVoters(0)
	wasMember, roomForOneMore := f.known.MemberID != "", serving > (voters+1)/2
	switch {
	case f.replaces != "" && f.replaces != f.underway.Removed:
		return Obstacle("the cluster has no member "+f.replaces, "Without --replace, this names each member that does not serve")
	case len(down) == 0, f.underway.Removed != "" && !isListed(f.underway.Removed), wasMember && roomForOneMore:
		return nil
	}
	var names []string
	for _, m := range down {
		names = append(names, fmt.Sprintf("%s (%.80q, at %.200q: %v)", m.MemberID(), m.Name, m.PeerURLs, m.Status.Err))
	}
	return Obstacle(
		"the cluster does not list this node, and takes no new member beside one that does not serve: "+strings.Join(names, ", "),
		"Start that one first. If it is gone for good, and this node takes its place, "+f.readmit+" --replace "+down[0].MemberID(),
	)
}

// lackingData returns the serving members that are behind what this node has of their own cluster's data.
// Members that have started empty keep the cluster's id and outgrow its index, so only the revision shows them.
func (f rejoinFacts) lackingData(entry cluster.Member) (behind []cluster.Member) {
	others := slices.DeleteFunc(slices.Clone(f.view.Members), func(m cluster.Member) bool { return m.ID == entry.ID })
	// An etcd that has started empty and alone may have any revision, but lists none of the others.
	if !slices.ContainsFunc(others, func(m cluster.Member) bool {
		return slices.ContainsFunc(f.database.Peers, func(p etcddir.Peer) bool { return p.ID == m.ID })
	}) {
		return nil
	}
	serving := slices.DeleteFunc(others, func(m cluster.Member) bool { return m.Status.Err != nil })
	// A running member applies the same writes as they do, and so stays ahead while they pass what its database had.
	if !slices.ContainsFunc(serving, func(m cluster.Member) bool { return m.Status.Revision >= entry.Status.Revision }) {
		return serving
	}
	return slices.DeleteFunc(serving, func(m cluster.Member) bool { return m.Status.Revision >= f.database.Revision })
}

func (f rejoinFacts) peersLackData(entry cluster.Member) error {
	behind := f.lackingData(entry)
	var names []string
	for _, m := range behind {
		names = append(names, fmt.Sprintf("%.80q has only %d", cmp.Or(m.Name, m.MemberID()), m.Status.Revision))
	}
	found := fmt.Sprintf("this member has revision %d, and %s", max(f.database.Revision, entry.Status.Revision), strings.Join(names, ", "))
	if len(behind) < len(f.view.Serving(entry.ID)) {
		return Obstacle(found, "Rejoin the members that are behind first, or this one might be given their data")
	}
	discard := "add --discard-newer-data"
	if f.automatic {
		discard = "move its directory away"
	}
	return Obstacle(
		found+", so it may be the only one that has the cluster's data",
		"Save that with mountgate backup, or copy its member/snap/db, and restore the file on every node. Only if it is this member's data that is wrong, "+discard,
	)
}

func (f rejoinFacts) countVoters(own uint64) (voters, othersServing int) {
	return etcddir.CountVoters(f.view.Peers()), len(f.view.Serving(own))
}

// downVoters are the other voters that do not serve.
func (f rejoinFacts) downVoters(own uint64) []cluster.Member {
	return slices.DeleteFunc(slices.Clone(f.view.Members), func(m cluster.Member) bool { return m.IsLearner || m.ID == own || m.Status.Err == nil })
}

func (f rejoinFacts) clusterIndex() (index uint64) {
	for _, m := range f.view.Members {
		index = max(index, m.Status.Position.Index)
	}
	return max(index, f.view.Source.Position.Index)
}

func (f rejoinFacts) nobodyServes() error {
	switch {
	case errors.Is(f.view.Trouble, cluster.ErrAuth):
		return Obstacle("the peers refuse this node's calls", "It seems that "+cluster.ErrAuth.Error())
	case !f.asked && len(f.known.OwnURLs) > 0:
		return Obstacle("this was its cluster's only member, so there is nobody to join", "To get its data back, "+f.restore)
	case !f.asked:
		return Obstacle("no peer of this member is known", "Name another member's client URL with --endpoints; only if it has none, "+f.restore)
	case f.view.ClusterID == "":
		return Obstacle("no peer answers"+words.InBrackets(f.view.Trouble), "Fix this, or wait: they may only be booting. Only if they are lost too, "+f.restore)
	}
	return Obstacle("the peers answer, but none of them serves"+words.InBrackets(f.view.Trouble), "Fix this, or start the other members. Only if most of them are lost too, "+f.restore)
}

func (f rejoinFacts) noQuorum(own uint64, voters, serving int) error {
	found := fmt.Sprintf("only %d of the %d voters serve without this one, which is no quorum%s", serving, voters, words.InBrackets(f.view.Trouble))
	if voters <= 2 && f.whole {
		return Obstacle(found, "A cluster of one or two cannot replace a member, and this one has no problem. If another node's rejoin was interrupted, finish that first")
	} else if voters <= 2 {
		return Obstacle(found, "A cluster of one or two cannot replace a member: "+f.restore)
	}
	if f.whole {
		return Obstacle(found, "No problem was found with this member; to find the one that is lost, "+f.seeAll)
	}
	return Obstacle(found, howToGetAQuorum(f.view, own))
}

// howToGetAQuorum is for a cluster in which too few serve beside one member.
func howToGetAQuorum(view cluster.View, but uint64) string {
	for _, m := range view.Members {
		if m.ID != but && slices.Contains(m.Status.Alarms, "CORRUPT") {
			return fmt.Sprintf("Start any member that is down, and rejoin %.80q first: it has the alarm CORRUPT", cmp.Or(m.Name, m.MemberID()))
		}
	}
	return "Start the other members first"
}
