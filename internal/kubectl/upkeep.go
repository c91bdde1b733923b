package kubectl

import (
	"cmp"
	"context"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/statefulset"
)

// The commands that make room.

func (s *session) defragCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "defrag [STATEFULSET]", Short: "Shrink every member's database, and clear the alarm NOSPACE",
		Long:    "Defragment each member, one at a time and with the leader last. If the database would still be\nnear its quota, compact first. It checks for a quorum and for room on each claim first.",
		Example: "  kubectl mountgate defrag etcd",
	}
	var request statefulset.Defrag
	cmd.Flags().BoolVar(&request.Compact, "compact", false, "drop every old revision first, even if there is room for them")
	s.addConfirm(cmd)
	return s.runs(cmd, func(ctx context.Context, name string) error {
		r, err := s.surveyManaged(ctx, name)
		voters := r.wanted(r.votes)
		if err != nil || len(voters) == 0 {
			return cmp.Or(err, outcome.Refused.Errorf("nothing was changed, because no member is known to serve. %s", r.Next))
		}
		request.FreeBytes, request.DryRun = map[string]int64{}, true
		for _, p := range r.wanted(func(p Pod) bool { return p.Status.FreeBytes > 0 }) {
			request.FreeBytes[p.Name] = p.Status.FreeBytes
		}
		plan, err := call[statefulset.Plan](ctx, &s.client, voters[0], statefulset.CallDefrag, request)
		if err != nil {
			return err
		} else if err := s.confirm(ctx, plan.Text...); err != nil {
			return err
		}
		request.DryRun, request.By = false, s.operator(ctx)
		done, err := call[statefulset.Plan](ctx, &s.client, voters[0], statefulset.CallDefrag, request)
		return s.report(cmd, done.Text, err)
	})
}

func (s *session) cleanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "clean [STATEFULSET]", Short: "List and delete the old data that rejoins and restores have set aside",
		Long:    "List the old data on each claim, and delete it. Each pod saves a backup first, and deletes\nnothing unless its member is healthy and that backup restores on trial.",
		Example: "  kubectl mountgate clean etcd",
	}
	earlier := cmd.Flags().Bool("earlier-backups", false, "also delete the backups and changes of an earlier history, such as those from before a restore")
	s.addConfirm(cmd)
	return s.runs(cmd, func(ctx context.Context, name string) error {
		r, err := s.surveyManaged(ctx, name)
		pods := r.wanted(func(p Pod) bool { return p.Status.HasOldData || *earlier && p.Status.HasEarlierBackups })
		if err = cmp.Or(err, r.checkAllAnswer()); err != nil || len(pods) == 0 {
			return s.report(cmd, []string{"Nothing is set aside."}, err)
		}
		var plan, done []string
		for _, p := range pods {
			listed, err := call[statefulset.Plan](ctx, &s.client, p, statefulset.CallClean, statefulset.Clean{DryRun: true, EarlierBackups: *earlier})
			if err != nil {
				return err
			}
			plan = append(plan, p.Name+": "+strings.Join(listed.Text, "\n"))
		}
		if err := s.confirm(ctx, plan...); err != nil {
			return err
		}
		for _, p := range pods {
			deleted, err := call[statefulset.Plan](ctx, &s.client, p, statefulset.CallClean, statefulset.Clean{By: s.operator(ctx), EarlierBackups: *earlier})
			if err != nil {
				return err
			}
			done = append(done, p.Name+": "+strings.Join(deleted.Text, " "))
		}
		return s.report(cmd, done, nil)
	})
}

// checkAllAnswer keeps a silent pod from passing for one that has nothing set aside.
func (r Report) checkAllAnswer() error {
	if silent := r.wanted(isSilent); len(silent) > 0 {
		return outcome.Refused.Errorf("nothing was deleted, because it is not known what is set aside on %s. %s", namesOf(silent), r.cureOf(silent[0]))
	}
	return nil
}

// report ends a command that has only words to tell.
func (s *session) report(cmd *cobra.Command, summary []string, err error) error {
	if err != nil {
		return err
	}
	return conclude(s, outcome.Report[outcome.NoResult]{Command: cmd.Name(), Outcome: outcome.Done, Plan: s.plan, Summary: summary}, strings.Join(summary, "\n"))
}
