package changelog

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/mountgate/mountgate/internal/moment/when"
)

// orEarlier follows the time of a change that was fetched late.
var orEarlier = map[bool]string{true: " or earlier"}

const noChange = "There is no such change."

// Printer prints each change as it comes, on a line.
type Printer struct {
	JSON bool
	// Head is the highest revision that may come, which sets the width of its column.
	Head int64

	begun bool
}

// Print is a visit.
func (p *Printer) Print(c Change) error {
	if p.JSON {
		return json.NewEncoder(os.Stdout).Encode(c)
	}
	const row = "%-*s  %-20s  %-7s  %s\n"
	width := max(len("REVISION"), len(fmt.Sprint(p.Head)))
	if !p.begun {
		p.begun = true
		fmt.Printf(row, width, "REVISION", "TIME", "WHAT", "KEY")
	}
	if c.Late {
		c.Key += "  (at that time or earlier)"
	}
	_, err := fmt.Printf(row, width, fmt.Sprint(c.Revision), when.UTC(c.Time), c.Action, c.Key)
	return err
}

// End says so if no change has come.
func (p *Printer) End() {
	if !p.JSON && !p.begun {
		fmt.Println(noChange)
	}
}

// PrintGroups prints a table.
func PrintGroups(groups []*Group) error {
	if len(groups) == 0 {
		fmt.Println(noChange)
		return nil
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) }
	row("FIRST", "LAST", "REVISIONS", "COUNT", "WHAT", "NAMESPACE", "KIND OR KEY")
	for _, g := range groups {
		row(when.UTC(g.From)+orEarlier[g.firstIsLate], when.UTC(g.To)+orEarlier[g.lastIsLate], fmt.Sprint(g.First, "-", g.Last), fmt.Sprint(g.Count), g.Action, cmp.Or(g.Namespace, "-"), g.Kind+g.Key)
	}
	return table.Flush()
}
