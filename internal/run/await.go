package run

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"time"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// waiter holds etcd until the gate lets it start.
type waiter struct {
	*site
	gate      gate.Gate
	automatic procedure.Automatic
	port      peerPort
	// finding is the last.
	finding gate.Finding
	// promote means that the member must be promoted once etcd runs.
	promote bool
	// said is the last hold that was logged, and told the last that was an event.
	said, told notice
}

// hold is why etcd may not start yet. It is zero if it may.
type hold = statefulset.Problem

type notice struct {
	hold
	at time.Time
}

func waitFor(why string) hold { return hold{Reason: statefulset.Waiting, Found: why} }

const checkEvery, remindEvery = 500 * time.Millisecond, time.Minute

// A hold's words change with each error of a peer, and Kubernetes deletes an event after an hour.
const eventsApart, eventsLast = 15 * time.Second, 30 * time.Minute

func (c Command) waiter(s *site) *waiter {
	w := &waiter{site: s}
	w.automatic.After = c.RejoinAfter
	return w
}

func (w *waiter) await(ctx context.Context) (err error) {
	defer w.port.close()
	retry.Until(ctx, checkEvery, retry.Forever, func() bool {
		var held hold
		if err = w.judge(ctx); err == nil {
			held, err = w.act(ctx)
		}
		if held == (hold{}) || ctx.Err() != nil {
			return true
		}
		w.announce(ctx, held)
		return false
	})
	if ctx.Err() != nil {
		return errors.New("stopped before etcd had started")
	}
	return explainPermission(err)
}

func explainPermission(err error) error {
	if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; see that its volume is mounted, and belongs to user %d", err, os.Geteuid())
	}
	return err
}

// announce says a hold when it changes, and again from time to time.
func (w *waiter) announce(ctx context.Context, held hold) {
	line := fmt.Sprintf("etcd is held on %s: %s.", w.settings.DataDir, held)
	switch since := time.Since(w.said.at); {
	case since < 2*time.Second:
	case held.Reason != w.told.Reason, held != w.told.hold && time.Since(w.told.at) > eventsApart, time.Since(w.told.at) > eventsLast:
		w.said = notice{held, time.Now()}
		w.told = w.said
		w.tell(ctx, channel.Event{Reason: held.Reason, Message: line, Warning: held.Reason != statefulset.Waiting})
	case held != w.said.hold, since > remindEvery:
		w.said = notice{held, time.Now()}
		say(line)
	}
}

func (w *waiter) judge(ctx context.Context) (err error) {
	w.peers, w.joins = gate.PeerCache{}, etcd.Roster{}
	w.finding, err = w.gate.Judge(ctx, w.site)
	w.finding.Record.Mark = w.finding.Next
	return err
}

// refusal is the verdict that holds etcd, or nil.
func (w *waiter) refusal() *mounter.Refusal {
	ofTheDriver := w.record.reply.Verdict // it may have seen more of the files
	if w.finding.Holds && (ofTheDriver == nil || ofTheDriver.Reason != mounter.RecordTooNew) {
		return w.finding.Verdict
	}
	return ofTheDriver
}

const frozenByTheNode = "the node's gate has frozen the directory, so etcd could not start there. See that the node's mountgate runs, and what it says: mountgate status"

// act does what the last finding calls for.
func (w *waiter) act(ctx context.Context) (hold, error) {
	f, refusal := w.finding, w.refusal()
	w.automatic.Saw(errorOf(refusal))
	if refusal != nil || f.Wait == "" || w.record.silence != nil {
		w.port.close()
	} else if err := w.port.sayEmpty(w.settings); err != nil {
		return hold{}, fmt.Errorf("the peers cannot be told that this member is empty: %w", err)
	}
	switch {
	case f.EmptyWAL:
		return waitFor(f.Found + ". That has been removed"), f.RemoveEmptyWAL()
	case f.Add:
		return w.add(ctx, procedure.RejoinOptions{}), nil
	case refusal != nil:
		return w.repair(ctx, refusal), nil
	case f.Wait != "":
		return waitFor(f.Wait + words.InBrackets(w.peers.Trouble)), nil
	case f.Frozen:
		return hold{Reason: "Frozen", Found: frozenByTheNode}, nil
	case f.Join.ID != 0:
		return hold{}, w.join(ctx, f.Join)
	}
	added := f.Record.Recovery.Rejoin.Added
	w.promote = added != "" && added == f.Files.MemberID
	return hold{}, nil
}

func errorOf(r *mounter.Refusal) error {
	if r == nil {
		return nil
	}
	return r
}
