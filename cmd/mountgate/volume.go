package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/driver/volumes"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// volumeFlags find the volume that a command names, among host and CSI volumes.
type volumeFlags struct {
	cmd    *cobra.Command
	dir    *stateDir
	config *string
	kind   *string
}

func addVolumeFlags(cmd *cobra.Command) volumeFlags {
	return volumeFlags{
		cmd: cmd, dir: addStateDir(cmd),
		config: cmd.Flags().String("config", defaultConfig, "the host gate's config; without it, the volumes that it last served"),
		kind:   cmd.Flags().String("kind", "", "host or csi, if a volume of each has the name"),
	}
}

// findHost returns a nil Host if the name is not a host volume's.
func (f volumeFlags) findHost(name string) (*host.Host, host.Volume, error) {
	if *f.kind == "csi" {
		return nil, host.Volume{}, nil
	} else if *f.kind != "" && *f.kind != "host" {
		return nil, host.Volume{}, fmt.Errorf("invalid --kind %q: use host or csi", *f.kind)
	}
	volumes, err := config.Load(*f.config, f.dir.String())
	if err != nil && f.cmd.Flags().Changed("config") {
		return nil, host.Volume{}, err
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintln(os.Stderr, "Going by the volumes last served, because", err)
	}
	if !slices.ContainsFunc(volumes, func(v host.Volume) bool { return v.Name == name }) {
		volumes = nil
	}
	h, err := host.New(f.dir.String(), volumes, nil)
	if errors.Is(err, host.ErrInPod) && *f.kind == "" && (f.isCSI(name) || f.cmd.Flags().Changed("device")) {
		return nil, host.Volume{}, nil
	} else if err != nil {
		return nil, host.Volume{}, err
	}
	v, found := h.Find(name)
	switch {
	case !found && *f.kind == "host":
		return nil, v, fmt.Errorf("there is no host volume %q; mountgate status lists them", name)
	case !found:
		return nil, v, nil
	case *f.kind == "" && f.isCSI(name):
		return nil, v, fmt.Errorf("both a host volume and a CSI volume are called %s; choose with --kind", name)
	}
	return h, v, nil
}

// mustFindHost is findHost for a command that no CSI volume has.
func (f volumeFlags) mustFindHost(name string) (*host.Host, host.Volume, error) {
	h, v, err := f.findHost(name)
	if err == nil && h == nil && f.isCSI(name) {
		err = fmt.Errorf("%s is a CSI volume, and this is for a host volume; for a StatefulSet, see: kubectl mountgate --help", name)
	} else if err == nil && h == nil {
		err = fmt.Errorf("there is no host volume %q; mountgate status lists them", name)
	}
	return h, v, err
}

func (f volumeFlags) isCSI(id string) bool {
	gate, err := mounter.New(mounter.Options{StateDir: f.dir.String()})
	if err != nil {
		return false
	}
	ids, _ := gate.Volumes()
	return slices.Contains(ids, id)
}

// withNode runs work on the CSI volumes' gate, and waits its turn if the driver is busy with the volume.
func (f volumeFlags) withNode(work func(*volumes.Node) error) error {
	node, err := volumes.New(mounter.Options{StateDir: f.dir.String()})
	if err != nil {
		return err
	}
	var notice sync.Once
	isBusy := func(err error) bool {
		if !mounter.RefusedFor(err, mounter.InProgress) {
			return false
		}
		notice.Do(func() { fmt.Fprintln(os.Stderr, "Waiting for another operation on the volume to end...") })
		return true
	}
	return retry.While(f.cmd.Context(), 50*time.Millisecond, 3*time.Minute, isBusy, func() error { return work(node) })
}
