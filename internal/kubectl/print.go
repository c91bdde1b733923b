package kubectl

import (
	"cmp"
	"fmt"
	"io"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/words"
)

func (r Report) String() string {
	var b strings.Builder
	fmt.Fprintf(&b, "StatefulSet %s/%s, with %d replicas", r.Namespace, r.Name, r.Replicas)
	if r.Cluster.ID != "" {
		fmt.Fprintf(&b, "; cluster %s, with %d voters", words.Plain(r.Cluster.ID), r.Cluster.Voters)
	}
	b.WriteString("\n\n")
	rows := [][]string{{"POD", "NODE", "CLAIM", "GATE", "MEMBER", "ROLE", "REVISION", "DATABASE", "BACKUP", "SERVES"}}
	for _, p := range r.Pods {
		rows = append(rows, r.cellsOf(p))
	}
	for _, m := range r.Cluster.Members {
		if !slices.ContainsFunc(r.Pods, func(p Pod) bool { return p.Name == m.Pod }) {
			rows = append(rows, r.cellsOf(Pod{Name: m.Pod, Silence: "there is no such pod"}))
		}
	}
	writeTable(&b, rows)

	if pods := r.wanted(func(p Pod) bool { return p.Status.History.Local.URL != "" }); len(pods) > 0 {
		p := mostHistory(pods, r.Cluster.HasQuorum())
		fmt.Fprintf(&b, "\nHistory on %s: %s\n", p.Name, words.Plain(p.Status.History.Local.Describe(p.Status.History.Time)))
		h := slices.MaxFunc(pods, func(a, b Pod) int {
			return a.Status.History.Remote.Timeline.Window().To.Compare(b.Status.History.Remote.Timeline.Window().To)
		}).Status.History
		if h.Remote.URL != "" {
			fmt.Fprintf(&b, "Remote history: %s\n", words.Plain(h.Remote.Describe(h.Time)))
		}
	}
	if asked := r.Restore; asked.By != "" && !asked.Cancelled {
		fmt.Fprintf(&b, "\nLast restore: of revision %d, by %s, at %s\n", asked.Revision, words.Plain(asked.By), when.UTC(asked.At))
	}
	var said []statefulset.Problem
	for _, p := range r.Pods {
		for _, problem := range append([]statefulset.Problem{p.Hold}, p.Status.Warnings...) {
			if problem.Reason != "" && (problem == p.Hold || !slices.Contains(said, problem)) { // each member sees an alarm
				said = append(said, problem)
				shown := problem
				if problem == p.Hold || problem.Reason == statefulset.EtcdExited {
					shown.Next = "" // the advice gives that, for the whole set
				}
				fmt.Fprintf(&b, "\n%s: %s\n", p.Name, words.Plain(shown.String()))
			}
		}
	}
	return b.String() + "\n" + plainLines(r.Next)
}

func (r Report) cellsOf(p Pod) []string {
	m := r.memberOf(p)
	node, gate, revision, size, backup, serves := p.Node, p.Gate, "", "", "", "yes"
	if p.NodeTrouble != "" {
		node += " (" + p.NodeTrouble + ")"
	}
	if isHeld(p) {
		gate += " (" + p.Hold.Reason + ")"
	}
	if m.Revision != 0 {
		revision, size = fmt.Sprint(m.Revision), words.Size(m.DBBytes)
	}
	for _, b := range p.Status.Backups {
		if b.Doubt == "" {
			backup = ageOf(b)
		}
	}
	switch {
	case !r.Managed:
		serves = "unknown"
	case r.servesAnother(p):
		serves = "ANOTHER CLUSTER"
	case m.ID != "" && m.Trouble == "":
	case p.cannotAsk():
		serves = "unknown: " + p.Silence
	case !p.answers():
		serves = "NO: " + p.Silence
	case p.Gate != "open":
		serves = "NO"
	default:
		serves = "NO: " + cmp.Or(m.Trouble, "no member answers for it")
	}
	return []string{p.Name, node, append(p.Claims, "")[0], gate, m.ID, m.Role, revision, size, backup, serves}
}

func ageOf(b statefulset.Backup) string {
	return time.Since(b.Time).Round(time.Second).String() + " ago"
}

// backups lists every one, the oldest first.
func (r Report) backups() string {
	var rows [][]string
	for _, p := range r.Pods {
		for _, b := range p.Status.Backups {
			rows = append(rows, []string{b.Time.Format(time.RFC3339), fmt.Sprint(b.Revision), words.Size(b.Size), b.Name, b.Doubt})
		}
	}
	slices.SortFunc(rows, slices.Compare)
	var b strings.Builder
	writeTable(&b, slices.Insert(rows, 0, []string{"TIME", "REVISION", "SIZE", "NAME", "DOUBTFUL BECAUSE"}))
	return strings.TrimSpace(b.String())
}

func writeTable(out io.Writer, rows [][]string) {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for i, cell := range row {
			row[i] = cmp.Or(words.Plain(cell), "-")
		}
		_, _ = fmt.Fprintln(table, strings.Join(row, "\t"))
	}
	_ = table.Flush()
}

// plainLines keeps what a pod has said from steering the terminal.
func plainLines(text string) string {
	lines := strings.Split(text, "\n")
	for i, line := range lines {
		lines[i] = words.Plain(line)
	}
	return strings.Join(lines, "\n")
}
