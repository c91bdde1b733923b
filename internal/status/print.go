package status

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// Text describes a volume: its state, each check, and what to do.
func Text(kind string, r mounter.Report) string {
	var b strings.Builder
	line := func(label, format string, args ...any) {
		fmt.Fprintf(&b, "  %-11s %s\n", label, fmt.Sprintf(format, args...))
	}
	fmt.Fprintf(&b, "%s %s: %s\n", kind, r.ID, r.State)
	if r.DevicePath != "" {
		line("device", "%s", r.DevicePath)
	}
	if r.FSUUID != uuid.Nil {
		line("filesystem", "%s", strings.TrimSpace(r.FSType+" "+r.FSUUID.String()))
	}
	if u := r.Usage; u != nil {
		line("space", "%s free of %s", Size(u.FreeBytes), Size(u.TotalBytes))
	}
	if m := r.Member; m != nil {
		running := map[bool]string{true: "running", false: "not running"}[m.Running]
		line("etcd", "%s; member %s of cluster %s; database %s", running, cmp.Or(m.MemberID, "unknown"), cmp.Or(m.ClusterID, "unknown"), Size(m.DBBytes))
	}
	for _, c := range r.Checks {
		line(map[bool]string{true: "ok", false: "FAILED"}[c.OK], "%s: %s", c.Name, c.Detail)
	}
	if r.Refusal != nil {
		line("REFUSED", "%s: %s", r.Refusal.Reason, r.Refusal.Found)
		if r.Refusal.Expected != "" {
			line("  expected", "%s", r.Refusal.Expected)
		}
		line("  next", "%s", r.Refusal.Next)
	}
	for _, w := range r.Warnings {
		line("warning", "%s: %s", w.Reason, w.Found)
		line("  next", "%s", w.Next)
	}
	return b.String()
}

// Size spells a number of bytes for people.
func Size(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d KiB", bytes>>10)
}

// AdoptionPlan says what adopting a filesystem will mean.
func AdoptionPlan(id string, c mounter.Candidate) string {
	plan := fmt.Sprintf("Volume %s will accept the %s filesystem %s (%s) on %s.", id, c.FSType, c.FSUUID, Size(c.Size), c.Device)
	if c.Replaces != uuid.Nil && c.Replaces != c.FSUUID {
		plan += fmt.Sprintf("\nIt replaces filesystem %s, which will be refused from now on.", c.Replaces)
	}
	if c.KnownAs != "" {
		plan += fmt.Sprintf("\nVolume %s has the same UUID: go on only if this disk is a clone, or is leaving that volume.", c.KnownAs)
	}
	return plan
}
