package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/run"
)

func runCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "run [flags] -- etcd [ETCD FLAGS]",
		Short: "Gate etcd's member from inside its pod or unit, and then become etcd",
		Long: `Judge etcd's data directory, ask its peers, and then become etcd, with its signals
and its exit status. It needs no privilege and no daemon. An empty member founds a
cluster only if every other initial member says that it is empty too, so all of
them must be started this way. On a volume of mountgate's CSI driver, it also asks
the driver. The loss of every member's volume at once cannot be seen.`,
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
	promote := flags.Bool("promote", false, "")
	flags.Lookup("promote").Hidden = true
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		c.Argv, c.OnLoss = args, record.OnLoss(strings.ToLower(*onLoss))
		c.Promoter = []string{"run", "--promote"}
		flags.Visit(func(f *pflag.Flag) { c.Promoter = append(c.Promoter, "--"+f.Name+"="+f.Value.String()) })
		c.Promoter = append(append(c.Promoter, "--"), args...)
		switch err := c.Client.Check(); {
		case err != nil:
			return err
		case len(args) == 0:
			return errors.New("give etcd's command after --; see: mountgate run --help")
		case c.OnLoss != record.Hold && c.OnLoss != record.AutoRejoin:
			return fmt.Errorf("invalid --on-loss %.64q: use hold or rejoin", *onLoss)
		case *promote:
			return c.Promote(cmd.Context())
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
		Args:    oneArgument("directory"),
		RunE:    func(_ *cobra.Command, args []string) error { return finish(run.CopyTo(args[0]), "Copied.") },
	}
}
