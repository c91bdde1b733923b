package member

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
)

// The guards of a rejoin. Nothing here does I/O.

// rejoining is a rejoin of our own that has not finished.
type rejoining struct {
	ClusterID string `json:"clusterID"`
	// Removed is recorded before the removal, and Added once that member is listed.
	Removed string `json:"removed,omitempty"`
	Added   string `json:"added,omitempty"`
	// Endpoints are the voters' client URLs, for a run that follows.
	Endpoints []string `json:"endpoints,omitempty"`
	// PeerURLs are this node's. Once its member is removed, nothing else may have them.
	PeerURLs []string `json:"peerURLs,omitempty"`
}

func (r rejoining) underway() bool { return r.ClusterID != "" }

type rejoinFacts struct {
	view cluster.View
	// asked means that there was a peer or an endpoint to ask.
	asked bool
	// known is the recorded member. It is zero if the record is lost.
	known   marked
	ownURLs []string
	// localID is the member whose log is here, and whole means that it could start.
	localID  string
	whole    bool
	runsHere bool
	underway rejoining
	unasked  bool
	// restore and readmit say how this etcd is restored, and how it comes back after a removal.
	restore, readmit string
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
		if m.At(f.ownURLs) || m.MemberID() == f.known.MemberID {
			ours = append(ours, m)
		}
	}
	return ours
}

var errOvertaken = errors.New("someone else has given this node a member meanwhile")

// decideRejoin: the first guard that fails refuses.
func decideRejoin(f rejoinFacts) (c course, _ error) {
	entries := f.entries()
	if len(entries) > 0 {
		c.entry = entries[0]
	}
	id, listed := c.entry.MemberID(), len(entries) > 0
	hasRun := c.entry.Name != "" || f.localID == id
	c.keep = listed && f.whole && f.localID == id && (c.entry.IsLearner || id == f.underway.Added)
	c.remove = listed && hasRun && !c.keep
	learner := slices.IndexFunc(f.view.Members, func(m cluster.Member) bool { return m.IsLearner && m.ID != c.entry.ID })
	voters, serving := f.countVoters(c.entry.ID)
	switch {
	case f.view.Source.URL == "":
		return c, f.nobodyServes()
	case f.known.ClusterID != "" && f.view.ClusterID != f.known.ClusterID:
		return c, &obstacle{
			fmt.Sprintf("the peers answer as cluster %s, and this node belongs to %s", f.view.ClusterID, f.known.ClusterID),
			"If they have been restored, run the same restore here. If this node is meant to join them, add: --cluster-id " + f.view.ClusterID,
		}
	case f.clusterIndex() < f.known.Position.Index:
		return c, &obstacle{
			fmt.Sprintf("the peers are at index %d, behind the %d that this member has had, so they have lost data too", f.clusterIndex(), f.known.Position.Index),
			"Stop them, and " + f.restore,
		}
	case len(entries) > 1:
		return c, &obstacle{
			fmt.Sprintf("the cluster lists both %s and %s as this node, one by its id and one by its peer URL", id, entries[1].MemberID()),
			"Check etcd's --initial-advertise-peer-urls",
		}
	case c.keep:
		return c, nil
	case f.unasked && f.whole && f.localID == id && id != f.underway.Removed:
		return c, errOvertaken
	case learner >= 0:
		return c, &obstacle{"another learner exists, member " + f.view.Members[learner].MemberID(), "Let its own rejoin finish, or remove it"}
	case serving <= voters/2:
		return c, f.noQuorum(voters, serving)
	case c.entry.Status.MemberID != 0 && !f.runsHere:
		return c, &obstacle{fmt.Sprintf("member %s answers at %q, although it does not run here", id, c.entry.Status.URL), "Find out which machine that is: two have one address or one record"}
	case f.unasked && !c.remove && (!f.underway.underway() || f.underway.Added != "" && f.underway.Added != id):
		return c, &obstacle{"someone else has removed this member from its cluster", "If it is meant to come back, " + f.readmit}
	}
	return c, nil
}

func (f rejoinFacts) countVoters(own uint64) (voters, othersServing int) {
	for _, m := range f.view.Members {
		if !m.IsLearner {
			voters++
		}
	}
	return voters, len(f.view.Serving(own))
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

func (f rejoinFacts) trouble() string {
	if f.view.Trouble == nil {
		return ""
	}
	return " (" + oneLine(f.view.Trouble) + ")"
}

// oneLine sorts the lines of joined errors, so that the same trouble has the same words.
func oneLine(err error) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(err.Error(), "\n")), "; ")
}

func (f rejoinFacts) nobodyServes() error {
	switch {
	case errors.Is(f.view.Trouble, cluster.ErrAuth):
		return &obstacle{"the peers refuse this node's calls", "It seems that " + cluster.ErrAuth.Error()}
	case !f.asked && len(f.known.OwnURLs) > 0:
		return &obstacle{"this was its cluster's only member, so there is nobody to join", "To get its data back, " + f.restore}
	case !f.asked:
		return &obstacle{"no peer of this member is known", "Name another member's client URL with --endpoints; only if it has none, " + f.restore}
	case f.view.ClusterID == "":
		return &obstacle{"no peer answers" + f.trouble(), "Cure that, or wait: they may only be booting. Only if they are lost too, " + f.restore}
	}
	return &obstacle{"the peers answer, but none of them serves" + f.trouble(), "Cure that, or bring the other members up. Only if most of them are lost too, " + f.restore}
}

func (f rejoinFacts) noQuorum(voters, serving int) error {
	found := fmt.Sprintf("only %d of the %d voters serve without this one, which is no quorum%s", serving, voters, f.trouble())
	if voters <= 2 && f.whole {
		return &obstacle{found, "A cluster of one or two cannot replace a member, and this one has no problem. If another node's rejoin was interrupted, finish that first"}
	} else if voters <= 2 {
		return &obstacle{found, "A cluster of one or two cannot replace a member: " + f.restore}
	}
	if f.whole {
		return &obstacle{found, "No problem was found with this member; to find the one that is lost, run: mountgate status --cluster"}
	}
	return &obstacle{found, "Bring the other members up first"}
}
