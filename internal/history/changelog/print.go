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

// Printer returns a visit that prints each change on a line.
func Printer(asJSON bool) func(Change) error {
	lines := json.NewEncoder(os.Stdout)
	return func(c Change) error {
		if asJSON {
			return lines.Encode(c)
		}
		_, err := fmt.Printf("%d  %s%s  %-7s  %s\n", c.Revision, when.UTC(c.Time), orEarlier[c.Late], c.Action, c.Key)
		return err
	}
}

// PrintGroups prints a table.
func PrintGroups(groups []*Group) error {
	if len(groups) == 0 {
		fmt.Println("There is no such change.")
		return nil
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(cells ...string) { _, _ = fmt.Fprintln(table, strings.Join(cells, "\t")) }
	row("FIRST", "LAST", "REVISIONS", "COUNT", "WHAT", "NAMESPACE", "KIND OR KEY")
	for _, g := range groups {
		row(when.UTC(g.From)+orEarlier[g.Late], when.UTC(g.To), fmt.Sprint(g.First, "-", g.Last), fmt.Sprint(g.Count), g.Action, cmp.Or(g.Namespace, "-"), g.Kind+g.Key)
	}
	return table.Flush()
}
