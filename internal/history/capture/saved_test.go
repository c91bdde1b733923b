package capture

import (
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func TestASavedStatusIsDescribedAsOfNow(t *testing.T) {
	saved := time.Now().Add(-time.Hour)
	for behind, want := range map[time.Duration]string{brief: "lag 0s; proved 1h", time.Hour: "lag 2h"} {
		var r mounter.Report
		Describe(&r, summary.Status{Time: saved, Local: summary.Store{URL: "/backups", BehindSince: saved.Add(-behind), Timeline: summary.Timeline{Proved: saved}}})
		if got := r.Checks[0].Detail; !strings.Contains(got, want) {
			t.Errorf("behind by %s: got %q, want %q", behind, got, want)
		}
	}
}
