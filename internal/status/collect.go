// Package status gathers the gate's reports, and prints them for an operator.
package status

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// Patience is how long one volume's check may take before it counts as hanging.
const Patience = 5 * time.Second

// Collect inspects every volume, one at a time. A volume that cannot be
// inspected adds to the error and hides no other.
func Collect(ctx context.Context, gate *mounter.Gate) ([]mounter.Report, error) {
	ids, errs := gate.Volumes()
	slices.Sort(ids)
	reports := []mounter.Report{}
	for _, id := range ids {
		report, err := Inspect(ctx, gate, id)
		if errors.Is(err, mounter.ErrUnknownVolume) {
			continue // deleted meanwhile
		}
		reports, errs = append(reports, report), errors.Join(errs, err)
	}
	return reports, errs
}

// Inspect inspects one volume, within Patience.
func Inspect(ctx context.Context, gate *mounter.Gate, id string) (mounter.Report, error) {
	ctx, stop := context.WithTimeout(ctx, Patience)
	defer stop()
	return gate.Inspect(ctx, id)
}
