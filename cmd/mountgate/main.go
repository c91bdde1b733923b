// Command mountgate lets etcd start only on its own, working disk.
package main

import (
	"context"
	"flag"
	"os"
	"os/signal"
	"path/filepath"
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
	root.AddCommand(csiCommand(), hostCommand(), statusCommand(), adoptCommand(), acceptCommand(), forgetCommand(), pauseCommand(true), pauseCommand(false))
	for _, cmd := range []*cobra.Command{setupCommand(), rejoinCommand()} {
		cmd.PreRun = cli.LogOnlyErrors
		root.AddCommand(cmd)
	}
	root.AddCommand(backupCommand(), runCommand(), copyCommand(), callCommand())
	root.AddCommand(releaseCommand(), disksCommand(), checkCommand(), certsCommand(), issueCommand(), readyCommand(), versionCommand())
	root.AddCommand(historycmd.Commands()...)
	root.AddCommand(buildCommands...)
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
