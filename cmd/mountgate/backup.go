package main

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/words"
)

func backupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "backup VOLUME",
		Short: "Save a verified snapshot of this node's member",
		Long: `Save one ordinary etcd snapshot, through the member's own API and certificates.
It needs no quorum. The file gets its name only once it has been verified, and holds
every Secret. In the config's backup directory, it also deletes the oldest of this
node's own files, beyond the config's keep. A doubtful backup, such as one with no
quorum, says so in its name, deletes none, and is restored only by name.`,
		Example: "  mountgate backup etcd-main --to /backup",
		Args:    cli.OneArgument("volume"),
	}
	which := cli.AddVolumeFlags(cmd)
	dir := cmd.Flags().String("to", "", "a `directory` on another disk (default: the config's)")
	acceptDir := cmd.Flags().Bool("accept-dir", false, "use the directory although the disk that it was on is not mounted")
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would be done, and stop")
	cmd.Flags().BoolP("yes", "y", false, "")
	cmd.Flags().Lookup("yes").Hidden = true // it never asks, but a script may give this to every command
	talk := cli.NewDialog(func(plan string) error {
		if !*dryRun {
			return nil
		}
		fmt.Println(plan)
		return cli.ErrDryRun
	})
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		h, v, err := which.MustFindHost(args[0])
		if err != nil {
			return err
		}
		to := v.Backups()
		if cmd.Flags().Changed("to") || to.Dir == "" {
			if *dir, err = cli.Absolute("--to", *dir); err != nil {
				return err
			} else if *dir != to.Dir {
				to = backup.Policy{Dir: *dir}
			}
		}
		result, err := h.Backup(cmd.Context(), v, backup.Request{Policy: to, AcceptDir: *acceptDir, Dialog: *talk})
		if err != nil {
			return cli.Finish(err, "")
		}
		printBackup(result)
		return cli.Finish(nil, "It holds every Secret. Keep a copy off this machine.")
	}
	return cmd
}

func printBackup(result backup.Result) {
	made := result.Made
	fmt.Printf("Saved and verified %s (%s, revision %d).\n", made.Path, words.Size(made.Size), made.Revision)
	for _, old := range result.Pruned {
		fmt.Printf("Deleted %s.\n", old.Path)
	}
	if made.Doubt != "" {
		fmt.Printf("It is doubtful, because %s. So restore takes it only by name, and none was deleted.\n", made.Doubt)
	}
	if result.Earlier.Path != "" {
		fmt.Printf("The backups of an earlier history of etcd are kept until you delete them. The newest is %s.\n", result.Earlier.Path)
	}
}
