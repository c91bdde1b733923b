package status

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"text/tabwriter"
	"time"
	"unicode"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/member"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Cluster is every member on one screen.
type Cluster struct {
	ClusterID string   `json:"clusterID,omitempty"`
	Members   []Member `json:"members"`
	Voters    int      `json:"voters"`
	// Spare is how many more can be lost, and is negative if there is no quorum.
	Spare  int    `json:"spare"`
	Advice string `json:"advice"`
	// OwnGateOnly means that this node does not know where the others' daemons serve.
	OwnGateOnly bool `json:"-"`
}

// Member is one row. What is not known is zero.
type Member struct {
	Name     string   `json:"name"`
	ID       string   `json:"id,omitempty"`
	PeerURLs []string `json:"peerURLs"`
	Local    bool     `json:"local,omitempty"`
	Role     string   `json:"role,omitempty"`
	Term     uint64   `json:"term,omitempty"`
	Index    uint64   `json:"index,omitempty"`
	DBBytes  int64    `json:"dbBytes,omitempty"`
	Alarms   []string `json:"alarms,omitempty"`
	// Trouble is "" if it serves.
	Trouble string    `json:"trouble,omitempty"`
	Gate    string    `json:"gate,omitempty"`
	Backup  time.Time `json:"backup,omitzero"`

	// lost names its volume, if that has lost its data.
	lost string
}

// ClusterOf asks nodeOf for the status of each member's node, which is zero if that is not known.
func ClusterOf(o member.Overview, volume string, nodeOf func(m cluster.Member, local bool) Document) Cluster {
	c := Cluster{ClusterID: o.ClusterID, Members: make([]Member, len(o.Members))}
	var asking sync.WaitGroup
	for i, m := range o.Members {
		asking.Go(func() {
			c.Members[i] = rowOf(m)
			c.Members[i].Local = m.At(o.OwnURLs)
			c.Members[i].addGate(nodeOf(m, c.Members[i].Local), volume)
		})
	}
	asking.Wait()
	slices.SortFunc(c.Members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	c.Voters, c.Spare = o.Spare()
	for _, m := range c.Members {
		if m.lost != "" && m.Trouble == "" && c.Spare > 0 { // it serves only until it stops
			c.Spare--
		}
	}
	c.Advice = c.advise(o.Trouble)
	return c
}

func rowOf(m cluster.Member) Member {
	st := m.Status
	row := Member{Name: cmp.Or(m.Name, strings.Join(m.PeerURLs, ",")), PeerURLs: m.PeerURLs, Term: st.Position.Term, Index: st.Position.Index, DBBytes: st.DBBytes, Alarms: st.Alarms}
	if m.ID != 0 {
		row.ID = m.MemberID()
	}
	switch {
	case m.IsLearner:
		row.Role = "learner"
	case st.MemberID != 0 && st.Leader == st.MemberID:
		row.Role = "leader"
	case st.MemberID != 0:
		row.Role = "follower"
	}
	if st.Err != nil {
		row.Trouble = st.Err.Error()
	}
	return row
}

// addGate prefers the volume of the same name as this node's.
func (m *Member) addGate(node Document, volume string) {
	if len(node.HostVolumes) == 0 {
		return
	}
	r := node.HostVolumes[max(slices.IndexFunc(node.HostVolumes, func(r mounter.Report) bool { return r.ID == volume }), 0)]
	if m.Gate = Brief(r); reasonOf(r) == mounter.DiskBlank || slices.Contains(member.Verdicts, reasonOf(r)) || slices.Contains(m.Alarms, "CORRUPT") {
		m.lost = r.ID
	}
	for _, b := range node.Backups {
		if b.Volume == r.ID {
			m.Backup = b.Time
		}
	}
}

// advise: the first row that fits wins.
func (c Cluster) advise(cannotAsk error) string {
	var down, lost []string
	cure, where, full := "", "here", false
	for _, m := range c.Members {
		if m.lost != "" {
			lost, cure = append(lost, plain(m.Name)), fmt.Sprintf("On %s, run: %s", plain(m.Name), plain(words.Command("rejoin", m.lost)))
		} else if m.Trouble != "" {
			if down = append(down, plain(m.Name)); !m.Local {
				where = "there"
			}
		}
		full = full || slices.Contains(m.Alarms, "NOSPACE")
	}
	spare := map[int]string{0: "No more members can be lost.", 1: "1 more member can be lost."}[c.Spare]
	switch spare = cmp.Or(spare, fmt.Sprint(c.Spare, " more members can be lost.")); {
	case len(lost) > 0 && c.Voters-len(lost) <= c.Voters/2:
		return "NO QUORUM, and too many members have lost their data. Put that back, or see: mountgate restore --help"
	case cannotAsk != nil:
		return "The members may be up, but this node cannot ask them, so run this on another. The cause: " + plain(cannotAsk.Error())
	case c.Spare < 0:
		return fmt.Sprintf("NO QUORUM. Bring up %s: run mountgate status %s. Restore only if their data is lost.", strings.Join(down, ", "), where)
	case full:
		return "The database is full, and takes no write. Compact and defragment it, and then run: etcdctl alarm disarm"
	case cure != "":
		return spare + " " + cure
	case len(down) > 0:
		return fmt.Sprintf("%s Bring up %s: run mountgate status %s.", spare, strings.Join(down, ", "), where)
	}
	return spare
}

// plain keeps what a peer has said from steering the terminal.
func plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

func (c Cluster) String() string {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "MEMBER\tROLE\tTERM\tINDEX\tDATABASE\tALARMS\tGATE\tBACKUP\tSERVES")
	for _, m := range c.Members {
		cells := []string{m.Name, m.Role, "", "", "", strings.Join(m.Alarms, ","), m.Gate, "", "yes"}
		if m.Local {
			cells[0] += " (here)"
		}
		if m.Term != 0 {
			cells[2], cells[3], cells[4] = fmt.Sprint(m.Term), fmt.Sprint(m.Index), words.Size(m.DBBytes)
		}
		if !m.Backup.IsZero() {
			cells[7] = time.Since(m.Backup).Round(time.Second).String() + " ago"
		}
		if m.Trouble != "" {
			cells[8] = "NO: " + m.Trouble
		}
		for i, cell := range cells {
			cells[i] = cmp.Or(plain(cell), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(cells, "\t"))
	}
	_ = table.Flush()
	if c.OwnGateOnly && len(c.Members) > 1 {
		b.WriteString("\nThe other nodes' GATE and BACKUP are not known. To see them, put MOUNTGATE_FLAGS=--metrics-address=:9810\n" +
			"in /etc/default/mountgate on each node, and restart mountgate.\n")
	}
	return b.String() + "\n" + c.Advice
}
