// Package volume answers whether an etcd may start. The gate below it settles
// whose disk it is; this package follows the member on that disk, judges it
// (verdict.go), decides a host volume's next step (next.go), and runs the procedures
// that move its data or bring it back (procedure.go).
package volume

import (
	"context"
	"path/filepath"
	"sync"
	"time"

	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Node is a gate, with what is remembered of the members on its volumes.
type Node struct {
	Gate       *mounter.Gate
	disks      state.Records // the gate's own, which are only read here
	records    state.HostRecords
	memories   state.Store[memory, *memory]
	marks      state.Store[mark, *mark]
	recoveries state.Store[recovery, *recovery]
	ledgers    state.Store[ledger, *ledger]
	refused    func(*mounter.Refusal)
	guard      guard

	mu       sync.Mutex
	readings map[string]*reading
}

// NewNode opens the gate that the options describe.
func NewNode(options mounter.Options) (*Node, error) {
	gate, err := mounter.New(options)
	n := &Node{Gate: gate, disks: state.RecordsIn(options.StateDir), records: state.HostRecordsIn(options.StateDir), refused: options.OnRefusal}
	n.memories.Dir, n.marks.Dir = filepath.Join(options.StateDir, "members"), filepath.Join(options.StateDir, "marks")
	n.recoveries.Dir, n.ledgers.Dir = filepath.Join(options.StateDir, "recoveries"), filepath.Join(options.StateDir, "backups")
	n.readings = map[string]*reading{}
	return n, err
}

// patience is how long one volume's check may take before it counts as hanging.
const patience = 5 * time.Second

func (n *Node) inspect(ctx context.Context, id string) (mounter.Report, error) {
	ctx, stop := context.WithTimeout(ctx, patience)
	defer stop()
	return n.Gate.Inspect(ctx, id)
}
