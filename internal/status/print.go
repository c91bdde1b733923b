// Package status prints the gate's reports for an operator.
package status

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Text describes a volume: its state, each check, and what to do.
func Text(kind string, r mounter.Report) string {
	var b strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&b, "  %-11s %s\n", label, fmt.Sprintf(format, args...))
	}
	fmt.Fprintf(&b, "%s %s: %s\n", kind, r.ID, r.State)
	if r.Claim != "" {
		line("claim", "%s", r.Claim)
	}
	if r.DevicePath != "" {
		line("device", "%s", r.DevicePath)
	}
	if r.FSUUID != uuid.Nil {
		line("filesystem", "%s", strings.TrimSpace(r.FSType+" "+r.FSUUID.String()))
	}
	if u := r.Usage; u != nil {
		line("space", "%s free of %s", words.Size(u.FreeBytes), words.Size(u.TotalBytes))
	}
	if m := r.Member; m != nil {
		running := map[bool]string{true: "running", false: "not running"}[m.Running]
		if m.Path != "" && m.Path != "." {
			running += " in " + m.Path
		}
		line("etcd", "%s; member %s of cluster %s; database file %s", running, cmp.Or(m.MemberID, "unknown"), cmp.Or(m.ClusterID, "unknown"), words.Size(m.DBBytes))
		if m.Position.Term != 0 || m.Mark.Term != 0 {
			line("WAL", "%s is at term %d, commit index %d; last recorded at term %d, index %d", map[bool]string{true: "it", false: strconv.Quote(m.Name)}[m.Name == ""], m.Position.Term, m.Position.Index, m.Mark.Term, m.Mark.Index)
		}
	}
	for _, c := range r.Checks {
		line(map[bool]string{true: "ok", false: "FAILED"}[c.OK], "%s: %s", c.Name, c.Detail)
	}
	for i, w := range r.Warnings {
		line("warning", "%s: %s", w.Reason, w.Found)
		if sameCure := i+1 < len(r.Warnings) && r.Warnings[i+1].Next == w.Next; !sameCure {
			line("  next", "%s", strings.ReplaceAll(words.SetOff(w.Next), "\n", "\n"+strings.Repeat(" ", 14)))
		}
	}
	if r.Refusal != nil {
		named := *r.Refusal
		named.Volume = r.ID
		b.WriteString("\n" + Explain(&named) + "\n")
	}
	return b.String()
}
