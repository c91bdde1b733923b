package run

import (
	"context"
	"errors"
	"strings"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure/defrag"
	"github.com/mountgate/mountgate/internal/procedure/leftovers"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/words"
)

// What a keeper does for kubectl mountgate defrag and clean. Neither needs its own goroutine, which goes on tending etcd.

// answering returns a dialog that puts the plan of a dry run, or else the last words, into the answer.
func answering(answer *statefulset.Plan, dryRun bool) dialog.Dialog {
	d := dialog.Unattended(say)
	d.Conclude = func(lines ...string) { answer.Text = lines }
	if dryRun {
		d.Confirm = func(plan string) error {
			answer.Text = strings.Split(plan, "\n")
			return outcome.ErrDryRun
		}
	}
	return d
}

// logged puts what has been done among the pod's events.
func (k *keeper) logged(ctx context.Context, reason, by string, answer statefulset.Plan, err error) (statefulset.Plan, error) {
	if errors.Is(err, outcome.ErrDryRun) {
		return answer, nil
	} else if err != nil || by == "" {
		return answer, err
	}
	tell := func(ctx context.Context, _ struct{}) (struct{}, error) {
		k.tell(ctx, channel.Event{Reason: reason, Message: words.Plain(by) + " has asked for this: " + answer.Text[0]})
		return struct{}{}, nil
	}
	_, _ = order(k, tell)(ctx, struct{}{}) // the work is done all the same
	return answer, nil
}

func (k *keeper) defrag(ctx context.Context, r statefulset.Defrag) (answer statefulset.Plan, _ error) {
	_, err := defrag.Run(ctx, defrag.Cluster{
		Volume: k.Name(), Settings: k.pod.settings(), Status: k.pod.command("status", k.pod.Name),
		Survey: func(ctx context.Context) cluster.View {
			return status.OverviewForChange(ctx, k.pod.settings(), record.Member{ClusterID: k.here().ClusterID}).View
		},
		Free: func(_ context.Context, m cluster.Member) (int64, bool) {
			free, known := r.FreeBytes[k.pod.nameOf(m.Peer)]
			return free, known
		},
	}, r.Compact, answering(&answer, r.DryRun))
	return k.logged(ctx, "Defragmented", r.By, answer, err)
}

func (k *keeper) clean(ctx context.Context, r statefulset.Clean) (answer statefulset.Plan, _ error) {
	_, err := leftovers.Clean(ctx, leftovers.Site{
		Volume: k.Name(), DataDir: k.settings.DataDir.Host, Paths: leftovers.OfMember(k.settings),
		Backups: k.pod.backups, EarlierBackups: r.EarlierBackups, HowToBackUp: k.pod.command("backup", k.pod.Name),
		HowToMakeRoom: "Raise the storage request of this pod's claim for backups. Then run this again",
		BackUp: func(ctx context.Context) error {
			_, err := k.backUpNow(ctx, statefulset.BackupRequest{})
			return err
		},
		CheckHealthy: func(ctx context.Context) (string, error) {
			if k.pod.lastSeen().Restore.Pending() {
				return "", errors.New("a restore has not finished")
			}
			o := k.overview(ctx, k.shown.Load().known)
			if warnings := o.Warnings(k.Name()); len(warnings) > 0 && status.StopsWrites(warnings[0]) {
				return "", errors.New(warnings[0].Found)
			}
			return k.here().ClusterID, k.checkReady(ctx)
		},
		Lock: func(context.Context) (func(), error) { return func() {}, nil }, // a procedure here never reads what is set aside
	}, answering(&answer, r.DryRun))
	return k.logged(ctx, "Cleaned", r.By, answer, err)
}
