// Package mounter is the gate: it shows a volume to its user only after it has
// verified that the volume's own, working disk is behind it.
//
// Each step gathers facts, hands them to a pure function in rules.go and
// carries out the verdict. When the gate says no, the error is a [*Refusal].
// Every method can be repeated, also after a crash, and returns when its
// context ends even if the disk hangs.
package mounter

import (
	"context"
	"errors"
	"io/fs"
	"path/filepath"
	"sync"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// Options configure a Gate.
type Options struct {
	// StateDir holds the node's records. Any number of processes may share it.
	StateDir string
	// DeviceWait is the longest that a call waits for a late device, within its
	// context's deadline. Zero means not at all.
	DeviceWait time.Duration
	// ReadOnly leaves the records as they are. It is for a program that only inspects.
	ReadOnly bool
	// OnRefusal, if set, is told of each refusal that a call returns.
	OnRefusal func(*Refusal)
	// OnProbe, if set, is told how long each write probe took.
	OnProbe func(volumeID string, took time.Duration)
}

// Gate stages and publishes volumes. It is safe for concurrent use.
type Gate struct {
	options Options
	records state.Records

	usage hang.Guard[Usage]
	// inspections keeps a hanging disk to one thread.
	inspections hang.Guard[Report]
	probes      sync.Map // how long each volume's last ones took, as []time.Duration
}

// New returns a gate, or an error that names what this kernel lacks.
func New(options Options) (*Gate, error) {
	if err := checkPath("the state directory", options.StateDir); err != nil {
		return nil, err
	}
	if err := kmount.CheckKernel(); err != nil {
		return nil, err
	}
	return &Gate{options: options, records: state.RecordsIn(filepath.Clean(options.StateDir))}, nil
}

// operation is one call's work on one volume, under that volume's lock.
type operation struct {
	*Gate
	ctx context.Context
	rec *state.Record
	// recErr says why the record could not be loaded; rec then starts empty.
	recErr error
	// lockWait is how long to wait for a device that another program has locked.
	lockWait time.Duration
}

// run takes the volume's lock, does the work and saves the record. Work that
// outlasts ctx goes on and keeps the lock, so that a retry cannot overtake it.
func (g *Gate) run(ctx context.Context, id string, work func(*operation) error) error {
	if err := errors.Join(checkID(id), ctx.Err()); err != nil {
		return err
	}
	unlock, err := g.records.Lock(id)
	if errors.Is(err, state.ErrLocked) {
		return g.report(id, &Refusal{
			Reason: InProgress, Found: "another operation on this volume has not finished",
			Next: "Try again. If this lasts for minutes, the disk may hang: see dmesg",
		})
	} else if err != nil {
		return err
	}
	return hang.Run(ctx, func() error {
		defer unlock()
		op := g.load(ctx, id)
		err := g.report(id, work(op))
		op.note()
		return err
	})
}

// name puts the volume's id into a refusal, and returns it. For any other error it returns nil.
func name(id string, err error) *Refusal {
	r, _ := errors.AsType[*Refusal](err)
	if r != nil {
		r.Volume = id
	}
	return r
}

func (g *Gate) report(id string, err error) error {
	if r := name(id, err); r != nil && g.options.OnRefusal != nil {
		g.options.OnRefusal(r)
	}
	return err
}

func (g *Gate) load(ctx context.Context, id string) *operation {
	op := &operation{Gate: g, ctx: ctx, lockWait: 10 * time.Second}
	op.rec, op.recErr = g.records.Load(id)
	if op.recErr != nil && !errors.Is(op.recErr, fs.ErrNotExist) {
		// Whatever the record said, it may have said that there is data.
		op.rec.SawData = true
		op.rec.Warnings = []state.Notice{recordDamaged(op.recErr).notice()}
	}
	return op
}

// lost reports whether there is no record to go by.
func (op *operation) lost() bool { return op.recErr != nil }

// commit saves the record, for steps that are unsafe without it.
func (op *operation) commit() error {
	switch {
	case op.options.ReadOnly:
		return nil
	case !state.Replaceable(op.recErr):
		return op.recErr
	case op.rec.Empty():
		return op.records.Delete(op.rec.ID)
	default:
		return op.records.Save(op.rec)
	}
}

// note saves the record if it can. A full root disk must not shut the gate.
func (op *operation) note() {
	if err := op.commit(); err != nil {
		klog.FromContext(op.ctx).Error(err, "Cannot save the volume's record", "volume", op.rec.ID)
	}
}

// remember keeps the outcome of a stage or publish, for those who ask later.
func (op *operation) remember(err error) error {
	if r, ok := errors.AsType[*Refusal](err); ok {
		op.rec.Refusal = new(r.notice())
	} else if err == nil {
		op.rec.Refusal = nil
	}
	return err
}

// Locked runs work under the volume's lock. It is for the caller's own steps
// on a volume, such as creating or attaching its disk.
func (g *Gate) Locked(ctx context.Context, id string, work func() error) error {
	return g.run(ctx, id, func(*operation) error { return work() })
}
