package mounter

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/filesystem"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
)

// State is where a volume's gate stands.
type State string

// The states of a gate.
const (
	StateIdle   State = "idle"   // not staged, and nothing was refused
	StateStaged State = "staged" // verified, and not published
	StateOpen   State = "open"   // verified and published
	StateShut   State = "shut"   // a check fails, or the last call was refused
)

// Report is what Inspect finds.
type Report struct {
	ID    string `json:"id"`
	State State  `json:"state"`
	// Claim is NAMESPACE/NAME. It is for a CSI driver to fill in.
	Claim      string          `json:"claim,omitempty"`
	DevicePath string          `json:"devicePath,omitempty"`
	FSType     string          `json:"fsType,omitempty"`
	FSUUID     uuid.UUID       `json:"fsUUID,omitzero"`
	Staging    string          `json:"staging,omitempty"`
	Subdir     string          `json:"subdir,omitempty"`
	Targets    []string        `json:"targets,omitempty"`
	Checks     []Check         `json:"checks,omitempty"`
	Refusal    *Refusal        `json:"refusal,omitempty"`
	Warnings   []Warning       `json:"warnings,omitempty"`
	Usage      *Usage          `json:"usage,omitempty"`
	Member     *etcddir.Member `json:"member,omitempty"`
	// Device is the number of the volume's device while its filesystem is mounted,
	// even if only in another namespace.
	Device uint64 `json:"-"`
	// Dead means that the filesystem is mounted and fails, whatever Refusal gives as the cause.
	Dead bool `json:"-"`
	// Members are all that the shown directory holds, if Usage is set. Member is the likeliest.
	Members etcddir.Members `json:"-"`
}

// Check is one step of a verification.
type Check struct {
	Name   string `json:"name"`
	OK     bool   `json:"ok"`
	Detail string `json:"detail"`
}

// Volumes lists the ids that the node has a record of. A record that is too
// damaged to name its volume is reported in err, beside the others.
func (g *Gate) Volumes() (ids []string, err error) {
	entries, err := g.records.List()
	for _, e := range entries {
		if id := e.Value.ID; e.Err == nil || id != "" && !errors.Is(g.load(context.Background(), id).recErr, fs.ErrNotExist) {
			ids = append(ids, id)
		} else {
			err = errors.Join(err, e.Err)
		}
	}
	return ids, err
}

// Inspect verifies a volume as Publish would, from its record, and repairs
// nothing. It takes no lock. A disk that does not answer before ctx ends is a
// warning, not a shut gate.
func (g *Gate) Inspect(ctx context.Context, id string) (Report, error) {
	op := g.load(ctx, id)
	if errors.Is(op.recErr, fs.ErrNotExist) {
		g.probes.Delete(id)
		return Report{}, fmt.Errorf("volume %s: %w", id, ErrUnknownVolume)
	}
	recorded := op.recordedReport()
	if !state.OnlyDamage(op.recErr) {
		return Report{ID: id}, fmt.Errorf("volume %s: %w", id, op.recErr)
	}
	if op.rec.Staging == nil {
		recorded.DropWarning(SlowDisk)
		return recorded, nil
	}
	report, err := g.inspections.Do(ctx, id, turnWithin, op.inspect)
	if err == nil || ctx.Err() == nil && !errors.Is(err, context.DeadlineExceeded) {
		return report, err
	}
	recorded.Warnings = append(recorded.Warnings, probeHangs())
	return recorded, nil
}

// recordedReport is the report as far as the record alone tells it.
func (op *operation) recordedReport() Report {
	rec := op.rec
	r := Report{ID: rec.ID, State: StateIdle, DevicePath: rec.DevicePath, FSUUID: rec.FSUUID}
	if errors.Is(op.recErr, state.ErrNewer) {
		r.State, r.Refusal = StateShut, recordTooNew(rec.ID, op.recErr)
		return r
	}
	for _, n := range rec.Warnings {
		r.Warnings = append(r.Warnings, Warning{Reason(n.Reason), n.Found, n.Next})
	}
	if rec.Staging != nil {
		r.State, r.Staging, r.Subdir = StateStaged, rec.Staging.Path, rec.Staging.Subdir
	}
	if n := rec.Refusal; n != nil {
		r.State, r.Refusal = StateShut, &Refusal{Volume: rec.ID, Reason: Reason(n.Reason), Expected: n.Expected, Found: n.Found, Next: n.Next}
	}
	for _, t := range rec.Targets {
		r.State, r.Targets = StateOpen, append(r.Targets, t.Path)
	}
	return r
}

func (op *operation) inspect() (Report, error) {
	r := op.recordedReport()
	err := op.runChecks(&r)
	refusal, refused := errors.AsType[*Refusal](err)
	if !refused {
		return r, err
	}
	refusal.Volume, r.State = r.ID, StateShut
	r.Refusal, r.Dead = decideCause(r.Refusal, refusal), refusal.Reason == FilesystemDead
	if r.Usage == nil {
		r.DropWarning(SlowDisk) // a disk that could not be measured is not slow, but away
	}
	return r, nil
}

// check adds a step's outcome to the report, and passes its error on.
func (r *Report) check(name, detail string, err error) error {
	if refusal, ok := errors.AsType[*Refusal](err); ok {
		detail = refusal.Found
	} else if err != nil {
		detail = err.Error()
	}
	r.Checks = append(r.Checks, Check{Name: name, OK: err == nil, Detail: detail})
	return err
}

func (op *operation) runChecks(r *Report) error {
	staging := op.rec.Staging
	root, err := kmount.Open(staging.Path)
	if err != nil {
		return err
	}
	defer root.Close()
	if (!root.Mounted || root.Device != staging.Device) && op.stillHeld() {
		r.Device = staging.Device
	}
	if !root.Mounted {
		return r.check("staging", "", mountLost(staging.Path))
	}
	if err := op.checkIdentity(root); err != nil {
		return r.check("staging", "", err)
	}
	r.FSType, r.Device = root.FSType, root.Device
	p, err := op.probe(root, staging.ReadOnly)
	if err == nil { // a mount outlives its disk, so it proves nothing by itself
		r.Checks = append(r.Checks, Check{Name: "staging", OK: true, Detail: "the volume's whole filesystem is mounted at " + staging.Path})
	}
	if err := r.check("probe", "the filesystem works", err); err != nil {
		return err
	}
	source, err := root.Sub(staging.Subdir)
	if kmount.OurOwnFault(err) {
		return err
	} else if err != nil {
		return r.check("directory", "", mountLost(filepath.Join(staging.Path, staging.Subdir)))
	}
	defer source.Close()
	if err := op.observeHealth(r, source, p); err != nil {
		return err
	}
	for _, t := range op.rec.Targets {
		if err := r.check("target", t.Path+" shows the volume", checkTarget(r, t, source.Point)); err != nil {
			return err
		}
	}
	return nil
}

// checkIdentity judges the mount by its own device: a link that udev has
// dropped is no fault of a disk that works.
func (op *operation) checkIdentity(root *kmount.Dir) error {
	var facts diskFacts
	device, err := blockdev.OpenNumber(root.Device)
	if err == nil {
		defer device.Close()
		facts.super, err = filesystem.ReadSuperblock(device)
	}
	if err != nil && root.Device == op.rec.Staging.Device {
		return nil // the probe tells whether the filesystem has died of it
	}
	if facts.super != nil && ownsMount(op.rec, mountFacts{Point: root.Point, fsUUID: facts.super.UUID}) {
		facts.number = root.Device
	}
	if refusal := decideStaging(root.Point, facts); refusal != nil {
		return refusal
	}
	return nil
}

func checkTarget(r *Report, t state.Target, source kmount.Point) error {
	path := t.Path
	at, err := kmount.Look(path)
	if err != nil {
		return err
	}
	stale, refusal := decideTarget(at, source)
	if refusal != nil {
		return refusal
	}
	if stale || !at.Mounted {
		return mountLost(path)
	}
	if at.ReadOnly && !t.ReadOnly {
		lost := mountLost(path)
		lost.Found = "the mount at " + path + " was made read-only"
		return lost
	}
	bare, err := kmount.OpenBare(path)
	if err != nil {
		return err
	}
	defer bare.Close()
	if !bare.Sealed && !r.Warns(Unsealed) {
		r.Warnings = append(r.Warnings, unsealed(path))
	}
	return nil
}
