package volume

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// busy is a refusal that ends by itself. A procedure that returns it has changed nothing, and is planned again.
type busy struct {
	refusal  error
	why      string
	deadline time.Time
}

func (b busy) Error() string { return b.refusal.Error() }
func (b busy) Unwrap() error { return b.refusal }

// whileBusy repeats work, which takes the volume's lock for itself: the gate goes on working during the wait.
func (d Dialog) whileBusy(ctx context.Context, work func() error) error {
	for said := ""; ; {
		err := work()
		b, waits := errors.AsType[busy](err)
		if !waits || time.Now().After(b.deadline) {
			return err
		}
		if said != b.why {
			said = b.why
			d.Say("Waiting: " + b.why + ".")
		}
		select {
		case <-ctx.Done():
			return err
		case <-time.After(wait.Jitter(300*time.Millisecond, 2)): // two that gave way to each other must not meet again
		}
	}
}
