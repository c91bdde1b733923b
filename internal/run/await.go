package run

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// waiter holds etcd until the gate lets it start.
type waiter struct {
	*site
	gate      gate.Gate
	automatic procedure.Automatic
	port      peerPort
	// promote means that a promoter must run beside etcd.
	promote bool
}

const checkEvery, remindEvery = 500 * time.Millisecond, time.Minute

func (w *waiter) await(ctx context.Context) (err error) {
	defer w.port.close()
	said, saidAt := "", time.Now()
	retry.Until(ctx, checkEvery, retry.Forever, func() bool {
		var held string
		if held, err = w.check(ctx); held == "" || ctx.Err() != nil {
			return true
		}
		if since := time.Since(saidAt); said == "" || since > remindEvery || held != said && since > 2*time.Second {
			said, saidAt = held, time.Now()
			say(fmt.Sprintf("etcd is held on %s: %s.", w.settings.DataDir, held))
		}
		return false
	})
	if ctx.Err() != nil {
		return errors.New("stopped before etcd had started")
	} else if errors.Is(err, fs.ErrPermission) {
		return fmt.Errorf("%w; see that its volume is mounted, and belongs to user %d", err, os.Geteuid())
	}
	return err
}

const frozenByTheNode = "the node's gate has frozen the directory, so etcd could not start there. See that the node's mountgate runs, and what it says: mountgate status"

// check returns why etcd may not start yet, or "".
func (w *waiter) check(ctx context.Context) (held string, _ error) {
	w.peers = gate.PeerCache{}
	f, err := w.gate.Judge(ctx, w.site)
	if err != nil {
		return "", err
	}
	refusal := w.record.reply.Verdict // the driver may have seen more of the files
	if f.Holds && !mounter.RefusedFor(errorOf(refusal), mounter.RecordTooNew) {
		refusal = f.Verdict
	}
	w.automatic.Saw(errorOf(refusal))
	if refusal != nil || f.Wait == "" || w.record.silence != nil {
		w.port.close()
	} else if err := w.port.sayEmpty(w.settings); err != nil {
		return "", fmt.Errorf("the peers cannot be told that this member is empty: %w", err)
	}
	switch {
	case refusal != nil:
		return w.repair(ctx, f, refusal), nil
	case f.Wait != "":
		return f.Wait + words.InBrackets(w.peers.Trouble), nil
	case f.Frozen:
		return frozenByTheNode, nil
	case f.Join.ID != 0:
		return "", w.join(ctx, f.Join)
	}
	added := f.Record.Recovery.Rejoin.Added
	w.promote = added != "" && added == f.Files.MemberID
	return "", nil
}

func errorOf(r *mounter.Refusal) error {
	if r == nil {
		return nil
	}
	return r
}

func (w *waiter) join(ctx context.Context, entry verdict.Listing) (err error) {
	w.joins, err = etcd.RosterOf(entry.By.Members, entry.ID, w.settings.Name)
	if w.promote = entry.IsLearner && w.onLoss == record.AutoRejoin; err != nil || !w.promote {
		return err
	}
	return record.Update(ctx, w.record, func(r *record.Record) {
		r.Recovery.Rejoin.ClusterID, r.Recovery.Rejoin.Added = entry.By.ClusterID, entry.MemberID()
	})
}

// repair replaces the member if the policy and the guards allow, and returns why not, or "".
func (w *waiter) repair(ctx context.Context, f gate.Finding, refusal *mounter.Refusal) (held string) {
	held = fmt.Sprintf("%s: %s. ", refusal.Reason, refusal.Found)
	switch {
	case w.onLoss != record.AutoRejoin || !slices.Contains(verdict.Losses, refusal.Reason):
		return held + refusal.Next
	case !w.automatic.IsDue(f.Record.Recovery):
		return held + fmt.Sprint("It is replaced once that has lasted ", w.automatic.After)
	case f.Frozen && w.record.reply.ID == "":
		return held + "It cannot be replaced yet: " + frozenByTheNode
	}
	r := f.Record
	r.Mark = f.Next
	plan, err := w.automatic.Rejoin()(ctx, w.member(r, true))
	if err == nil {
		if err = procedure.RunAll(ctx, slices.Concat([]procedure.Action{plan.Claim}, plan.Prepare, plan.Steps)...); err != nil {
			err = plan.End(ctx, err) // the rest of that is the promoter's
		}
	}
	if obstacle, is := errors.AsType[*mounter.Refusal](err); is && w.peers.AllSilent() {
		return held + "It cannot be replaced yet: " + obstacle.Found + ". " + refusal.Next
	} else if is {
		return held + "It cannot be replaced yet: " + obstacle.Found + ". " + obstacle.Next
	} else if err != nil {
		return held + "It cannot be replaced yet: " + words.OneLine(err)
	}
	w.promote = true
	return ""
}

// Promote runs beside a new member's etcd, which is its parent. It ends once that votes, or has exited.
func (c Command) Promote(ctx context.Context) error {
	s, err := c.site()
	if err != nil {
		return err
	}
	etcdPID, said := os.Getppid(), ""
	retry.Until(ctx, checkEvery, retry.Forever, func() bool {
		if os.Getppid() != etcdPID {
			return true
		}
		err := s.finishRejoin(ctx)
		if err != nil && words.OneLine(err) != said {
			said = words.OneLine(err)
			say("the new member does not vote yet: " + said)
		}
		return err == nil
	})
	return nil
}

func (s *site) finishRejoin(ctx context.Context) error {
	r, err := s.record.Load(ctx)
	if err != nil || !r.Recovery.Rejoin.Underway() {
		return err
	}
	ctx, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	m := s.member(r, false)
	if found, err := m.Local(); err != nil || found.MemberID != r.Recovery.Rejoin.Added || !found.Running {
		return cmp.Or(err, errors.New("its etcd has yet to start"))
	}
	plan, err := new(procedure.Automatic).Rejoin()(ctx, m)
	if err != nil {
		return err
	} else if !plan.OnlyEnds() {
		return errors.New("the cluster does not list it")
	}
	return plan.End(ctx, nil)
}
