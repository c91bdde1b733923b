package main

import (
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/fitness"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// tooSlow is an exit code of its own, so that a script can tell a verdict from an error.
const tooSlow cli.Exit = 2

func checkCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "check DIR",
		Short: "Is this disk fast enough for etcd?",
		Long: `Write as etcd's WAL does, 2,300 bytes and an fdatasync at a time, 22 MiB in all,
and judge the p99 against etcd's guidance of 10 ms. It leaves nothing behind.
The exit code is 0 for a pass, 2 for too slow, and 1 for an error.`,
		Example: "  mountgate check /var/lib/etcd\n  mountgate check /mnt/candidate -o json",
		Args:    cli.OneArgument("directory"),
	}
	format := cli.AddOutput(cmd)
	limit := cmd.Flags().Duration("max-time", time.Minute, "stop early after this long")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := cli.Positive("--max-time", *limit); err != nil {
			return err
		}
		at, _ := kmount.Look(kmount.Resolve(args[0])) // Measure reports the error
		if locked, _ := etcddir.LockedOn(at.Device); at.Exists && locked {
			fmt.Fprintln(os.Stderr, "warning: etcd seems to be running on this disk; the check will slow it, and be slowed by it")
		}
		progress := cli.NewNarrator().Progress
		result, err := fitness.Measure(cmd.Context(), args[0], *limit, func(done, total int64) { progress("writing", done, total) })
		if err == nil && format.IsJSON() {
			err = cli.PrintJSON(result)
		} else if err == nil {
			fmt.Println(result)
		}
		if err == nil && !result.Pass {
			fmt.Fprintln(os.Stderr, "mountgate: the disk is too slow for etcd")
			return tooSlow
		}
		return err
	}
	return cmd
}
