// Package driver serves the CSI Identity, Controller and Node services. It
// parses requests, calls the gate and maps its errors; it decides nothing about
// mounts.
package driver

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"k8s.io/client-go/rest"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/driver/claims"
	"github.com/mountgate/mountgate/internal/driver/cloud"
	"github.com/mountgate/mountgate/internal/driver/pool"
	"github.com/mountgate/mountgate/internal/driver/volumes"
	"github.com/mountgate/mountgate/internal/kube"
	"github.com/mountgate/mountgate/internal/metrics"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// DefaultName is the driver's name unless Config says otherwise.
const DefaultName = "csi.mountgate.io"

// Mode says which services to serve beside Identity.
type Mode string

// The modes.
const (
	ModeAll        Mode = "all"
	ModeNode       Mode = "node"
	ModeController Mode = "controller"
)

// Config configures a Driver. StateDir is required, and NodeID or NodeName.
type Config struct {
	Name   string
	NodeID string
	// NodeName is the Node object, from which a cloud's node id and zone are read
	// if NodeID or Topology does not give them. Elsewhere it is the default NodeID.
	NodeName string
	// Topology is reported beside the driver's own key.
	Topology map[string]string
	// Disks are globs of the disks that the disk pool may take.
	Disks    []string
	Mode     Mode
	StateDir string
	// Format is the policy of volumes whose attributes name none.
	Format mounter.FormatPolicy
	// OnLoss is the policy of volumes whose attributes name none: "hold", which is the default, or "warn".
	OnLoss string
	// PoolReserve is how many bytes the file pool leaves free. Nil means a
	// tenth of the filesystem, up to 2 GiB.
	PoolReserve *int64
	// CheckInterval is how often staged volumes are verified; 30 s if zero.
	CheckInterval time.Duration
	// Kube, if set, makes the driver serve its node's VolumeAttachments, except in ModeNode.
	Kube *rest.Config
	// Namespace, with Kube, is where the driver keeps which claims have held members. Without it, the loss of every claim goes unseen.
	Namespace string
	// Metrics, if set, gets the driver's metrics.
	Metrics prometheus.Registerer
}

// Driver is a CSI plugin.
type Driver struct {
	config  Config
	members *volumes.Node
	gate    *mounter.Gate // that of members
	pools   map[string]pool.Pool
	disks   *pool.Disks  // one of the pools
	cloud   *cloud.Cloud // nil under any other name than a cloud's
	metrics *metrics.Metrics
	kube    *kube.Client // nil without a cluster
}

// The values of the parameter "pool".
const filesPool, disksPool = "files", "disks"

// deviceWait is half of kubelet's deadline, so that a missing disk is soon reported.
const deviceWait = time.Minute

var validName = regexp.MustCompile(`^[a-zA-Z0-9]([a-zA-Z0-9.-]{0,61}[a-zA-Z0-9])?$`)

// New checks the configuration and the kernel, and opens the state directory.
func New(config Config) (*Driver, error) {
	config.Name, config.Mode = cmp.Or(config.Name, DefaultName), cmp.Or(config.Mode, ModeAll)
	config.CheckInterval = cmp.Or(config.CheckInterval, 30*time.Second)
	named := cloud.ByDriver(config.Name)
	if named == nil {
		config.NodeID = cmp.Or(config.NodeID, config.NodeName)
	}
	switch {
	case named != nil && config.Mode != ModeNode:
		return nil, fmt.Errorf("%s is a cloud's driver, whose own controller provisions and attaches; add --mode node", config.Name)
	case !validName.MatchString(config.Name):
		return nil, fmt.Errorf("invalid driver name %q: use up to 63 letters, digits, dots and dashes", config.Name)
	case config.NodeID+config.NodeName == "" || len(config.NodeID) > 256:
		return nil, fmt.Errorf("invalid node id %q: give the node's name, in up to 256 bytes", config.NodeID)
	case !slices.Contains([]Mode{ModeAll, ModeNode, ModeController}, config.Mode):
		return nil, fmt.Errorf("invalid mode %q: use all, node or controller", config.Mode)
	case config.CheckInterval < 0:
		return nil, fmt.Errorf("invalid check interval %s: it must be positive", config.CheckInterval)
	}
	params, _, err := mounter.ParseParams(map[string]string{"format": string(config.Format)})
	if err != nil {
		return nil, err
	}
	onLoss, err := record.ParseOnLoss(map[string]string{record.OnLossKey: config.OnLoss})
	if err != nil {
		return nil, err
	}
	config.Format = params.Format
	d := &Driver{config: config, cloud: named, metrics: metrics.New(config.Metrics)}
	d.members, err = volumes.New(mounter.Options{
		StateDir: config.StateDir, DeviceWait: deviceWait, OnRefusal: d.metrics.Refused, OnProbe: d.metrics.Probed,
	})
	if err != nil {
		return nil, err
	}
	if err := d.members.SetDefaultOnLoss(cmp.Or(onLoss, record.Hold)); err != nil {
		return nil, fmt.Errorf("record the default of onLoss: %w", err)
	}
	d.gate = d.members.Disks
	if config.Kube != nil {
		if d.kube, err = kube.New(config.Kube); err != nil {
			return nil, err
		} else if config.Namespace != "" {
			d.members.API = claims.New(d.kube, config.Name, cmp.Or(config.NodeName, config.NodeID), config.Namespace)
		}
	}
	dir := filepath.Clean(config.StateDir)
	files, filesErr := pool.NewFiles(dir, d.gate, *cmp.Or(config.PoolReserve, new(int64(-1))))
	disks, disksErr := pool.NewDisks(dir, d.gate, config.Disks)
	d.disks = disks
	d.pools = map[string]pool.Pool{filesPool: files, disksPool: disks}
	if err := errors.Join(filesErr, disksErr); err != nil {
		return nil, err
	}
	if err := pool.RememberGlobs(dir, config.Disks); err != nil {
		klog.ErrorS(err, "Cannot note the disks for mountgate disks")
	}
	return d, nil
}
