package cli

import (
	"context"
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
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// VolumeFlags find the volume that a command names, among host and CSI volumes.
type VolumeFlags struct {
	Cmd    *cobra.Command
	Dir    *StateDir
	Config *string
	kind   *string
	// ConfigMayBeGone is for a command that takes the config away, and may be run again.
	ConfigMayBeGone bool
}

// AddVolumeFlags adds --state-dir, --config and --kind.
func AddVolumeFlags(cmd *cobra.Command) VolumeFlags {
	return VolumeFlags{
		Cmd: cmd, Dir: AddStateDir(cmd),
		Config: cmd.Flags().String("config", DefaultConfig, "the host gate's config; without it, the volumes that it last served"),
		kind:   cmd.Flags().String("kind", "", "host or csi, if a volume of each has the name"),
	}
}

// FindHost returns a nil Host if the name is not a host volume's.
func (f VolumeFlags) FindHost(name string) (*host.Host, host.Volume, error) {
	if *f.kind == "csi" {
		return nil, host.Volume{}, nil
	} else if *f.kind != "" && *f.kind != "host" {
		return nil, host.Volume{}, outcome.WrongCall.Errorf("invalid --kind %q: use host or csi", *f.kind)
	}
	volumes, err := config.Load(*f.Config, f.Dir.String())
	if err != nil && f.Cmd.Flags().Changed("config") && (!f.ConfigMayBeGone || !errors.Is(err, fs.ErrNotExist)) {
		return nil, host.Volume{}, err
	} else if err != nil && !errors.Is(err, fs.ErrNotExist) {
		fmt.Fprintln(os.Stderr, "Using the volumes that were last served, because", err)
	}
	if !slices.ContainsFunc(volumes, func(v host.Volume) bool { return v.Name == name }) {
		volumes = nil
	}
	h, err := host.New(f.Dir.String(), volumes, nil)
	if errors.Is(err, host.ErrInPod) && *f.kind == "" && (f.IsCSI(name) || f.Cmd.Flags().Changed("device")) {
		return nil, host.Volume{}, nil
	} else if err != nil {
		return nil, host.Volume{}, err
	}
	v, found := h.Find(name)
	switch {
	case !found && *f.kind == "host":
		return nil, v, outcome.WrongCall.Errorf("there is no host volume %q; to list them, run: mountgate status", name)
	case !found:
		return nil, v, nil
	case *f.kind == "" && f.IsCSI(name):
		return nil, v, outcome.WrongCall.Errorf("both a host volume and a CSI volume are called %s; choose with --kind", name)
	}
	return h, v, nil
}

// MustFindHost is findHost for a command that no CSI volume has.
func (f VolumeFlags) MustFindHost(name string) (*host.Host, host.Volume, error) {
	h, v, err := f.FindHost(name)
	if err == nil && h == nil && f.IsCSI(name) {
		err = outcome.WrongCall.Errorf("%s is a CSI volume, and this is for a host volume; for a StatefulSet, see: kubectl mountgate --help", name)
	} else if err == nil && h == nil {
		err = outcome.WrongCall.Errorf("there is no host volume %q; to list them, run: mountgate status", name)
	}
	return h, v, err
}

// IsCSI reports whether this node has a record of such a volume.
func (f VolumeFlags) IsCSI(id string) bool {
	gate, err := mounter.New(mounter.Options{StateDir: f.Dir.String()})
	if err != nil {
		return false
	}
	ids, _ := gate.Volumes()
	return slices.Contains(ids, id)
}

// WithNode runs work on the CSI volumes' gate, and waits its turn if the driver is busy with the volume.
func (f VolumeFlags) WithNode(work func(*volumes.Node) error) error {
	node, err := volumes.New(mounter.Options{StateDir: f.Dir.String()})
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
	return retry.While(f.Cmd.Context(), 50*time.Millisecond, 3*time.Minute, isBusy, func() error { return work(node) })
}

// Member is the result of a command that has given a volume a new one.
type Member struct {
	ClusterID string `json:"clusterID,omitempty"`
	MemberID  string `json:"memberID,omitempty"`
}

// MemberOf goes by the volume's record.
func MemberOf(ctx context.Context, h *host.Host, v host.Volume) Member {
	r, _ := h.Record(context.WithoutCancel(ctx), v) // the command has succeeded all the same
	return Member{r.Known().ClusterID, r.Known().MemberID}
}
