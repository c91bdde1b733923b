package defrag

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/words"
)

// What a defragmentation does, and its guards. Nothing here does I/O.

// facts are one look at the cluster.
type facts struct {
	cluster.View
	// free is what each member's disk has, by the member's id. One that is not known is missing.
	free map[uint64]int64
}

func (f facts) hasAlarm(kind string) bool {
	return slices.ContainsFunc(f.Alarms, func(a cluster.Alarm) bool { return a.Kind == kind })
}

// order has the members that serve, with the leader last.
func (f facts) order() (members []cluster.Member) {
	leader := f.Leader()
	for _, m := range f.Members {
		if m.Status.Err == nil && m.ID != leader.ID {
			members = append(members, m)
		}
	}
	slices.SortFunc(members, func(a, b cluster.Member) int { return strings.Compare(a.Name, b.Name) })
	if leader.ID != 0 && leader.Status.Err == nil {
		members = append(members, leader)
	}
	return members
}

func (f facts) needsCompaction() bool { return f.hasAlarm("NOSPACE") || f.staysNearQuota() }

// staysNearQuota means that a defragmentation alone leaves some member there.
func (f facts) staysNearQuota() bool {
	return slices.ContainsFunc(f.order(), func(m cluster.Member) bool { return m.Status.NearQuota(m.Status.InUseBytes) })
}

// stallsCluster means that the others are no quorum while one member is busy.
func (f facts) stallsCluster() bool { return len(f.order())-1 <= etcddir.CountVoters(f.Peers())/2 }

// checkCluster: the first guard that fails refuses.
func (f facts) checkCluster(status string) error {
	voters, serving := etcddir.CountVoters(f.Peers()), len(f.order())
	for _, m := range f.Members {
		if err := m.Status.Denied; err != nil || cluster.CannotAsk(m.Status.Err) {
			return procedure.Obstacle(fmt.Sprintf("this node cannot ask %s: %v", nameOf(m), cmp.Or(err, m.Status.Err)), "Fix this, and run this again")
		}
	}
	switch {
	case f.hasAlarm("CORRUPT"):
		return procedure.Obstacle("the cluster has the alarm CORRUPT, which this does not fix", "For the next step, run: "+status)
	case serving <= voters/2:
		return procedure.Obstacle(fmt.Sprintf("the cluster has no quorum: %d of its %d voters serve", serving, voters), "For the next step, run: "+status)
	// One that takes no write anyway, or that can never spare a member, has nothing to wait for.
	case f.stallsCluster() && serving < voters && !f.hasAlarm("NOSPACE"):
		return procedure.Obstacle(fmt.Sprintf("only %d of the %d voters serve, so the cluster would stop while one of them is busy", serving, voters), "Start the others first. To see which, run: "+status)
	}
	return nil
}

// checkRoom: etcd writes what is in use to a second file, beside the first.
func (f facts) checkRoom(members ...cluster.Member) error {
	for _, m := range members {
		free, known := f.free[m.ID]
		if err := room.Check("a second copy of the database", "the disk of "+nameOf(m), m.Status.InUseBytes, free); err != nil && known {
			return procedure.Obstacle(err.Error(), "Delete old data there, or use a larger disk. If old revisions take that space, add --compact")
		}
	}
	return nil
}

// checkFreed keeps the alarm while it would only come back.
func (f facts) checkFreed() error {
	for _, m := range f.order() {
		if st := m.Status; st.Quota > 0 && st.DBBytes > st.Quota-st.Quota/50 {
			return fmt.Errorf("the database of %s still has %s, and its quota is %s. Delete keys, which works under the alarm, and run this again. Or raise etcd's --quota-backend-bytes on every member",
				nameOf(m), words.Size(st.DBBytes), words.Size(st.Quota))
		}
	}
	return nil
}

func nameOf(m cluster.Member) string { return words.Plain(cmp.Or(m.Name, m.MemberID())) }

func (f facts) describe(compacts bool) (text []string) {
	if compacts {
		text = append(text, "etcd will be COMPACTED: it forgets every revision but the newest, so a watcher that is behind must list again. Backups are not affected.")
	}
	text = append(text, "These members will be defragmented, one at a time. Each answers nothing meanwhile.")
	for _, m := range f.order() {
		room := "its free space is not known"
		if free, known := f.free[m.ID]; known {
			room = words.Size(free) + " free on its disk"
		}
		text = append(text, fmt.Sprintf("  %s: %s, of which %s in use; %s", nameOf(m), words.Size(m.Status.DBBytes), words.Size(m.Status.InUseBytes), room))
	}
	for _, m := range f.Members {
		if m.Status.Err != nil {
			text = append(text, fmt.Sprintf("%s is left out, because %s. Run this again once it serves.", nameOf(m), words.Plain(m.Status.Err.Error())))
		}
	}
	if f.stallsCluster() {
		text = append(text, "DANGER: the others are no quorum without the member that is busy, so THE CLUSTER WILL PAUSE meanwhile.")
	}
	if f.hasAlarm("NOSPACE") {
		text = append(text, "The alarm NOSPACE will then be cleared.")
	}
	return text
}
