package volume

import (
	"context"
	"testing"
	"time"
)

func TestNoWorkOnAMarkWhoseLockHasTimedOut(t *testing.T) {
	var n Node
	n.marks.Dir = t.TempDir()
	unlock, err := n.marks.Lock("a")
	if err != nil {
		t.Fatal(err)
	}
	defer unlock()
	ctx, stop := context.WithTimeout(t.Context(), 20*time.Millisecond)
	defer stop()
	_, err = n.withMark(ctx, "a", func(*mark) error {
		t.Error("the work has run")
		return nil
	})
	if err == nil {
		t.Error("there is no error")
	}
}
