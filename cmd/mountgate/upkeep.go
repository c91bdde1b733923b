package main

import (
	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure/defrag"
	"github.com/mountgate/mountgate/internal/procedure/leftovers"
	"github.com/mountgate/mountgate/internal/words"
)

// The commands that make room.

func defragCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "defrag VOLUME",
		Short: "Shrink every member's database, and clear the alarm NOSPACE",
		Long: `Defragment each member of this node's cluster, one at a time and with the leader last.
If the database would still be near its quota, compact first. Then clear NOSPACE.
It checks for a quorum and for room on each disk first. Run it on one node only.`,
		Example: "  mountgate defrag etcd-main",
		Args:    cli.OneArgument("volume"),
		PreRun:  cli.LogOnlyErrors,
	}
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.Always)
	compact := cmd.Flags().Bool("compact", false, "drop every old revision first, even if there is room for them")
	endpoints := cmd.Flags().StringSlice("endpoints", nil, "also ask at these client `URLs`")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return cli.RunForResult(change, args[0], func() (defrag.Result, error) {
			h, v, err := which.MustFindHost(args[0])
			if err != nil {
				return defrag.Result{}, err
			}
			return h.Defrag(cmd.Context(), v, *compact, *endpoints, change.Dialog)
		})
	}
	return cmd
}

func cleanCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "clean [VOLUME]",
		Short: "List and delete the old data that commands have set aside",
		Long: `List what setup, adopt, rejoin and restore have set aside on this node, and delete it.
It refuses unless the member is healthy, and a newer backup restores on trial. With a
schedule of backups, it saves that one itself. It erases no disk.`,
		Example: "  mountgate clean --dry-run\n  mountgate clean",
		Args:    cobra.MaximumNArgs(1),
		PreRun:  cli.LogOnlyErrors,
	}
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.Always)
	earlierBackups := cmd.Flags().Bool("earlier-backups", false, "also delete this node's backups and changes of an earlier history, such as those from before a restore")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if len(args) == 0 {
			known := host.KnownVolumes(*which.Config, which.Dir.String())
			if len(known) == 0 {
				return outcome.Refused.Errorf("this node has no gated volume, so no backup can be proved, and nothing is deleted")
			} else if len(known) > 1 {
				return outcome.WrongCall.Errorf("this node has %s, so name one; to list them, run: mountgate status", words.Count(len(known), "host volume"))
			}
			args = []string{known[0].Name}
		}
		return cli.RunForResult(change, args[0], func() (leftovers.Result, error) {
			h, v, err := which.MustFindHost(args[0])
			if err != nil {
				return leftovers.Result{}, err
			}
			return h.Clean(cmd.Context(), v, *earlierBackups, change.Dialog)
		})
	}
	return cmd
}
