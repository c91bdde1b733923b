package main

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/run"
	"github.com/mountgate/mountgate/internal/statefulset"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- etcd [ETCD FLAGS]",
		Short: "Gate etcd's member from inside its pod or unit, and then become etcd",
		Long: `Check etcd's data directory, ask its peers, and then become etcd, with its signals
and its exit status. It needs no privilege and no daemon. An empty member bootstraps a
cluster only if every other initial member says that it is empty too, so all of
them must be started this way. On a volume of mountgate's CSI driver, it also asks
the driver.

With --statefulset it stays beside etcd: members follow the set's replicas, backups
are taken, and it answers kubectl mountgate. The chart for etcd sets this up.`,
		Example: "  mountgate run --on-loss rejoin -- etcd --name a --data-dir /var/lib/etcd --initial-cluster ...",
	}
	var c run.Command
	flags := cmd.Flags()
	flags.SetInterspersed(false)
	onLoss := flags.String("on-loss", string(record.Hold), "hold, or rejoin to replace a member that is missing, stale, foreign or damaged")
	flags.DurationVar(&c.RejoinAfter, "rejoin-after", 0, "how long a loss must last before the member is replaced")
	flags.StringVar(&c.Client.User, "user", "", "log in to etcd as this user, if its authentication is on")
	flags.StringVar(&c.Client.PasswordFile, "password-file", "", "the `file` that holds that user's password")
	flags.StringVar(&c.Client.Cert, "cert", "", "the `file` of a certificate to show on etcd's client port (default: the member's own)")
	flags.StringVar(&c.Client.Key, "key", "", "the `file` of that certificate's key")
	flags.StringVar(&c.Client.CACert, "cacert", "", "the `file` of the CA that signs the certificates of etcd's client port")
	set := addSetFlags(cmd, &c.Set)
	promote := flags.Bool("promote", false, "")
	flags.Lookup("promote").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c.Argv, c.OnLoss = args, record.OnLoss(strings.ToLower(*onLoss))
		c.Promoter = []string{"run", "--promote"}
		flags.Visit(func(f *pflag.Flag) { c.Promoter = append(c.Promoter, "--"+f.Name+"="+f.Value.String()) })
		c.Promoter = append(append(c.Promoter, "--"), args...)
		switch err := c.Client.Check(); {
		case err != nil:
			return outcome.WrongCall.Mark(err)
		case len(args) == 0:
			return outcome.WrongCall.Errorf("give etcd's command after --; see: mountgate run --help")
		case c.OnLoss != record.Hold && c.OnLoss != record.AutoRejoin:
			return outcome.WrongCall.Errorf("invalid --on-loss %.64q: use hold or rejoin", *onLoss)
		case *promote:
			return c.Promote(cmd.Context())
		}
		if err := set(); err != nil {
			return err
		} else if c.Set.Name != "" {
			return c.Keep(cmd.Context())
		}
		return c.Exec(cmd.Context())
	}
	return cmd
}

func copyCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "copy-to DIR",
		Short:   "Copy this program into a directory, as an init container for mountgate run",
		Example: "  mountgate copy-to /mountgate",
		Args:    cli.OneArgument("directory"),
		RunE:    func(_ *cobra.Command, args []string) error { return cli.Finish(run.CopyTo(args[0]), "Copied.") },
	}
}

// addSetFlags returns a function that checks them, and fills in the rest of o.
func addSetFlags(cmd *cobra.Command, o *run.SetOptions) func() error {
	set := cmd.Flags().String("statefulset", "", "etcd's StatefulSet, as `NAMESPACE/NAME`; the flags that name it need this")
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	flags.StringVar(&o.Claim, "claim", "", "with --statefulset, the `name` of the claim for etcd's data, for the metrics")
	flags.StringVar(&o.Backups.Dir, "backup-dir", "", "with --statefulset, the `directory` for backups, on a volume of its own")
	flags.DurationVar(&o.Backups.Every, "backup-every", time.Hour, "with --statefulset, how often to save one; 0 for only on demand")
	flags.IntVar(&o.Backups.Keep, "backup-keep", 6, "with --statefulset, how many to keep")
	flags.StringVar(&o.Remote.URL, "remote-url", "", "with --statefulset, also keep the history in this `store`: s3://BUCKET/PREFIX, or a directory")
	flags.StringVar(&o.Remote.Endpoint, "remote-endpoint", "", "with --statefulset, the `URL` of the bucket's server (default: Amazon's)")
	flags.StringVar(&o.Remote.Region, "remote-region", "", "with --statefulset, the bucket's `region`")
	flags.StringSliceVar(&o.Remote.Recipients, "remote-recipient", nil, "with --statefulset, a public `key` of age to encrypt that store to")
	flags.BoolVar(&o.Remote.Unencrypted, "remote-unencrypted", false, "with --statefulset, send all data there in the clear")
	flags.DurationVar(&o.Remote.KeepFor, "remote-keep-for", history.DefaultKeepFor, "with --statefulset, how far that store reaches back")
	flags.StringVar(&o.MetricsAddress, "metrics-address", "", "with --statefulset, host:port to serve /metrics, /readyz and /livez on")
	flags.StringVar(&o.Socket, "socket", statefulset.DefaultSocket, "with --statefulset, the `path` at which kubectl mountgate reaches it")
	flags.StringVar(&o.Kubeconfig, "kubeconfig", "", "with --statefulset, reach the cluster with this `file` (default: the pod's own credentials)")
	cmd.Flags().AddFlagSet(flags)
	return func() (err error) {
		flags.VisitAll(func(f *pflag.Flag) {
			if f.Changed && *set == "" {
				err = outcome.WrongCall.Errorf("--%s needs --statefulset", f.Name)
			}
		})
		o.Namespace, o.Name, _ = strings.Cut(*set, "/")
		switch {
		case *set == "":
			return err
		case len(validation.IsDNS1123Label(o.Namespace))+len(validation.IsDNS1123Label(o.Name)) > 0:
			return outcome.WrongCall.Errorf("invalid --statefulset %.200q: give NAMESPACE/NAME", *set)
		case !filepath.IsAbs(o.Backups.Dir):
			return outcome.WrongCall.Errorf("--statefulset needs a --backup-dir, as an absolute path")
		case o.Backups.Every != 0 && o.Backups.Every < time.Second:
			return outcome.WrongCall.Errorf("invalid --backup-every %s: give a second or more, or 0", o.Backups.Every)
		case o.Backups.Keep < 1 || o.Backups.Keep > backup.MaxKeep:
			return outcome.WrongCall.Errorf("invalid --backup-keep %d: give 1 to %d", o.Backups.Keep, backup.MaxKeep)
		case o.Remote.URL != "" && o.Backups.Every == 0:
			return outcome.WrongCall.Errorf("--remote-url needs scheduled backups; give --backup-every a time")
		case o.Remote.URL != "" && o.Remote.Check() != nil:
			return outcome.WrongCall.Errorf("the remote store cannot be used: %w", o.Remote.Check())
		}
		o.Backups.Dir = filepath.Clean(o.Backups.Dir)
		return nil
	}
}

// callCommand is what kubectl mountgate runs in a pod.
func callCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "call VERB JSON", Short: "Ask this container's mountgate run", Hidden: true, Args: cobra.ExactArgs(2)}
	socket := cmd.Flags().String("socket", statefulset.DefaultSocket, "where that listens")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		var in io.Reader
		if args[0] == statefulset.CallUpload {
			in = os.Stdin
		}
		return run.Call(cmd.Context(), *socket, args[0], args[1], in, os.Stdout)
	}
	return cmd
}
