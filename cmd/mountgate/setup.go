package main

import (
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
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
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
	flags, dir, talk := cmd.Flags(), cli.AddStateDir(cmd), cli.NewDialog(cli.AddConfirm(cmd, cli.NeedsYes))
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
		case o.Timeout <= 0:
			return fmt.Errorf("invalid --timeout %s: it must be positive", o.Timeout)
		case os.Geteuid() != 0:
			return errors.New("this needs root; run it with sudo")
		case o.Device == "" && o.Name == "":
			return listCandidates(o)
		}
		o.Packaged = o.Config == cli.DefaultConfig && o.StateDir == cli.DefaultStateDir
		if err = dir.CheckOutside(cli.DefaultKubeletDir); err == nil {
			err = host.Setup(cmd.Context(), o, *talk)
		}
		if errors.Is(err, install.ErrSetUp) {
			return cli.Finish(nil, "This node is set up already. Nothing was changed.")
		}
		return cli.Finish(err, "")
	}
	return cmd
}

func listCandidates(o install.Options) error {
	if volumes, err := config.Load(o.Config, o.StateDir); err == nil {
		for _, v := range volumes {
			fmt.Printf("This node has its disk: %s puts volume %s on %s.\n", o.Config, v.Name, v.Device)
		}
		return cli.Finish(nil, "To see whether its gate is open, and what to do if not, run: mountgate status")
	}
	gate, err := mounter.New(mounter.Options{StateDir: o.StateDir})
	if err != nil {
		return err
	}
	all, err := pool.NewDisks(o.StateDir, gate, blockdev.All())
	if err != nil {
		return err
	}
	disks, err := all.Survey()
	if err != nil {
		return err
	}
	found, notFound := install.Discover(o.Manifest, o.Unit)
	table, next := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0), "No disk can serve. Attach a blank one, and run this again."
	_, _ = fmt.Fprintln(table, "DISK\tSIZE\tCAN SERVE\tWHY")
	for _, d := range slices.DeleteFunc(disks, func(d pool.Disk) bool { return d.State == pool.DiskAbsent }) {
		serves, place := d.State == pool.DiskFree, found.Place()
		switch mounts, _ := kmount.MountsOf(blockdev.NumberAt(d.Path)); {
		case serves && notFound == nil && place.Mountpoint == kmount.Resolve(found.DataDir.Host):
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
			serves, d.Why = false, "it is too small for etcd's log"
		} else if serves {
			next = "Choose one, and run: mountgate setup --device DISK"
		}
		_, _ = fmt.Fprintf(table, "%s\t%s\t%s\t%s\n", d.Path, words.Size(d.Size), map[bool]string{true: "yes", false: "no"}[serves], d.Why)
	}
	return cli.Finish(table.Flush(), "\n"+next)
}
