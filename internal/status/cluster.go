package status

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"
	"time"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Cluster is every member on one screen.
type Cluster struct {
	ClusterID string   `json:"clusterID,omitempty"`
	Members   []Member `json:"members"`
	Voters    int      `json:"voters"`
	// Unknown counts the voters that this node cannot ask.
	Unknown int `json:"unknown,omitempty"`
	// Spare is how many more are known to be dispensable, and is negative if there is no quorum.
	Spare int `json:"spare"`
	// Alarms are all that stand, also those of no member.
	Alarms   []cluster.Alarm   `json:"alarms,omitempty"`
	Warnings []mounter.Warning `json:"warnings,omitempty"`
	// Holder names the member with the data, if others lack it and the gates do not contradict that.
	Holder string `json:"holder,omitempty"`
	Advice string `json:"advice"`
	// HowToSeeGates is said if a member that runs has told of no gate.
	HowToSeeGates string `json:"-"`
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
	Revision int64    `json:"revision,omitempty"`
	DBBytes  int64    `json:"dbBytes,omitempty"`
	Alarms   []string `json:"alarms,omitempty"`
	// Serves means that it would take a write. With CannotAsk, that is not known.
	Serves    bool `json:"serves"`
	CannotAsk bool `json:"cannotAsk,omitempty"`
	LacksData bool `json:"lacksData,omitempty"`
	// Trouble is "" if it serves.
	Trouble string    `json:"trouble,omitempty"`
	Gate    string    `json:"gate,omitempty"`
	Backup  time.Time `json:"backup,omitzero"`
	// LastCommand and LastRestore are from its node's log.
	LastCommand audit.Event `json:"lastCommand,omitzero"`
	LastRestore audit.Event `json:"lastRestore,omitzero"`

	// lost names its volume, if that has lost its data.
	lost string
	// down means that it does not count towards a quorum.
	down bool
	// runs means that its etcd answers, if only on its peer port.
	runs bool
	// filesOf is the cluster of the member on its disk.
	filesOf string
	// last is the last entry of that one's WAL.
	last raftlog.Position
}

// ClusterOf asks nodeOf for the status of each member's node, which is zero if that is not known.
func ClusterOf(o Overview, volume string, nodeOf func(m cluster.Member, local bool) Document) Cluster {
	c := Cluster{ClusterID: o.ClusterID, Members: make([]Member, len(o.Members)), Alarms: o.Alarms, Warnings: o.Warnings(volume)}
	var asking sync.WaitGroup
	for i, m := range o.Members {
		asking.Go(func() {
			c.Members[i] = RowOf(m, o.Alarms)
			c.Members[i].Local = m.At(o.OwnURLs)
			c.Members[i].addGate(nodeOf(m, c.Members[i].Local), volume)
		})
	}
	asking.Wait()
	slices.SortFunc(c.Members, func(a, b Member) int { return strings.Compare(a.Name, b.Name) })
	c.Voters, c.Unknown, c.Spare = o.Spare()
	for _, m := range c.Members {
		if (m.lost != "" || m.LacksData) && !m.down && !m.CannotAsk && c.Spare > 0 { // it votes only until it stops
			c.Spare--
		}
	}
	c.findHolder(o.Highest().Name, volume)
	c.Advice = c.advise(o, cmp.Or(volume, "VOLUME"))
	return c
}

// findHolder lets the gates outrank the revisions, because members that have started empty can outgrow the one with the data.
func (c *Cluster) findHolder(highest, volume string) {
	differ := slices.IndexFunc(c.Warnings, func(w mounter.Warning) bool { return w.Reason == MembersDiffer })
	if differ < 0 {
		return
	}
	if !slices.ContainsFunc(c.Members, func(m Member) bool { return m.Name == highest && m.lost != "" }) {
		c.Holder = highest
		return
	}
	w := &c.Warnings[differ]
	w.Found = fmt.Sprintf("the members serve different data: %s has the highest revision, but its gate reports a loss", words.Plain(highest))
	w.Next = "Rejoin no member yet. Run mountgate status on each node, and back up one whose gate reports none"
	if intact := slices.IndexFunc(c.Members, func(m Member) bool { return m.LacksData && m.Gate != "" && m.lost == "" }); intact >= 0 {
		c.Holder = c.Members[intact].Name
		w.Next = fmt.Sprintf("Do not rejoin %s, which may hold the only copy. There, run: %s --to DIR", words.Plain(c.Holder), words.Command("backup", volume))
	}
}

// RowOf is what a member says of itself.
func RowOf(m cluster.Member, alarms []cluster.Alarm) Member {
	st := m.Status
	row := Member{
		Name: cmp.Or(m.Name, strings.Join(m.PeerURLs, ",")), PeerURLs: m.PeerURLs, Term: st.Position.Term, Index: st.Position.Index,
		Revision: st.Revision, DBBytes: st.DBBytes, Alarms: st.Alarms, CannotAsk: cluster.CannotAsk(st.Err), LacksData: m.LacksData, runs: m.Runs,
	}
	if m.ID != 0 {
		row.ID = m.MemberID()
	}
	switch {
	case m.IsLearner:
		row.Role = "learner"
	case st.MemberID != 0 && st.Leader == st.MemberID:
		row.Role = "leader"
	case st.Position.Term != 0:
		row.Role = "follower"
	}
	switch {
	case st.Err != nil:
		row.Trouble, row.down = st.Err.Error(), !row.CannotAsk
	case m.LacksData:
		row.Trouble = "it lacks data"
	case len(alarms) > 0:
		row.Trouble = "it takes no write under the alarm " + alarms[0].Kind
	default:
		row.Serves = true
	}
	return row
}

func (m *Member) addGate(node Document, volume string) {
	if len(node.HostVolumes) == 0 {
		return
	}
	r := node.HostVolume(volume)
	for _, e := range node.Events {
		if e.Volume == r.ID && e.IsCommand() {
			m.LastCommand = e
		}
		if e.IsRestoreOf(r.ID) {
			m.LastRestore = e
		}
	}
	if m.Gate = Brief(r); reasonOf(r) == mounter.DiskBlank || slices.Contains(verdict.Losses, reasonOf(r)) || slices.Contains(m.Alarms, "CORRUPT") {
		m.lost = r.ID
	}
	m.addFiles(r.Member)
	for _, b := range node.Backups {
		if b.Volume == r.ID {
			m.Backup = b.Time
		}
	}
}

// addFiles fills in what an etcd that gives no status has not said.
func (m *Member) addFiles(files *etcddir.Member) {
	if files == nil {
		return
	}
	if m.filesOf, m.last = files.ClusterID, files.Last; m.Index == 0 && m.lost == "" {
		m.Term, m.Index = files.Position.Term, files.Position.Index
	}
	if m.Name == strings.Join(m.PeerURLs, ",") {
		m.Name = cmp.Or(files.Name, m.Name)
	}
}

// AheadOf returns another node's member of this one's cluster whose gate reports no loss, and whose WAL outranks its own.
func (c Cluster) AheadOf(own etcddir.Member) (name string, last raftlog.Position) {
	last = own.Last
	for _, m := range c.Members {
		if !m.Local && m.lost == "" && m.filesOf == own.ClusterID && m.last.Outranks(last) {
			name, last = m.Name, m.last
		}
	}
	return name, last
}

func (c Cluster) String() string {
	var b strings.Builder
	table := tabwriter.NewWriter(&b, 0, 0, 2, ' ', 0)
	_, _ = fmt.Fprintln(table, "MEMBER\tROLE\tTERM\tINDEX\tREVISION\tDATABASE\tALARMS\tGATE\tBACKUP\tSERVES")
	for _, m := range c.Members {
		_, _ = fmt.Fprintln(table, strings.Join(m.cells(), "\t"))
	}
	_ = table.Flush()
	for _, w := range c.Warnings {
		if w.String() != c.Advice {
			fmt.Fprintf(&b, "\n%s\n", w)
		}
	}
	if restored := c.lastRestorer(); !restored.LastRestore.Time.IsZero() {
		fmt.Fprintf(&b, "\nLast restore: on %s, by %s, at %s\n", words.Plain(restored.Name), words.Plain(restored.LastRestore.Who), when.UTC(restored.LastRestore.Time))
	}
	if c.HowToSeeGates != "" && slices.ContainsFunc(c.Members, func(m Member) bool { return m.runs && !m.Local && m.Gate == "" }) {
		b.WriteString("\n" + c.HowToSeeGates + "\n")
	}
	return b.String() + "\n" + c.Advice
}

func (m Member) cells() []string {
	name, size, backup, serves := m.Name, "", "", "yes"
	if m.Local {
		name += " (here)"
	}
	if m.DBBytes != 0 {
		size = words.Size(m.DBBytes)
	}
	if !m.Backup.IsZero() {
		backup = time.Since(m.Backup).Round(time.Second).String() + " ago"
	}
	if m.CannotAsk {
		serves = "unknown: cannot ask"
	} else if !m.Serves {
		serves = "NO: " + m.Trouble
	}
	cells := []string{name, m.Role, number(m.Term), number(m.Index), number(m.Revision), size, strings.Join(m.Alarms, ","), m.Gate, backup, serves}
	for i, cell := range cells {
		cells[i] = cmp.Or(words.Plain(cell), "-")
	}
	return cells
}

func number[N int64 | uint64](n N) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprint(n)
}
