package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What is wrong with a cluster whose gates may all be open. Nothing here does I/O.

// The warnings of an Overview.
const (
	TwoClusters   mounter.Reason = "TwoClusters"
	MembersDiffer mounter.Reason = "MembersDiffer"
	EtcdAlarm     mounter.Reason = "EtcdAlarm"
	CannotAsk     mounter.Reason = "CannotAsk"
	NearQuota     mounter.Reason = "NearQuota"
)

// StopsWrites reports whether a warning means that the cluster takes no write, or must take none.
func StopsWrites(w mounter.Warning) bool {
	return w.Reason == TwoClusters || w.Reason == MembersDiffer || w.Reason == EtcdAlarm
}

// Warnings come the gravest first. volume may be "" on a node that has no gate.
func (o Overview) Warnings(volume string) (warnings []mounter.Warning) {
	volume = cmp.Or(volume, "VOLUME")
	if next := o.Successor; next.ClusterID != "" {
		warnings = append(warnings, mounter.Warning{
			Reason: TwoClusters,
			Found:  fmt.Sprintf("this is the old cluster %s, and %s runs a restore of it, as cluster %s", words.Plain(o.ClusterID), words.Plain(next.URL), words.Plain(next.ClusterID)),
			Next:   "If the old members have taken writes that you need, back one up first. Then stop etcd on each of them, and run there: " + words.Command("rejoin", volume),
		})
	}
	if lacking := o.names(func(m cluster.Member) bool { return m.LacksData }); len(lacking) > 0 {
		warnings = append(warnings, o.membersDiffer(lacking, volume))
	}
	for _, alarm := range o.Alarms {
		warnings = append(warnings, o.alarmWarning(alarm, volume))
	}
	if full := o.Fullest(); len(o.Alarms) == 0 && full.Status.NearQuota(full.Status.DBBytes) {
		warnings = append(warnings, mounter.Warning{
			Reason: NearQuota, Next: "To make room, run: " + words.Command("defrag", volume),
			Found: fmt.Sprintf("the database of %s has %s, and at %s the cluster stops taking writes", DisplayName(full), words.Size(full.Status.DBBytes), words.Size(full.Status.Quota)),
		})
	}
	for _, m := range o.Members {
		if m.NoRaft != nil && !m.At(o.OwnURLs) {
			warnings = append(warnings, mounter.Warning{
				Reason: CannotAsk,
				Found: fmt.Sprintf("this node cannot read the raft status of %s. Whenever that member is the leader, a rollback of the last few seconds may go unseen here (%s)",
					DisplayName(m), words.Plain(m.NoRaft.Error())),
				Next: "Let this node reach that URL, with a certificate that it accepts. With --listen-client-http-urls, use the same port on every member, and not only on loopback",
			})
		}
	}
	if o.CannotAsk != nil {
		warnings = append(warnings, mounter.Warning{
			Reason: CannotAsk, Found: "this node cannot ask " + words.Plain(o.CannotAsk.Error()), Next: "The member may well serve. Fix this before a rejoin or a backup needs it",
		})
	}
	return warnings
}

func (o Overview) membersDiffer(lacking []string, volume string) mounter.Warning {
	highest, they := o.Highest(), strings.Join(lacking, ", ")
	w := mounter.Warning{
		Reason: MembersDiffer,
		Found:  fmt.Sprintf("the members serve different data: %s has it up to revision %d, which is missing on %s", DisplayName(highest), highest.Status.Revision, they),
		Next: fmt.Sprintf("Run mountgate status on %s. If its gate reports a loss, it has started empty and only written more. If not, back up %s, stop etcd there, and run: %s",
			DisplayName(highest), they, words.Command("rejoin", volume)),
	}
	if voters, _, _ := o.Spare(); voters-len(lacking) <= voters/2 {
		w.Next = fmt.Sprintf("Do not rejoin %s, which holds the only copy. Unless its own gate reports a loss, stop etcd on the others, and run on %[1]s: %s",
			DisplayName(highest), words.Command("restore", volume, "--alone", "--peers-lost"))
	}
	return w
}

func (o Overview) alarmWarning(alarm cluster.Alarm, volume string) mounter.Warning {
	w := mounter.Warning{Reason: EtcdAlarm, Found: "the cluster takes no write, because of the alarm " + words.Plain(alarm.Kind)}
	owner := slices.IndexFunc(o.Members, func(m cluster.Member) bool { return m.MemberID() == alarm.MemberID })
	if owner >= 0 {
		w.Found += " of " + DisplayName(o.Members[owner])
	} else if alarm.MemberID != "" {
		w.Found += " of id " + alarm.MemberID + ", which is no member's"
	}
	switch {
	case alarm.Kind == "NOSPACE":
		w.Next = "To make room, and clear it, run: " + words.Command("defrag", volume)
	case alarm.Kind == "CORRUPT" && owner >= 0:
		w.Next = fmt.Sprintf("On %s, run: %s", DisplayName(o.Members[owner]), words.Command("rejoin", volume))
	default:
		w.Next = "Compare the members with etcdctl endpoint hashkv --cluster, and rejoin one that differs. Then run: etcdctl alarm disarm"
	}
	return w
}

func (o Overview) names(is func(cluster.Member) bool) (names []string) {
	for _, m := range o.Members {
		if is(m) {
			names = append(names, DisplayName(m))
		}
	}
	slices.Sort(names)
	return names
}

// DisplayName is a member's name or else its id, safe to print.
func DisplayName(m cluster.Member) string { return words.Plain(cmp.Or(m.Name, m.MemberID())) }
