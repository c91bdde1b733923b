package restarts

import (
	"fmt"
	"io"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// logs keeps the log of each start open, because kubelet soon deletes it.
type logs struct {
	pattern string
	mu      sync.Mutex
	all     []*log
}

type log struct {
	*os.File
	info      os.FileInfo
	forgotten bool
}

func followLogs(t T, pattern string) *logs {
	l := &logs{pattern: pattern}
	stop := keepDoing(l.look)
	t.Cleanup(func() {
		stop()
		for _, f := range l.all {
			_ = f.Close()
		}
	})
	return l
}

func (l *logs) look() {
	l.mu.Lock()
	defer l.mu.Unlock()
	paths, _ := filepath.Glob(l.pattern)
	for _, path := range paths {
		f, err := os.Open(path)
		if err != nil {
			continue
		}
		if info, err := f.Stat(); err != nil || slices.ContainsFunc(l.all, func(known *log) bool { return os.SameFile(known.info, info) }) {
			_ = f.Close()
		} else {
			l.all = append(l.all, &log{File: f, info: info})
		}
	}
}

// forget leaves the starts so far out of read.
func (l *logs) forget() {
	l.look()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.all {
		f.forgotten = true
	}
}

// read returns a text for each start.
func (l *logs) read() (texts []string) {
	l.look()
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, f := range l.all {
		if !f.forgotten {
			text, _ := io.ReadAll(io.NewSectionReader(f, 0, math.MaxInt64))
			texts = append(texts, string(text))
		}
	}
	return texts
}

// count returns how many starts have logged the words.
func (l *logs) count(words string) int {
	return len(slices.DeleteFunc(l.read(), func(text string) bool { return !strings.Contains(text, words) }))
}

// Tally counts what the rounds that passed have come to, by the gate's state. Several sites may share one.
type Tally struct {
	mu   sync.Mutex
	rows map[string]row
}

type row struct{ rounds, writes, delayed, tried int }

func (t *Tally) add(state string, writes, failed, tried int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.rows == nil {
		t.rows = map[string]row{}
	}
	for _, name := range []string{state, "(any)"} {
		r := t.rows[name]
		t.rows[name] = row{r.rounds + 1, r.writes + writes, r.delayed + min(failed, 1), r.tried + min(tried, 1)}
	}
}

func (t *Tally) String() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	var text strings.Builder
	for _, state := range slices.Sorted(maps.Keys(t.rows)) {
		r := t.rows[state]
		fmt.Fprintf(&text, "\n%-28s %3d rounds of each kind; %5d writes; %3d plain ones had a start fail; %3d losses had a start tried",
			state, r.rounds, r.writes, r.delayed, r.tried)
	}
	return text.String()
}
