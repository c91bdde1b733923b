package procedure

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/mountgate/mountgate/internal/retry"
)

// busy is a refusal that ends by itself. A procedure that returns it has changed nothing, and is planned again.
type busy struct {
	refusal  error
	why      string
	deadline time.Time
}

func (b busy) Error() string { return b.refusal.Error() }
func (b busy) Unwrap() error { return b.refusal }

// WhileBusy repeats work while another rejoin is in its way. work takes any lock for itself, so that the gate goes on working during the wait.
func WhileBusy(ctx context.Context, say func(string), work func() error) error {
	said := ""
	isBusy := func(err error) bool {
		b, is := errors.AsType[busy](err)
		if !is || time.Now().After(b.deadline) {
			return false
		} else if said != b.why {
			said = b.why
			say("Waiting: " + b.why + ".")
		}
		retry.Sleep(ctx, rand.N(600*time.Millisecond)) // two that gave way to each other must not meet again
		return true
	}
	return retry.While(ctx, 300*time.Millisecond, retry.Forever, isBusy, work)
}
