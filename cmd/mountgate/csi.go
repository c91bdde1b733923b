package main

import (
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/kube"
	"github.com/mountgate/mountgate/internal/metrics"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/pkg/driver"
)

func csiCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "csi",
		Short: "Run the CSI driver",
		Long: `Run the CSI driver. It needs no cluster and no config: it keeps a pool of files
under the state directory, and stages any block device that devicePath names.
On SIGTERM it finishes the calls in flight, and unmounts nothing.`,
		Example: "  mountgate csi --endpoint unix:///run/mountgate/csi.sock --node-id $(hostname) --state-dir /var/lib/mountgate",
		Args:    cobra.NoArgs,
	}
	var config driver.Config
	flags, dir := cmd.Flags(), cli.AddStateDir(cmd)
	endpoint := flags.String("endpoint", "", "the socket to serve, as unix:///PATH")
	flags.StringVar(&config.NodeID, "node-id", "", "this node's name")
	flags.StringVar(&config.NodeName, "node-name", "", "the Node object, to read a cloud's node id and zone from")
	flags.StringToStringVar(&config.Topology, "topology", nil, "more topology to report, as `key=value`")
	flags.StringArrayVar(&config.Disks, "disk", nil, "a `glob` of whole disks or partitions that the disk pool may take; may be repeated")
	flags.StringVar(&config.Name, "driver-name", driver.DefaultName, "the driver's name")
	flags.StringVar((*string)(&config.Format), "default-format", "blank", "the format policy of volumes that name none: blank, unrecognized or never")
	flags.StringVar(&config.OnLoss, "default-on-loss", "hold", "the onLoss of volumes that name none: hold, or warn for pods that heal themselves without mountgate run")
	mode := flags.String("mode", string(driver.ModeAll), "the services to serve: all, node or controller")
	kubeletDir := flags.String("kubelet-dir", cli.DefaultKubeletDir, "kubelet's directory, which the state directory must lie outside")
	reserve := flags.String("pool-reserve", "", "space that the file pool leaves free, such as 20Gi (default: a tenth of the filesystem, up to 2Gi)")
	flags.DurationVar(&config.CheckInterval, "check-interval", 30*time.Second, "how often staged volumes are verified")
	kubeconfig := flags.String("kubeconfig", "", "reach the cluster with this file (default: the pod's own credentials, if any)")
	flags.StringVar(&config.Namespace, "namespace", "", "where to record which claims have held members; without it, the loss of every claim goes unseen")
	metricsAddress := cli.AddMetricsAddress(cmd)
	cmd.RunE = func(cmd *cobra.Command, _ []string) (err error) {
		config.StateDir, config.Mode = dir.String(), driver.Mode(strings.ToLower(*mode))
		if err := dir.CheckOutside(*kubeletDir); err != nil {
			return err
		}
		if *reserve != "" {
			size, err := resource.ParseQuantity(*reserve)
			if err != nil || size.Sign() < 0 {
				return outcome.WrongCall.Errorf("invalid --pool-reserve %q: give a size such as 20Gi", *reserve)
			}
			config.PoolReserve = new(size.Value())
		}
		if config.Kube, err = kube.Config(*kubeconfig); err != nil && *kubeconfig != "" {
			return err
		} else if err != nil {
			klog.InfoS("No cluster, so no VolumeAttachment is served", "because", err)
		}
		if config.Metrics, err = metrics.Serve(cmd.Context(), *metricsAddress); err != nil {
			return err
		}
		d, err := driver.New(config)
		if err != nil {
			return err
		}
		return d.Serve(cmd.Context(), *endpoint)
	}
	cobra.CheckErr(cmd.MarkFlagRequired("endpoint"))
	return cmd
}
