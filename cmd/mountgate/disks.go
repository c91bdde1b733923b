package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/driver/pool"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func disksCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "disks",
		Short:   "Show each disk of the pool, and why it is or is not usable",
		Example: "  mountgate disks\n  mountgate disks --disk '/dev/disk/by-id/nvme-*'",
		Args:    cobra.NoArgs,
	}
	dir, format := cli.AddStateDir(cmd), cli.AddOutput(cmd)
	globs := cmd.Flags().StringArray("disk", nil, "a `glob` of disks; may be repeated (default: those that the driver was last started with)")
	worker := cmd.Flags().Bool("worker", false, "")
	cmd.Flags().Lookup("worker").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		if *worker {
			disks, err := readDisks(dir.String(), *globs)
			return cli.PrintJSON(diskSurvey{disks, outcome.ProblemOf(err).Message})
		}
		if len(*globs) == 0 {
			if *globs = pool.LastGlobs(dir.String()); len(*globs) == 0 {
				return outcome.WrongCall.Errorf("the driver was not started with --disk; give --disk to see what it would find")
			}
		}
		disks, err := surveyDisks(cmd.Context(), dir.String(), *globs)
		if err != nil {
			return err
		}
		if format.IsJSON() {
			return cli.PrintJSON(append([]pool.Disk{}, disks...))
		}
		if len(disks) == 0 {
			fmt.Printf("Nothing matches %q.\n", *globs)
			return nil
		}
		table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
		_, _ = fmt.Fprintln(table, "DISK\tSIZE\tROTATIONAL\tSTATE\tWHY")
		for _, d := range disks {
			_, _ = fmt.Fprintf(table, "%s\t%s\t%t\t%s\t%s\n", d.Path, words.Size(d.Size), d.Rotational, d.State, d.Why)
		}
		return table.Flush()
	}
	return cmd
}

// diskSurvey is the worker's answer.
type diskSurvey struct {
	Disks []pool.Disk
	Error string
}

// surveyDisks ends even if one of them hangs.
func surveyDisks(ctx context.Context, stateDir string, globs []string) ([]pool.Disk, error) {
	if err := pool.CheckGlobs(globs); err != nil {
		return nil, outcome.WrongCall.Mark(err)
	}
	args := []string{"disks", "--worker", "--state-dir=" + stateDir}
	for _, glob := range globs {
		args = append(args, "--disk="+glob)
	}
	survey, err := cli.AskWorker[diskSurvey](ctx, args...)
	if survey.Error != "" {
		err = errors.New(survey.Error)
	}
	return survey.Disks, err
}

func readDisks(stateDir string, globs []string) ([]pool.Disk, error) {
	gate, err := mounter.New(mounter.Options{StateDir: stateDir})
	if err != nil {
		return nil, err
	}
	p, err := pool.NewDisks(stateDir, gate, globs)
	if err != nil {
		return nil, err
	}
	return p.Survey()
}
