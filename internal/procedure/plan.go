// Package procedure has the commands that give a site a new member: rejoin and restore.
//
// A procedure only plans. It checks all that can fail, and changes nothing. Its site asks the
// operator, plans again, and carries the plan out. After an interruption, it is planned once more.
package procedure

import (
	"context"
	"errors"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Procedure must give the same text when it plans again.
type Procedure func(context.Context, Member) (*Plan, error)

// Plan is what a procedure will do. Every step can be repeated.
type Plan struct {
	// Text is what the operator agrees to.
	Text []string
	// Claim comes first, while etcd still runs. Like the procedure itself, it may have to wait: see WhileBusy.
	Claim Action
	// Prepare runs with etcd held down, and changes nothing that etcd would see.
	// If it fails or is interrupted, etcd goes on as before.
	Prepare []Action
	// Intent, if set, is recorded next. From then on etcd stays
	// down until a run has finished. A plan without one holds nothing.
	Intent Intent
	// Steps end with one that fails if etcd must not start yet.
	Steps []Action
	// Restores is what a restore has chosen.
	Restores Restored
	// Releases means that the gate serves the volume no more.
	Releases bool
	// Record, if set, changes the host's record in the same write that clears the intent.
	Record func(*state.HostRecord)
	// End, if set, takes the place of the pass that ends a run, and runs with the volume
	// unlocked. It is given the run's error. Two such runs never overlap.
	End func(ctx context.Context, failure error) error
}

// OnlyEnds reports whether all the work is End's. The record then stays as it is: End may have an intent to finish.
func (p *Plan) OnlyEnds() bool { return p.End != nil && len(p.Steps) == 0 }

// Action is one repeatable step of a plan.
type Action func(context.Context) error

// Intent is what an unfinished procedure has on record.
type Intent struct {
	Command string // the one that finishes it
	// The data is on its way to this directory of this filesystem. With no FSUUID, only Command is recorded.
	FSUUID uuid.UUID
	Subdir string
	// Original is where the source of a copy is set aside.
	Original string
}

// TimeInNames is the time as it stands in the name of what is set aside.
func TimeInNames() string { return time.Now().UTC().Format("20060102T150405") }

// RunAll stops at the first error, and skips an action that is nil.
func RunAll(ctx context.Context, actions ...Action) error {
	for _, action := range actions {
		if action == nil {
			continue
		}
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := action(ctx); err != nil {
			return err
		}
	}
	return nil
}

type obstacleError struct{ found, next string }

// Obstacle is why a procedure does not go ahead, and what to do about it.
func Obstacle(found, next string) error { return &obstacleError{found, next} }

func (o *obstacleError) Error() string { return o.found + ". " + o.next }

// The names of the commands, and of their refusals.
const (
	RejoinCommand  = "rejoin"
	RestoreCommand = "restore"

	CannotRejoin  mounter.Reason = "CannotRejoin"
	CannotRestore mounter.Reason = "CannotRestore"
)

// Refuse gives an Obstacle the form of every other refusal, and passes any other error on.
func Refuse(volume string, reason mounter.Reason, err error) error {
	if o, is := errors.AsType[*obstacleError](err); is {
		return &mounter.Refusal{Volume: volume, Reason: reason, Found: o.found, Next: "Nothing was changed. " + o.next}
	}
	return err
}
