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
	acceptHistory := cmd.Flags().Bool("accept-history", false, "count the backups of a cluster that began again, or was rolled back, from now on; the earlier ones are kept")
	change := cli.AddChange(cmd, which.Dir, cli.NeverAndUnlogged)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if *acceptHistory {
			change.Log()
		}
		return cli.RunForResult(change, args[0], func() (result backup.Result, _ error) {
			h, v, err := which.MustFindHost(args[0])
			if err != nil {
				return result, err
			}
			to := v.Backups()
			if cmd.Flags().Changed("to") || to.Dir == "" {
				if *dir, err = cli.Absolute("--to", *dir); err != nil {
					return result, err
				} else if *dir != to.Dir {
					to = backup.Policy{Dir: *dir}
				}
			}
			request := backup.Request{Policy: to, AcceptDir: *acceptDir, AcceptHistory: *acceptHistory, Dialog: change.Dialog}
			if result, err = h.Backup(cmd.Context(), v, request); err == nil {
				change.Conclude(describeBackup(result, *acceptHistory)...)
			}
			return result, err
		})
	}
	return cmd
}

func describeBackup(result backup.Result, acceptHistory bool) []string {
	made := result.Made
	lines := []string{fmt.Sprintf("Saved and verified %s (%s, revision %d).", made.Path, words.Size(made.Size), made.Revision)}
	for _, old := range result.Pruned {
		lines = append(lines, "Deleted "+old.Path+".")
	}
	if made.Doubt != "" {
		lines = append(lines, fmt.Sprintf("It is doubtful, because %s. So restore takes it only by name, and none was deleted.", made.Doubt))
	}
	if acceptHistory {
		lines = append(lines, words.HistoryAccepted(result.Accepted))
	}
	if result.Earlier.Path != "" {
		lines = append(lines, "The backups of an earlier history of etcd are kept until you delete them. The newest is "+result.Earlier.Path+".")
	}
	return append(lines, "It holds every Secret. Keep a copy off this machine.")
}
