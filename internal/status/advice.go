package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The last line of status --cluster. Nothing here does I/O.

func (c Cluster) names(is func(Member) bool) (names []string) {
	for _, m := range c.Members {
		if is(m) {
			names = append(names, words.Plain(m.Name))
		}
	}
	return names
}

// advise: the first row that fits wins.
func (c Cluster) advise(o Overview, volume string) string {
	lost := slices.IndexFunc(c.Members, func(m Member) bool { return m.lost != "" })
	down := c.names(func(m Member) bool { return m.lost == "" && m.down })
	spare := map[int]string{0: "No more members can be lost.", 1: "1 more member can be lost."}[c.Spare]
	spare = cmp.Or(spare, fmt.Sprint(c.Spare, " more members can be lost."))
	intact := c.Voters - len(c.names(func(m Member) bool { return m.lost != "" }))
	grave := slices.IndexFunc(c.Warnings, StopsWrites)
	afterRestore := c.adviseAfterRestore(volume)
	switch {
	case grave >= 0 && c.Warnings[grave].Reason != EtcdAlarm:
		return c.Warnings[grave].String()
	case c.Spare < 0 && afterRestore != "":
		return afterRestore
	case lost >= 0 && intact <= c.Voters/2 && o.CannotAsk == nil:
		return c.adviseOnLoss(volume)
	case c.Spare < 0:
		return c.adviseWithoutQuorum(volume, o.CannotAsk == nil)
	case grave >= 0:
		return c.Warnings[grave].String()
	case o.CannotAsk != nil:
		return "The members may be up, but this node cannot ask them all, so how many can be lost is not known. The cause: " + words.Plain(o.CannotAsk.Error())
	case lost >= 0:
		return fmt.Sprintf("%s On %s, run: %s", spare, words.Plain(c.Members[lost].Name), words.Plain(words.Command("rejoin", c.Members[lost].lost)))
	case o.LeftOut:
		return spare + " This node is not in the cluster. If it is being retired, run: " + words.Command("retire", volume) + "\nTo add it, run: " + words.Command("rejoin", volume)
	case len(down) > 0:
		return fmt.Sprintf("%s %s. To see why, run on %s: mountgate status%s", spare, are(down, "down"), down[0], c.ifGoneForGood(volume))
	}
	return spare + c.aboutLeftOut(volume)
}

// aboutLeftOut is "" unless a restore has left members out in the last day, and the cluster cannot yet lose one. After that, it is taken to be meant.
func (c Cluster) aboutLeftOut(volume string) string {
	restore := c.lastRestorer().LastRestore
	absent := slices.DeleteFunc(slices.Clone(restore.LeftOut), func(url string) bool {
		return slices.ContainsFunc(c.Members, func(m Member) bool { return slices.Contains(m.PeerURLs, url) })
	})
	if len(absent) == 0 || c.Spare > 0 || time.Since(restore.Time) > 24*time.Hour {
		return ""
	}
	return fmt.Sprintf(" The last restore has left out %s. Unless that node is retired, run there: %s", words.Plain(words.List(absent, "and")), words.Command("rejoin", volume))
}

// ifGoneForGood is "" unless a member is down whose node does not answer either.
func (c Cluster) ifGoneForGood(volume string) string {
	i := slices.IndexFunc(c.Members, func(m Member) bool { return m.down && !m.runs && !m.Local && m.Gate == "" && m.ID != "" })
	if i < 0 {
		return ""
	}
	return fmt.Sprintf("\nOnly if %s is gone for good, run: %s", words.Plain(c.Members[i].Name), words.Command("retire", volume, "--member", c.Members[i].ID))
}

func are(names []string, what string) string {
	if len(names) == 1 {
		return names[0] + " is " + what
	}
	return words.List(names, "and") + " are " + what
}

// survivor returns the member that has come furthest among those with no loss, and prefers this node's. It is "" if none is seen.
func (c Cluster) survivor() string {
	var best Member
	for _, m := range c.Members {
		hasData := m.lost == "" && m.Role != "learner" && (m.runs || strings.HasPrefix(m.Gate, string(mounter.StateOpen)))
		ahead, level := m.Index > best.Index, m.Index == best.Index
		if m.last.Term != 0 && best.last.Term != 0 {
			ahead, level = m.last.Outranks(best.last), m.last == best.last
		}
		if hasData && (best.Name == "" || ahead || level && m.Local) {
			best = m
		}
	}
	return words.Plain(best.Name)
}

// adviseAfterRestore is "" unless one node has restored the cluster, and others still have the old one. Their gates may not know that yet.
func (c Cluster) adviseAfterRestore(volume string) string {
	by := c.lastRestorer()
	old := c.names(func(m Member) bool {
		return m.filesOf != "" && m.filesOf != by.filesOf && (m.lost != "" || m.LastCommand.Time.Before(by.LastRestore.Time))
	})
	if by.LastRestore.Time.IsZero() || by.lost != "" || by.filesOf == "" || len(old) == 0 {
		return ""
	}
	next := "run: " + words.Command("rejoin", volume)
	if command := by.LastRestore.ForOthers; command != "" {
		next = "with the same file, run: " + words.Plain(command)
	}
	return fmt.Sprintf("%s has restored the cluster. Start its etcd, if that is down. Then on %s, %s", words.Plain(by.Name), words.List(old, "and"), next)
}

// lastRestorer has no LastRestore if no node is known to have restored.
func (c Cluster) lastRestorer() Member {
	return slices.MaxFunc(append(slices.Clip(c.Members), Member{}), func(a, b Member) int { return a.LastRestore.Time.Compare(b.LastRestore.Time) })
}

func (c Cluster) howToRestore(volume string) string {
	if survivor := c.survivor(); survivor != "" {
		return "run on " + survivor + ": " + words.Command("restore", volume, "--alone", "--peers-lost")
	}
	return "run on the node with the newest backup: " + words.Command("restore", volume, "--peers-lost")
}

func (c Cluster) adviseOnLoss(volume string) string {
	lost := c.names(func(m Member) bool { return m.lost != "" })
	return fmt.Sprintf("NO QUORUM, and the data of %s is lost. If you cannot put it back, %s", words.List(lost, "and"), c.howToRestore(volume))
}

// startsWithin is how long kubelet may take to start the etcd that a restore has left.
const startsWithin = time.Minute

func (m Member) mayBeStarting() bool {
	return m.down && !m.runs && m.lost == "" && time.Since(m.LastRestore.Time) < startsWithin
}

// adviseWithoutQuorum names no restore unless every member could be asked.
func (c Cluster) adviseWithoutQuorum(volume string, allAsked bool) string {
	running := c.names(func(m Member) bool { return m.runs && m.lost == "" })
	stopped := c.names(func(m Member) bool { return !m.runs && m.down && m.lost == "" })
	if len(stopped) == 0 || len(running) > c.Voters/2 {
		return "NO QUORUM, although enough members are running. Check the network between them, and run on each: mountgate status"
	}
	if slices.Equal(stopped, c.names(Member.mayBeStarting)) {
		return fmt.Sprintf("Not serving yet: etcd on %s may still be starting. Look again in a few seconds. If it stays down, run there: mountgate status", words.List(stopped, "and"))
	}
	advice, conjunction := "NO QUORUM. ", "and"
	if len(running) > 0 {
		advice += are(running, "running") + ". "
	}
	if len(running) == c.Voters/2 {
		conjunction = "or"
	}
	advice += "Start " + words.List(stopped, conjunction) + "."
	gone := slices.DeleteFunc(slices.Clone(stopped), func(name string) bool { return name == c.survivor() })
	survivorGivesQuorum := len(gone) < len(stopped) && len(running) == c.Voters/2
	if allAsked && len(gone) > 0 && !survivorGivesQuorum {
		advice += " Only if the data of " + words.List(gone, "and") + " is gone for good, " + c.howToRestore(volume)
	}
	return advice
}
