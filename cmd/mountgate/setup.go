package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/driver/pool"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/host/install"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/words"
)

func setupCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "setup [--device PATH]",
		Short: "Put this node's etcd under the gate, on a disk of its own",
		Long: `Find this node's etcd, check the disk and the other members, and show the plan.
Then write the config, stop etcd, move its data or take its disk over, and return
once it serves again. On a node with no etcd yet, prepare for kubeadm init or join.

The disk must be blank, or the one that etcd is on. With no --device, this lists
the disks. Do one node at a time. If it is interrupted, run it again: a second run
changes nothing, and says so.

It schedules backups, unless the default directory is on etcd's disk, or would
hold an encrypted disk's data in the clear. The plan says which.`,
		Example: "  mountgate setup\n  mountgate setup --device /dev/sdb --backup-dir /mnt/backups/etcd",
		Args:    cobra.MaximumNArgs(1), // the volume, as other commands name it when they say how to finish
	}
	var o install.Options
	flags, dir := cmd.Flags(), cli.AddStateDir(cmd)
	change := cli.AddChange(cmd, dir, cli.Always)
	flags.StringVar(&o.Device, "device", "", "the disk's `path`; its stable name is recorded, if it has one")
	flags.StringVar(&o.Manifest, "manifest", "", "the `file` of etcd's static pod, if there is a doubt")
	flags.StringVar(&o.Unit, "unit", "", "the `service` that runs etcd, if there is a doubt")
	flags.StringVar(&o.BackupDir, "backup-dir", "", "save a backup in this `directory` every hour, and keep 24 (default: "+install.DefaultBackupDir+")")
	flags.BoolVar(&o.NoBackups, "no-backups", false, "schedule no backups")
	flags.StringVar(&o.Config, "config", cli.DefaultConfig, "the config `file` to write; one that exists is kept")
	flags.DurationVar(&o.Timeout, "timeout", 5*time.Minute, "how long to wait for etcd to serve again")
	cmd.MarkFlagsMutuallyExclusive("manifest", "unit")
	cmd.MarkFlagsMutuallyExclusive("backup-dir", "no-backups")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		for flag, path := range map[string]*string{"device": &o.Device, "manifest": &o.Manifest, "backup-dir": &o.BackupDir, "config": &o.Config} {
			if flags.Changed(flag) && err == nil {
				*path, err = cli.Absolute("--"+flag, *path)
			}
		}
		switch o.Name, o.StateDir = strings.Join(args, ""), dir.String(); {
		case err != nil:
			return err
		case strings.Contains(o.Name, "/"):
			return outcome.WrongCall.Errorf("%.200q is no volume's name; for a disk, run: %s", o.Name, words.Plain("mountgate setup --device "+words.Quote(o.Name)))
		case o.Timeout <= 0:
			return cli.Positive("--timeout", o.Timeout)
		case os.Geteuid() != 0:
			return outcome.Refused.Errorf("this needs root; run it with sudo")
		case o.Device == "" && o.Name == "":
			return listCandidates(cmd.Context(), o, cli.AddOutput(cmd))
		}
		o.Packaged = o.Config == cli.DefaultConfig && o.StateDir == cli.DefaultStateDir
		if err := dir.CheckOutside(cli.DefaultKubeletDir); err != nil {
			return err
		}
		return change.Run(cmp.Or(o.Name, install.SetupName), "", func() error {
			err := host.Setup(cmd.Context(), o, change.Dialog)
			if errors.Is(err, install.ErrSetUp) {
				change.Conclude("This node is set up already. Nothing was changed.")
				return nil
			}
			return err
		})
	}
	return cmd
}

// candidate is a disk, and whether a setup could take it.
type candidate struct {
	Path     string `json:"path"`
	Size     int64  `json:"size"`
	CanServe bool   `json:"canServe"`
	Why      string `json:"why"`
}

func listCandidates(ctx context.Context, o install.Options, format *cli.Output) error {
	all, err := findCandidates(ctx, o)
	if err != nil {
		return err
	} else if format.IsJSON() {
		return cli.PrintJSON(all)
	}
	table, next := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), "No disk is usable. Attach a blank one, and run this again."
	_, _ = fmt.Fprintln(table, "DISK\tSIZE\tCAN SERVE\tWHY")
	volumes, _ := config.Load(o.Config, o.StateDir) // there is none as a rule
	for _, c := range all {
		serves := "no"
		if c.CanServe {
			serves, next = "yes", "Choose one, and run: mountgate setup --device DISK"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", c.Path, words.Size(c.Size), serves, c.Why)
	}
	if len(volumes) > 0 {
		next = fmt.Sprintf("This node has its disk: %s puts volume %s on %s.\nTo take it to a blank one, run: %s\nTo see whether its gate is open, and what to do if not, run: mountgate status",
			o.Config, volumes[0].Name, volumes[0].Device, words.Command("move", volumes[0].Name, "--device", "DISK"))
	}
	return cli.Finish(table.Flush(), "\n"+next)
}

func findCandidates(ctx context.Context, o install.Options) ([]candidate, error) {
	disks, err := surveyDisks(ctx, o.StateDir, blockdev.All())
	found, notFound := install.Discover(o.Manifest, o.Unit)
	all := []candidate{}
	for _, d := range slices.DeleteFunc(disks, func(d pool.Disk) bool { return d.State == pool.DiskAbsent }) {
		serves, place := d.State == pool.DiskFree, found.Place()
		switch mounts, _ := kmount.MountsOf(blockdev.NumberAt(d.Path)); {
		case serves && notFound == nil && !paths.IsThere(o.Config) && place.Mountpoint == kmount.Resolve(found.DataDir.Host):
			serves, d.Why = false, "etcd has a disk of its own, which is to be gated first"
		case d.State == pool.DiskDirty: // to name it gives the details
			d.Why = "it is not blank"
		case d.State == pool.DiskTaken && d.Volume == "":
			d.Why = "it holds a mountgate volume that this node does not know"
		case len(mounts) == 0 || d.State == pool.DiskTaken:
		case notFound == nil && slices.Equal(mounts, []string{place.Mountpoint}) && !found.SharesItsDisk(o.StateDir):
			serves, d.Why = true, "etcd is on it, so it would be taken over"
		default:
			d.Why = "it is mounted at " + mounts[0]
		}
		if serves && d.Size < install.SmallestDisk {
			serves, d.Why = false, "it is too small for etcd's WAL"
		}
		all = append(all, candidate{d.Path, d.Size, serves, d.Why})
	}
	return all, err
}
