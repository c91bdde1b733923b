package procedure

import (
	"cmp"
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Automatic is onLoss: rejoin, at every site.
type Automatic struct {
	// After is how long a loss must have lasted.
	After  time.Duration
	lostAt atomic.Pointer[time.Time]
}

// The reasons for which a member has not been replaced automatically.
const (
	RejoinWaits    mounter.Reason = "RejoinWaits"
	RejoinRepeated mounter.Reason = "RejoinRepeated"
)

// ErrNotLost means that there is nothing to replace.
var ErrNotLost = errors.New("the member is not lost")

// A member that is lost again this soon has a cause that another rejoin would not fix.
const repeatedWithin = time.Hour

// Saw is told of each check's refusal, or nil.
func (a *Automatic) Saw(refusal error) {
	if mounter.RefusedFor(refusal, verdict.Losses...) {
		a.lostAt.CompareAndSwap(nil, new(time.Now()))
	} else {
		a.lostAt.Store(nil)
	}
}

// IsDue reports whether a loss has lasted long enough, or a rejoin has yet to be finished.
func (a *Automatic) IsDue(r record.Recovery) bool {
	lostAt := a.lostAt.Load()
	return r.Rejoin.Underway() || lostAt != nil && time.Since(*lostAt) >= a.After
}

// Rejoin returns the procedure for one that is due. It never stops an etcd, formats a disk, or brings back a member that someone has removed.
func (a *Automatic) Rejoin() Procedure {
	rejoin := Rejoin(RejoinOptions{Timeout: 10 * time.Minute, automatic: true})
	return func(ctx context.Context, m Member) (*Plan, error) {
		lostAt := cmp.Or(a.lostAt.Load(), new(time.Now()))
		switch last := m.Recovery.AutoRejoined; {
		case m.Unfinished == RestoreCommand:
			return nil, ErrNotLost
		case m.Recovery.Rejoin.Underway():
		case !m.Lost: // the data has been put back
			return nil, ErrNotLost
		case lostAt.Sub(last).Abs() < repeatedWithin:
			found := "the member is lost again, less than an hour after its rejoin at " + last.Format(time.DateTime)
			return nil, Refuse(m.Name, RejoinRepeated, Obstacle(found, "Find what destroys its data. Then "+m.HowToRepeat))
		case m.Site.Runs():
			return nil, Refuse(m.Name, RejoinWaits, Obstacle("etcd still runs on what it had, and is not stopped automatically", "To replace it now, "+m.HowToRepeat))
		}
		return rejoin(ctx, m)
	}
}
