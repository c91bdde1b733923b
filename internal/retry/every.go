package retry

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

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
