// Package defrag gives a cluster room again: it compacts, defragments each member, and clears NOSPACE.
// It speaks only to etcd's API, so it is the same for every site, and can be interrupted at any point.
package defrag

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Command is its name, and CannotDefrag the reason of its refusals.
const (
	Command                     = "defrag"
	CannotDefrag mounter.Reason = "CannotDefrag"
)

// Cluster is how a site reaches its own.
type Cluster struct {
	Volume   string
	Settings etcd.Settings
	// Survey must have each member read through a quorum.
	Survey func(context.Context) cluster.View
	// Free returns what a member's disk has, if that can be found out.
	Free func(context.Context, cluster.Member) (bytes int64, known bool)
	// Status is the command that shows the cluster.
	Status string
}

// Result is what has been done, also after an error.
type Result struct {
	// CompactedTo is a revision, or 0.
	CompactedTo  int64    `json:"compactedTo,omitempty"`
	Members      []Member `json:"members,omitempty"`
	AlarmCleared bool     `json:"alarmCleared,omitempty"`
}

// Member has the size of one's database.
type Member struct {
	Name        string `json:"name"`
	BytesBefore int64  `json:"bytesBefore"`
	BytesAfter  int64  `json:"bytesAfter"`
}

// backWithin is how long a member has to serve again.
const backWithin = 2 * time.Minute

type run struct {
	Cluster
	Result
	dialog dialog.Dialog
}

// Run compacts if that is needed, or asked for.
func Run(ctx context.Context, c Cluster, compact bool, d dialog.Dialog) (Result, error) {
	r := &run{Cluster: c, dialog: d}
	f, err := r.look(ctx)
	if compact = compact || f.needsCompaction(); err == nil && !compact {
		err = f.checkRoom(f.order()...)
	}
	if err != nil {
		return r.Result, procedure.Refuse(c.Volume, CannotDefrag, err)
	} else if err := d.Confirm(strings.Join(f.describe(compact), "\n")); err != nil {
		return r.Result, err
	}
	done, err := procedure.TakeTurn(ctx, r.voters(f))
	if err != nil {
		return r.Result, procedure.Refuse(c.Volume, CannotDefrag, err)
	}
	defer done()
	if err := r.carryOut(ctx, compact); err != nil {
		return r.Result, outcome.Of(err, outcome.Unfinished).Mark(err)
	}
	return r.Result, nil
}

func (r *run) voters(f facts) cluster.Voters {
	return cluster.Voters{Settings: r.Settings, ClusterID: f.ClusterID, URLs: f.Serving(0), Waiting: func(error) {}}
}

// look outwaits an election, and a member that is catching up.
func (r *run) look(ctx context.Context) (f facts, err error) {
	err = retry.While(ctx, 300*time.Millisecond, 3*time.Second, retry.AnyError, func() error {
		f = facts{View: r.Survey(ctx), free: map[uint64]int64{}}
		return f.checkCluster(r.Status)
	})
	for _, m := range f.order() {
		if free, known := r.Free(ctx, m); known {
			f.free[m.ID] = free
		}
	}
	return f, err
}

func (r *run) carryOut(ctx context.Context, compact bool) error {
	f, err := r.look(ctx) // the question may have taken long
	if err == nil && compact {
		err = r.compact(ctx, f)
	}
	// The leader may change, so the next member is chosen anew each time.
	for done := map[uint64]bool{}; err == nil; {
		if f, err = r.look(ctx); err != nil {
			break
		}
		next := slices.IndexFunc(f.order(), func(m cluster.Member) bool { return !done[m.ID] })
		if next < 0 {
			return r.end(ctx, f)
		}
		m := f.order()[next]
		done[m.ID], err = true, r.defragment(ctx, f, m)
	}
	return err
}

func (r *run) compact(ctx context.Context, f facts) error {
	revision := f.Leader().Status.Revision
	r.dialog.Say(fmt.Sprint("Compacting to revision ", revision, "."))
	for _, m := range f.order() {
		if err := cluster.Compact(ctx, r.Settings, m.Status.URL, revision); err != nil {
			return fmt.Errorf("%s could not be compacted: %w. Fix this, and run this again", nameOf(m), err)
		}
	}
	r.CompactedTo = revision
	return nil
}

func (r *run) defragment(ctx context.Context, f facts, m cluster.Member) error {
	if err := f.checkRoom(m); err != nil {
		return err
	}
	r.dialog.Say("Defragmenting " + nameOf(m) + ".")
	if err := cluster.Defragment(ctx, r.Settings, m.Status.URL); err != nil {
		return fmt.Errorf("%s could not be defragmented: %w. See its log and its free space, and run this again", nameOf(m), err)
	}
	var after cluster.Status
	err := retry.While(ctx, 200*time.Millisecond, backWithin, retry.AnyError, func() error {
		after = cluster.Probe(ctx, r.Settings, m.Status.URL)
		return after.Err
	})
	if err != nil {
		return fmt.Errorf("%s does not serve after its defragmentation, so no other member was touched: %w. See: %s", nameOf(m), err, r.Status)
	}
	r.Members = append(r.Members, Member{nameOf(m), m.Status.DBBytes, after.DBBytes})
	return nil
}

func (r *run) end(ctx context.Context, f facts) error {
	lines := []string{"Defragmented " + words.Count(len(r.Members), "member") + "."}
	for _, m := range r.Members {
		lines = append(lines, fmt.Sprintf("  %s: from %s to %s", m.Name, words.Size(m.BytesBefore), words.Size(m.BytesAfter)))
	}
	if f.hasAlarm("NOSPACE") {
		if err := f.checkFreed(); err != nil {
			return outcome.Failed.Errorf("the alarm NOSPACE stands, because %w", err)
		}
		limited, stop := context.WithTimeout(ctx, 20*time.Second)
		defer stop()
		if err := r.voters(f).DisarmNoSpace(limited); err != nil {
			return fmt.Errorf("the alarm NOSPACE could not be cleared: %w. Fix this, and run this again", err)
		}
		r.AlarmCleared, lines = true, append(lines, "The alarm NOSPACE is cleared, and the cluster takes writes.")
	}
	for _, m := range f.Members {
		if m.Status.Err != nil {
			lines = append(lines, nameOf(m)+" was left out. Run this again once it serves: if its database is full, it stops the cluster's writes then.")
		}
	}
	if f.staysNearQuota() {
		lines = append(lines, "The database is still near its quota. Delete keys, or raise etcd's --quota-backend-bytes on every member.")
	}
	r.dialog.Conclude(lines...)
	return nil
}
