package main

import (
	"errors"
	"fmt"
	"os"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/driver/pool"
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
	cmd.RunE = func(*cobra.Command, []string) error {
		if len(*globs) == 0 {
			if *globs = pool.LastGlobs(dir.String()); len(*globs) == 0 {
				return errors.New("the driver was not started with --disk; give --disk to see what it would find")
			}
		}
		gate, err := mounter.New(mounter.Options{StateDir: dir.String()})
		if err != nil {
			return err
		}
		p, err := pool.NewDisks(dir.String(), gate, *globs)
		if err != nil {
			return err
		}
		disks, err := p.Survey()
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
