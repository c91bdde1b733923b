// Package retire takes a member out of its cluster for good: this node's own, with its gate, or one that is dead.
package retire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// CannotRetire is the reason of its refusals.
const CannotRetire mounter.Reason = "CannotRetire"

// Result names the member that has been removed. It is zero if there was none to remove.
type Result struct {
	Name     string `json:"name,omitempty"`
	MemberID string `json:"memberID,omitempty"`
}

// reach is a cluster, as one node can ask it.
type reach struct {
	settings etcd.Settings
	survey   func(context.Context) status.Overview
}

// look outwaits an election. It fails unless some member reads through a quorum.
func (r reach) look(ctx context.Context) (o status.Overview, _ error) {
	retry.Until(ctx, 200*time.Millisecond, 3*time.Second, func() bool {
		o = r.survey(ctx)
		return o.ClusterID == "" || len(o.Serving(0)) > 0
	})
	denied := slices.IndexFunc(o.Members, func(m cluster.Member) bool { return m.Status.Denied != nil })
	switch {
	case denied >= 0:
		return o, procedure.Obstacle(o.Members[denied].Status.Denied.Error(), "Fix this, and run this again")
	case len(o.Serving(0)) > 0:
		return o, nil
	case o.CannotAsk != nil:
		return o, procedure.Obstacle("the members may well serve, but this node cannot ask "+words.OneLine(o.CannotAsk), "Fix this, and run this again")
	}
	return o, procedure.Obstacle("the cluster has no quorum, or no member answers, so none can be removed", "For the next step, run: mountgate status --cluster")
}

// remove hands the leadership over first, if the member has it. check is given each new look at the member.
func (r reach) remove(ctx context.Context, id uint64, say func(string), check func(cluster.Member) error) error {
	const mostElections = 5
	for range mostElections {
		o, err := r.look(ctx)
		if err != nil {
			return err
		} else if o.Find(id).ID == 0 {
			return nil
		} else if err := check(o.Find(id)); err != nil {
			return err
		}
		if o.Leader().ID == id {
			say("Handing the leadership over.")
		}
		removed, _, err := procedure.Shrink(ctx, r.settings, o.View, func(m cluster.Member) bool { return m.ID == id })
		if errors.Is(err, cluster.ErrOutcomeUnknown) || err != nil && removed.ID != 0 {
			return outcome.Unfinished.Errorf("member %x may have been removed: %w. To finish, run this again", id, err)
		} else if err != nil || removed.ID != 0 {
			return err
		}
	}
	return procedure.Obstacle("the member is elected leader again and again", "Check the other members, and run this again")
}

func describeRemoval(o status.Overview, m cluster.Member) []string {
	left := slices.DeleteFunc(o.Peers(), func(p etcddir.Peer) bool { return p.ID == m.ID })
	voters := etcddir.CountVoters(left)
	text := []string{fmt.Sprintf("Member %s (%s) will be REMOVED from cluster %s, which then has %s.", status.DisplayName(m), m.MemberID(), o.ClusterID, words.Count(voters, "voter"))}
	if len(o.Serving(m.ID)) == voters/2+1 {
		text = append(text, "WARNING: no further member can then be lost. Add one soon.")
	}
	return text
}

// Dead removes another node's member, which is given by its name or its id. Nothing on this node changes.
func Dead(ctx context.Context, v *volume.Volume, name string, endpoints []string, d dialog.Dialog) (Result, error) {
	settings, survey, err := v.Reach(ctx, endpoints...)
	if err != nil {
		return Result{}, err
	}
	r := reach{settings, survey}
	checkDead := func(m cluster.Member) error {
		answers, _ := settings.AskAll(ctx, m.PeerURLs) // one whose client port is out of reach may still vote
		if m.Runs || cluster.CannotAsk(m.Status.Err) || slices.ContainsFunc(answers, func(a etcd.Answer) bool { return hasMember(a, m.ID) }) {
			return procedure.Obstacle("member "+status.DisplayName(m)+" is not dead: its etcd answers", "Check the name. If it is right, run on that node: "+words.Command(volume.RetireCommand, v.Config.Name))
		}
		return nil
	}
	o, err := r.look(ctx)
	var m cluster.Member
	if err == nil {
		m, err = findDead(o, settings, name, v.Config.Name)
	}
	if err == nil {
		err = cmp.Or(checkDead(m), procedure.CheckRemoval(o.View, m.ID))
	}
	if err == nil {
		err = d.Confirm(strings.Join(append(describeRemoval(o, m), "If its node comes back, a gate there holds it."), "\n"))
	}
	if err == nil {
		err = r.remove(ctx, m.ID, d.Say, checkDead)
	}
	if err != nil {
		return Result{}, procedure.Refuse(v.Config.Name, CannotRetire, err)
	}
	d.Conclude(fmt.Sprintf("Retired: %s is no member any more.", status.DisplayName(m)), "Its disk may still hold every Secret.", "If it was a node of Kubernetes, run: kubectl delete node "+words.Plain(words.Quote(cmp.Or(m.Name, "NAME"))))
	return Result{m.Name, m.MemberID()}, nil
}

func hasMember(a etcd.Answer, id uint64) bool {
	return slices.ContainsFunc(a.Members, func(p etcddir.Peer) bool { return p.ID == id })
}

func findDead(o status.Overview, s etcd.Settings, name, volumeName string) (cluster.Member, error) {
	var found []cluster.Member
	var all []string
	for _, m := range o.Members {
		all = append(all, fmt.Sprintf("%s (%s)", status.DisplayName(m), m.MemberID()))
		if m.Name == name || m.MemberID() == strings.TrimLeft(strings.ToLower(name), "0") {
			found = append(found, m)
		}
	}
	switch {
	case s.Embedder != "":
		return cluster.Member{}, procedure.Obstacle(s.Embedder+" manages this etcd's members itself", "Delete the node, and it removes the member: kubectl delete node NAME")
	case len(found) == 0:
		return cluster.Member{}, procedure.Obstacle(fmt.Sprintf("the cluster has no member %.80q, but only %s", name, words.List(all, "and")), "If it has just been removed, nothing is left to do")
	case len(found) > 1:
		return cluster.Member{}, procedure.Obstacle(fmt.Sprintf("several members are called %.80q: %s", name, words.List(all, "and")), "Give --member the id")
	case found[0].At(o.OwnURLs):
		return cluster.Member{}, procedure.Obstacle("that is this node's own member", "To retire this node, run: "+words.Command(volume.RetireCommand, volumeName))
	}
	return found[0], nil
}
