package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/driver/pool"
	"github.com/mountgate/mountgate/internal/driver/volumes"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func statusCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each volume, each check, and what to do",
		Long: `Verify each volume now, and show the result. It needs no running daemon, and
repairs nothing. The exit code is 0 whatever state the volumes are in.

--cluster shows every member instead, within 3 s, and ends with how many more can
be lost, or what to do now. It needs no API server.

--check prints one line, for a monitor. It exits 0 only if every gate is open and
its etcd would take a write, 1 if not, and 3 if it cannot tell.`,
		Example: "  mountgate status\n  mountgate status --cluster\n  mountgate status -o json | jq '(.volumes + .hostVolumes)[] | select(.state == \"shut\")'",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) > 0 {
				return errors.New("status takes no volume, and shows them all; run: mountgate status")
			}
			return nil
		},
	}
	dir, format := cli.AddStateDir(cmd), cli.AddOutput(cmd)
	worker := cmd.Flags().String("worker", "", "")
	cmd.Flags().Lookup("worker").Hidden = true
	ofCluster := cmd.Flags().Bool("cluster", false, "show every member of this node's cluster")
	endpoints := cmd.Flags().StringSlice("endpoints", nil, "with --cluster, also ask at these client `URLs`, for members that advertise none that this node reaches")
	check := cmd.Flags().Bool("check", false, "say in one line and in the exit code whether all is well")
	events := cmd.Flags().Bool("events", false, "show only this node's log of holds and commands, in full")
	cmd.MarkFlagsMutuallyExclusive("check", "cluster", "events")
	cmd.MarkFlagsMutuallyExclusive("check", "output")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		switch {
		case *worker != "":
			return cli.PrintJSON(gatherStatus(cmd.Context(), dir, scope(*worker)))
		case len(*endpoints) > 0 && !*ofCluster:
			return outcome.WrongCall.Errorf("--endpoints needs --cluster; run: mountgate status --cluster --endpoints URL")
		case *ofCluster:
			return showCluster(cmd.Context(), dir, format, *endpoints)
		case *events:
			return showEvents(dir, format)
		case *check:
			return checkStatus(cmd.Context(), dir)
		}
		doc, err := askWorker(cmd.Context(), dir, withClusters)
		if err != nil {
			return err
		}
		if format.IsJSON() {
			return cli.PrintJSON(doc)
		}
		printStatus(doc, dir)
		return nil
	}
	return cmd
}

func showEvents(dir *cli.StateDir, format *cli.Output) error {
	events, err := audit.In(dir.String()).Events()
	if err != nil {
		return err
	} else if format.IsJSON() {
		return cli.PrintJSON(append([]audit.Event{}, events...))
	}
	fmt.Print(cmp.Or(status.Events(events, true), "No hold and no command is logged in "+dir.String()+".\n"))
	return nil
}

const howToBegin = "To protect this node's etcd, run: mountgate setup"

// scope is how far the worker looks.
type scope string

const gatesOnly, withClusters scope = "gates", "clusters"

func askWorker(ctx context.Context, dir *cli.StateDir, of scope) (doc status.Document, err error) {
	if _, err := os.Stat(dir.String()); errors.Is(err, fs.ErrNotExist) {
		return doc, fmt.Errorf("%s does not exist, so mountgate has not run here, or was given another --state-dir. %s", dir, howToBegin)
	}
	if _, err := mounter.New(mounter.Options{StateDir: dir.String()}); err != nil {
		return doc, err
	}
	return cli.AskWorker[status.Document](ctx, "status", "--worker", string(of), "--state-dir", dir.String())
}

func gatherStatus(ctx context.Context, dir *cli.StateDir, of scope) (doc status.Document) {
	node, err := volumes.New(mounter.Options{StateDir: dir.String(), ReadOnly: true})
	if err == nil {
		doc.Volumes, err = node.CheckAll(ctx, node.Report)
		if disks, err := pool.NewDisks(dir.String(), node.Disks, pool.LastGlobs(dir.String())); err == nil {
			disks.Complete(doc.Volumes)
		}
	}
	h, hostErr := host.NewReadOnly(dir.String())
	if errors.Is(hostErr, host.ErrInPod) {
		doc.HostVolumes, doc.Note, hostErr = []mounter.Report{}, hostErr.Error(), nil
	} else if hostErr == nil {
		doc.HostVolumes, hostErr = h.Reports(ctx)
		doc.Backups = h.Document(nil).Backups
		if of == withClusters {
			h.AddClusterWarnings(ctx, doc.HostVolumes)
		}
	}
	doc.Events, _ = audit.In(dir.String()).Events() // --events says why there are none
	if err = errors.Join(err, hostErr); err != nil {
		doc.Errors = strings.Split(err.Error(), "\n")
	}
	return doc
}

func printStatus(doc status.Document, dir *cli.StateDir) {
	if len(doc.Events) > 0 { // first, so that the last lines say what to do now
		fmt.Println(status.Events(doc.Events, false))
	}
	for _, r := range doc.HostVolumes {
		fmt.Println(status.Text("host volume", r))
	}
	for _, r := range doc.Volumes {
		fmt.Println(status.Text("volume", r))
	}
	if doc.Note != "" {
		fmt.Println("note:", doc.Note)
	}
	for _, problem := range doc.Errors {
		fmt.Println("error:", problem)
	}
	if len(doc.Volumes)+len(doc.HostVolumes)+len(doc.Errors) == 0 {
		fmt.Printf("No volume is recorded in %s.\n%s\n", dir, howToBegin)
	}
}
