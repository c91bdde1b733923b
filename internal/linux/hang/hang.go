// Package hang keeps a disk that does not answer from holding up its callers,
// and from collecting their threads.
package hang

import (
	"context"
	"fmt"
	"sync"
	"time"
)

// Await returns work's result, or ctx's error if the kernel holds work longer. The work goes on.
func Await[T any](ctx context.Context, work func() (T, error)) (T, error) {
	type result struct {
		value T
		err   error
	}
	done := make(chan result, 1)
	go func() {
		value, err := work()
		done <- result{value, err}
	}()
	select {
	case r := <-done:
		return r.value, r.err
	case <-ctx.Done():
		var none T
		return none, unanswered(ctx.Err())
	}
}

// Run is Await for work that has only an error to give.
func Run(ctx context.Context, work func() error) error {
	_, err := Await(ctx, func() (struct{}, error) { return struct{}{}, work() })
	return err
}

func unanswered(cause error) error {
	return fmt.Errorf("the disk has not answered, or is still being formatted, checked or erased: %w", cause)
}

// Guard lets one call at a time through to each disk. The zero value is ready to use.
type Guard[T any] struct {
	calls sync.Map // of the *call that runs, by disk
}

type call struct {
	start time.Time
	done  chan struct{}
}

// Do is Await, after the disk's earlier calls. Once one of those has outlasted hangsAfter, Do fails at once with context.DeadlineExceeded.
func (g *Guard[T]) Do(ctx context.Context, disk string, hangsAfter time.Duration, work func() (T, error)) (none T, _ error) {
	for {
		entry, taken := g.calls.LoadOrStore(disk, &call{start: time.Now(), done: make(chan struct{})})
		c := entry.(*call)
		if !taken {
			return Await(ctx, func() (T, error) {
				defer close(c.done)
				defer g.calls.Delete(disk)
				return work()
			})
		}
		select {
		case <-c.done:
		case <-time.After(hangsAfter - time.Since(c.start)):
			return none, unanswered(context.DeadlineExceeded)
		case <-ctx.Done():
			return none, unanswered(ctx.Err())
		}
	}
}
