// Package retry is the one loop that tries something again.
package retry

import (
	"context"
	"math"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// Forever is a timeout that leaves the end to the context.
const Forever = time.Duration(math.MaxInt64)

// Until calls done at once, and then at each interval. It returns false if the timeout or the context ends first.
func Until(ctx context.Context, interval, timeout time.Duration, done func() bool) bool {
	return nil == wait.PollUntilContextTimeout(ctx, interval, timeout, true, func(context.Context) (bool, error) { return done(), nil })
}

// While repeats try for as long as it fails with an error that is temporary. It returns the last error.
func While(ctx context.Context, interval, timeout time.Duration, temporary func(error) bool, try func() error) (err error) {
	Until(ctx, interval, timeout, func() bool {
		err = try()
		return err == nil || !temporary(err)
	})
	return err
}

// AnyError counts every error as temporary.
func AnyError(error) bool { return true }

// Sleep ends early with the context.
func Sleep(ctx context.Context, d time.Duration) { SleepOrWake(ctx, d, nil) }

// SleepOrWake also ends at a Wake.
func SleepOrWake(ctx context.Context, d time.Duration, loop <-chan struct{}) {
	select {
	case <-loop:
	case <-ctx.Done():
	case <-time.After(d):
	}
}

// Wake signals a loop that sleeps on a channel with room for one. It never waits.
func Wake(loop chan<- struct{}) {
	select {
	case loop <- struct{}{}:
	default:
	}
}

// Every calls do at once, and again an interval after each call, until the context ends.
func Every(ctx context.Context, interval time.Duration, do func()) {
	wait.Until(do, interval, ctx.Done())
}

// During is Every for as long as work runs, and returns work's error. No call of do comes after it.
func During(interval time.Duration, do func(), work func() error) error {
	ctx, stop := context.WithCancel(context.Background())
	var calls wait.Group
	calls.Start(func() { Every(ctx, interval, do) })
	defer calls.Wait()
	defer stop()
	return work()
}
