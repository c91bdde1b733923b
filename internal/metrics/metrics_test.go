package metrics

import (
	"testing"
	"time"

	"github.com/mountgate/mountgate/pkg/mounter"
)

func TestDeletedVolumeLeavesNoSeries(t *testing.T) {
	m := New(nil)
	m.Probed("kept", time.Millisecond)
	m.Probed("deleted", time.Millisecond)
	m.SetVolumes([]mounter.Report{{ID: "kept"}})
	// Deleting a series reports whether it was there.
	if deleted, kept := m.probes.DeleteLabelValues("deleted"), m.probes.DeleteLabelValues("kept"); deleted || !kept {
		t.Errorf("the deleted volume has a series: %t; the kept one: %t", deleted, kept)
	}
}
