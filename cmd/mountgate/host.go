package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/coreos/go-systemd/v22/daemon"
	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/metrics"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func hostCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "host",
		Short: "Gate an etcd that is a static pod or a systemd service",
		Long: `Mount and verify each volume of the config on its dataDir, and only then let
kubelet see etcd's manifest. It needs no API server. Each start of etcd waits for
its verdict. While it is stopped, an etcd that runs goes on, and none starts.`,
		Example: "  mountgate host --config /etc/mountgate/host.yaml\n  mountgate host --once && kubeadm init",
		Args:    cobra.NoArgs,
	}
	flags, dir := cmd.Flags(), cli.AddStateDir(cmd)
	configFile := flags.String("config", cli.DefaultConfig, "the config file")
	once := flags.Bool("once", false, "make one pass, and exit 0 only if every gate is open")
	untilOpen := flags.Bool("until-open", false, "keep trying, and exit 0 as soon as every gate is open")
	validate := flags.Bool("validate", false, "only check the config, and print it as it was understood")
	interval := flags.Duration("check-interval", 10*time.Second, "how often open gates are verified")
	var jobs host.BackgroundJobs
	flags.DurationVar(&jobs.RejoinAfter, "rejoin-after", time.Minute, "how long a loss must last before onLoss: rejoin replaces the member")
	flags.BoolVar(&jobs.AnswersPeers, "answer-peers", true, "tell the other nodes' daemons this one's status, under etcd's peer certificates, on port 9812 for peer port 2380")
	metricsAddress, format := cli.AddMetricsAddress(cmd), cli.AddOutput(cmd)
	shutdown := flags.Bool("shutdown", false, "if the machine is shutting down, stop etcd and unmount its disks")
	removal := flags.Bool("check-removal", false, "exit 0 only if etcd would start without mountgate")
	stopped := flags.Bool("stopped", false, "after the daemon was killed, keep etcd from starting until it is back")
	cmd.MarkFlagsMutuallyExclusive("once", "until-open", "validate", "stopped", "shutdown", "check-removal")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *shutdown:
			return shutDown(cmd.Context(), *configFile, dir)
		case *stopped:
			return afterStop(cmd.Context(), dir)
		case *removal:
			return checkRemoval(*configFile, dir)
		}
		volumes, err := config.Load(*configFile, dir.String())
		if err := errors.Join(err, dir.CheckOutside(cli.DefaultKubeletDir)); err != nil {
			return err
		}
		if err := cli.Positive("--check-interval", *interval); err != nil {
			return err
		}
		if *validate {
			return printConfig(volumes)
		}
		server, err := metrics.Serve(cmd.Context(), *metricsAddress)
		if err != nil {
			return err
		}
		h, err := host.New(dir.String(), volumes, metrics.New(server))
		if err != nil {
			return err
		}
		switch {
		case *once:
			return gatesAreOpen(h, format, h.Once(cmd.Context()))
		case *untilOpen:
			ctx, opened := context.WithCancel(cmd.Context())
			defer opened()
			return gatesAreOpen(h, format, errors.Join(h.Run(ctx, *interval, nil, opened), cmd.Context().Err()))
		}
		go notifySystemd(cmd.Context())
		jobs.MetricsAddress, jobs.Interval, jobs.Passed = *metricsAddress, *interval, publishStatus(h, server)
		return h.Run(cmd.Context(), *interval, &jobs, nil)
	}
	return cmd
}

// gatesAreOpen ends --once and --until-open.
func gatesAreOpen(h *host.Host, format *cli.Output, err error) error {
	done := "Every gate is open."
	if released := h.Released(); len(released) > 0 {
		done = fmt.Sprintf("%q: released, and NOT gated until mountgate adopt. Every other gate is open.", released)
	}
	if err == nil && format.IsJSON() {
		return cli.PrintJSON(outcome.Report[outcome.NoResult]{Command: "host", Outcome: outcome.Done, Summary: []string{done}})
	}
	return cli.Finish(err, done)
}

// printConfig shows where each dataDir leads.
func printConfig(volumes []config.Volume) error {
	for i, v := range volumes {
		volumes[i].DataDir = v.ResolvedDataDir()
	}
	return cli.PrintJSON(volumes)
}

// publishStatus returns a function that shows the volumes' reports at /status, and in systemd's status line.
func publishStatus(h *host.Host, server *metrics.Server) func([]mounter.Report) {
	var last atomic.Pointer[[]mounter.Report]
	last.Store(&[]mounter.Report{})
	server.HandleFunc("/status", func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(h.Document(*last.Load()))
	})
	return func(reports []mounter.Report) {
		last.Store(&reports)
		_, _ = daemon.SdNotify(false, "STATUS="+status.Line(reports))
	}
}

// notifySystemd never waits for a disk: the boot must go on without it, and a
// restart would cure none that hangs.
func notifySystemd(ctx context.Context) {
	_, _ = daemon.SdNotify(false, daemon.SdNotifyReady)
	if limit, _ := daemon.SdWatchdogEnabled(false); limit > 0 {
		retry.Every(ctx, limit/3, func() { _, _ = daemon.SdNotify(false, daemon.SdNotifyWatchdog) })
	}
}

func pauseCommand(pause bool) *cobra.Command {
	cmd := &cobra.Command{
		Use: "resume VOLUME", Short: "End the pause of a host volume's gate",
		Example: "  mountgate resume etcd-main", Args: cli.OneArgument("volume"),
	}
	done := "Resumed."
	if pause {
		cmd.Use, cmd.Short, cmd.Example = "pause VOLUME", "Pause a host volume's gate, to work on the volume by hand", "  mountgate pause etcd-main"
		done = "Paused, also across reboots: nothing is mounted, repaired or withdrawn until you run mountgate resume."
	}
	which := cli.AddVolumeFlags(cmd)
	change := cli.AddChange(cmd, which.Dir, cli.Never)
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		return change.Run(args[0], done, func() error {
			h, v, err := which.MustFindHost(args[0])
			if err != nil {
				return err
			} else if err := change.Confirm("Volume " + v.Name + " will be " + cmd.Name() + "d."); err != nil {
				return err
			}
			return h.SetPaused(cmd.Context(), v, pause)
		})
	}
	return cmd
}
