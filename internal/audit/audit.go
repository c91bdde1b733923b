// Package audit keeps a node's log of holds and of commands: who, when and what. Each event also goes to the journal.
// The log is evidence, and no gate or command fails for it.
package audit

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

// Event is one entry.
type Event struct {
	Time   time.Time `json:"time"`
	Volume string    `json:"volume"`
	// Action is Hold, Open, or a command's name.
	Action string `json:"action"`
	Who    string `json:"who"`
	// What is a hold's evidence, or a command line.
	What string `json:"what,omitempty"`
	// Reason is a hold's.
	Reason string `json:"reason,omitempty"`
	// Outcome is a command's, and Result its last words or its error. Both are empty while it runs, and if it was killed.
	Outcome outcome.Kind `json:"outcome,omitempty"`
	Result  string       `json:"result,omitempty"`
	// ForOthers is what each other node must run to finish the work. It is never shortened, so only the newest is kept.
	ForOthers string `json:"forOthers,omitempty"`
	// LeftOut has the peer URLs of the members that a restore has left out. Only the newest is kept of this too.
	LeftOut []string `json:"leftOut,omitempty"`
}

// Ending is how a command has ended.
type Ending struct {
	Outcome           outcome.Kind
	Result, ForOthers string
	LeftOut           []string
}

// What a gate does by itself.
const (
	Hold = "hold"
	Open = "open"
)

// Gate is the Who of what nobody has asked for.
const Gate = "the gate"

// IsCommand reports whether it is no Hold and no Open.
func (e Event) IsCommand() bool { return e.Action != Hold && e.Action != Open }

// IsRestoreOf reports whether it is a restore of this volume that has finished.
func (e Event) IsRestoreOf(volume string) bool {
	return e.Volume == volume && e.Action == "restore" && e.Outcome == outcome.Done
}

// The log has this many commands, and as many holds and opens, so that a disk that comes and goes pushes no restore out.
const keep = 100

// These keep the file below the limit of a record, whatever its texts must escape.
const maxText, maxLeftOut = 400, 8

type file struct {
	state.Header
	Events []Event `json:"events"`
}

const fileID = "events"

// Log is that of a state directory, for its host volumes and its CSI volumes.
type Log struct {
	files state.Store[file, *file]
	// holds has the reason that this process has last noted of each volume, which is "" if that was open.
	holds sync.Map
}

// In opens one.
func In(stateDir string) *Log {
	return &Log{files: state.Store[file, *file]{Dir: filepath.Join(stateDir, "audit")}}
}

// Events returns them, the oldest first.
func (l *Log) Events() ([]Event, error) {
	f, err := l.files.Load(fileID)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	return f.Events, err
}

// NoteGate is told of every check, and notes each change. reason is "" for a gate that is open.
func (l *Log) NoteGate(volume, reason, found string) {
	if last, known := l.holds.Swap(volume, reason); known && last == reason {
		return
	}
	events, _ := l.Events() // change reports that
	last := ""
	for _, e := range events {
		if e.Volume == volume && !e.IsCommand() {
			last = e.Reason
		}
	}
	if last == reason {
		return
	}
	e := Event{Time: now(), Volume: volume, Action: Hold, Who: Gate, What: shorten(found), Reason: reason}
	if reason == "" {
		e.Action = Open
	}
	l.put(e)
}

// Begin notes a command before it changes anything. end adds how that has ended.
func (l *Log) Begin(volume, command, who, what string) (end func(Ending)) {
	e := Event{Time: now(), Volume: volume, Action: command, Who: shorten(who), What: shorten(what)}
	l.put(e)
	return func(ending Ending) {
		e.Outcome, e.Result, e.ForOthers = ending.Outcome, shorten(ending.Result), ending.ForOthers
		for _, url := range ending.LeftOut[:min(len(ending.LeftOut), maxLeftOut)] {
			e.LeftOut = append(e.LeftOut, shorten(url))
		}
		l.put(e)
	}
}

func now() time.Time { return time.Now().UTC().Truncate(time.Microsecond) }

func shorten(text string) string {
	return strings.ToValidUTF8(text[:min(len(text), maxText)], "")
}

// put adds an event, or replaces the one that it is the end of.
func (l *Log) put(e Event) {
	toJournal(e)
	unlock, err := l.files.Queue(fileID)
	if err == nil {
		defer unlock()
		var f *file
		if f, err = l.files.Load(fileID); state.Replaceable(err) {
			f.Events = with(f.Events, e)
			err = l.files.Save(f)
		}
	}
	if err != nil {
		klog.V(1).ErrorS(err, "Cannot save an event", "action", e.Action)
	}
}

func with(events []Event, e Event) []Event {
	for i, old := range events {
		if e.ForOthers != "" && old.Volume == e.Volume {
			events[i].ForOthers = ""
		}
		if e.LeftOut != nil && old.Volume == e.Volume {
			events[i].LeftOut = nil
		}
	}
	if i := slices.IndexFunc(events, func(old Event) bool {
		return old.Time.Equal(e.Time) && old.Action == e.Action && old.Volume == e.Volume
	}); i >= 0 {
		events[i] = e
		return events
	}
	alike := 0
	for i, old := range slices.Backward(events) {
		if old.IsCommand() == e.IsCommand() {
			if alike++; alike >= keep {
				events = slices.Delete(events, i, i+1)
			}
		}
	}
	return append(events, e)
}

// String is the event in full, on one line.
func (e Event) String() string {
	what := words.Plain(e.What)
	switch {
	case e.Action == Hold:
		return fmt.Sprintf("etcd was held (%s): %s", e.Reason, what)
	case e.Action == Open:
		return "the gate opened"
	case e.Outcome == "":
		return fmt.Sprintf("%s began: %s", words.Plain(e.Who), what)
	}
	return strings.TrimSuffix(fmt.Sprintf("%s ran: %s (%s) %s", words.Plain(e.Who), what, e.Outcome, words.Plain(e.Result)), " ")
}

func toJournal(e Event) {
	priority := journal.PriNotice
	if e.Action == Hold || e.Outcome != "" && e.Outcome != outcome.Done {
		priority = journal.PriWarning
	}
	_ = journal.Send(words.Plain(e.Volume)+": "+e.String(), priority, map[string]string{ // there may be none
		"SYSLOG_IDENTIFIER": "mountgate-audit", "MOUNTGATE_VOLUME": e.Volume, "MOUNTGATE_ACTION": e.Action,
		"MOUNTGATE_WHO": e.Who, "MOUNTGATE_REASON": e.Reason, "MOUNTGATE_OUTCOME": string(e.Outcome),
	})
}
