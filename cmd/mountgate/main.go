// Command mountgate lets etcd start only on its own, working disk.
package main

import (
	"context"
	"flag"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"syscall"

	"github.com/spf13/cobra"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/cli/historycmd"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/kubectl"
	"github.com/mountgate/mountgate/internal/version"
)

func main() {
	if filepath.Base(os.Args[0]) == kubectl.Name {
		os.Exit(kubectl.Main())
	}
	host.DropInheritedMarks()
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	context.AfterFunc(ctx, stop) // a second signal ends the process at once
	code := cli.Execute(ctx, rootCommand())
	klog.Flush()
	os.Exit(code)
}

// buildCommands exist only in the program that make dist runs.
var buildCommands []*cobra.Command

func rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "mountgate",
		Short:         "Let etcd start only on its own, working disk",
		Version:       version.String(),
		SilenceUsage:  true,
		SilenceErrors: true,
	}
	logging := flag.NewFlagSet("klog", flag.ContinueOnError)
	klog.InitFlags(logging)
	logging.Lookup("v").Usage = "log verbosity; 2 logs every call"
	root.PersistentFlags().AddGoFlag(logging.Lookup("v"))
	setup, rejoin := setupCommand(), rejoinCommand()
	setup.PreRun, rejoin.PreRun = cli.LogOnlyErrors, cli.LogOnlyErrors
	cobra.EnableCommandSorting = false
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, cmd := range commands {
			cmd.GroupID = title
			root.AddCommand(cmd)
		}
	}
	group("When something is wrong:", slices.Concat([]*cobra.Command{statusCommand(), rejoin}, historycmd.Commands(), []*cobra.Command{defragCommand(), acceptCommand()})...)
	group("Planned work:", setup, backupCommand(), moveCommand(), retireCommand(), cleanCommand(), pauseCommand(true), pauseCommand(false))
	group("Disks:", disksCommand(), checkCommand(), adoptCommand(), forgetCommand(), releaseCommand())
	group("For units and pods:", hostCommand(), csiCommand(), runCommand(), copyCommand(), callCommand(), readyCommand(), certsCommand(), issueCommand())
	root.AddCommand(append(buildCommands, versionCommand())...)
	cli.AcceptDays(root)
	return root
}

func versionCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "version", Short: "Print the version", Example: "  mountgate version", Args: cobra.NoArgs}
	format := cli.AddOutput(cmd)
	cmd.RunE = func(*cobra.Command, []string) error {
		if format.IsJSON() {
			return cli.PrintJSON(struct {
				Version string `json:"version"`
			}{version.String()})
		}
		return cli.Finish(nil, "mountgate "+version.String())
	}
	return cmd
}
