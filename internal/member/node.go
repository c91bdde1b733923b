// Package member answers whether an etcd may start. The gate below it settles
// whose disk it is; this package follows the member on that disk, decides a host
// volume's next step (next.go), and runs the procedures that move its data
// (procedure.go).
package member

import (
	"context"
	"errors"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Node is a gate, with what is remembered of the members on its volumes.
type Node struct {
	Gate     *mounter.Gate
	disks    state.Records // the gate's own, which are only read here
	records  state.HostRecords
	memories state.Store[memory, *memory]
	refused  func(*mounter.Refusal)
}

// NewNode opens the gate that the options describe.
func NewNode(options mounter.Options) (*Node, error) {
	gate, err := mounter.New(options)
	n := &Node{Gate: gate, disks: state.RecordsIn(options.StateDir), records: state.HostRecordsIn(options.StateDir), refused: options.OnRefusal}
	n.memories.Dir = filepath.Join(options.StateDir, "members")
	return n, err
}

// patience is how long one volume's check may take before it counts as hanging.
const patience = 5 * time.Second

func (n *Node) inspect(ctx context.Context, id string) (mounter.Report, error) {
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	return n.Gate.Inspect(ctx, id)
}

// Inspect verifies a CSI volume, and compares its member with the one that it had.
func (n *Node) Inspect(ctx context.Context, id string) (mounter.Report, error) {
	report, err := n.inspect(ctx, id)
	if err == nil {
		n.update(id, func(m *memory) {
			if report.Usage != nil {
				n.follow(m, &report, sight{members: report.Members})
			}
			m.warn(&report)
		})
	}
	return report, err
}

// InspectAll inspects every CSI volume, one at a time. One that cannot be
// inspected adds to the error and hides no other.
func (n *Node) InspectAll(ctx context.Context) ([]mounter.Report, error) {
	ids, errs := n.Gate.Volumes()
	slices.Sort(ids)
	reports := []mounter.Report{}
	for _, id := range ids {
		report, err := n.Inspect(ctx, id)
		if errors.Is(err, mounter.ErrUnknownVolume) {
			continue // deleted meanwhile
		} else if err != nil {
			report.Warnings = append(report.Warnings, checkFailed(err.Error()))
		}
		reports, errs = append(reports, report), errors.Join(errs, err)
	}
	return reports, errs
}

// Drop forgets the member of a volume that has been deleted.
func (n *Node) Drop(id string) error { return n.memories.Delete(id) }
