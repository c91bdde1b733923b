package testbed

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// Writer is a client that keeps writing new keys, and remembers those that were acknowledged.
type Writer struct {
	// Stop ends the writing, and waits for the last answer.
	Stop         func()
	mu           sync.Mutex
	acknowledged []string
	last         time.Time
	longestGap   time.Duration
}

// StartWriter calls put with one new key after another.
func StartWriter(t T, put func(key string) error) *Writer {
	ctx, cancel := context.WithCancel(context.Background())
	var writing sync.WaitGroup
	w := &Writer{Stop: func() {
		cancel()
		writing.Wait()
	}}
	writing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			if key := fmt.Sprint("write-", time.Now().UnixNano()); put(key) == nil {
				w.mu.Lock()
				w.acknowledged = append(w.acknowledged, key)
				w.longestGap, w.last = max(w.longestGap, time.Since(cmp.Or(w.last, time.Now()))), time.Now()
				w.mu.Unlock()
			}
		}
	})
	t.Cleanup(w.Stop)
	return w
}

// Acknowledged returns the keys so far.
func (w *Writer) Acknowledged() []string {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.acknowledged)
}

// LongestGap is the longest time between two acknowledgements.
func (w *Writer) LongestGap() time.Duration {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.longestGap
}

// UntilMore waits until some more writes have been acknowledged.
func (w *Writer) UntilMore(t T) {
	t.Helper()
	want := len(w.Acknowledged()) + 20
	Within(t, Patience, "more writes", func() error { return Expect(len(w.Acknowledged()) >= want, true) })
}

// FindAllIn waits for a server to list its keys, and ends the test if one is missing that was acknowledged before.
func (w *Writer) FindAllIn(t T, server string, list func() (map[string]bool, error)) {
	t.Helper()
	Within(t, Patience, "the keys of "+server, func() error { return w.TryFindAllIn(t, server, list) })
}

// TryFindAllIn is FindAllIn for a server that may not answer, whose error it returns.
func (w *Writer) TryFindAllIn(t T, server string, list func() (map[string]bool, error)) error {
	t.Helper()
	lost, err := w.MissingFrom(list)
	if err == nil && len(lost) > 0 {
		t.Fatalf("%s lacks %d acknowledged writes, such as %s", server, len(lost), lost[0])
	}
	return err
}

// MissingFrom returns the keys that were acknowledged before the call, and that list does not have.
func (w *Writer) MissingFrom(list func() (map[string]bool, error)) ([]string, error) {
	acknowledged := w.Acknowledged()
	keys, err := list()
	return slices.DeleteFunc(acknowledged, func(key string) bool { return keys[key] }), err
}

// TimeOf is when one of a Writer's keys was sent.
func TimeOf(key string) time.Time {
	nanoseconds, _ := strconv.ParseInt(strings.TrimPrefix(key, "write-"), 10, 64)
	return time.Unix(0, nanoseconds)
}
