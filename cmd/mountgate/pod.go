package main

import (
	"context"
	"os"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/pod/certs"
	"github.com/mountgate/mountgate/internal/pod/ready"
)

// The commands that run inside etcd's pod.

func certsCommand() *cobra.Command {
	var r certs.Request
	cmd := &cobra.Command{
		Use:   "certs",
		Short: "Fetch etcd's key pair from a Secret, as an init container",
		Long: `Wait for a TLS Secret, check that its key and certificate match and are in date,
and write them as COMMONNAME.crt and COMMONNAME.key. If a valid pair is there
already, succeed after any error or five seconds.`,
		Example: "  mountgate certs --commonname system:etcd-peer:node-a --assetsdir /etc/ssl/etcd --kubeconfig /etc/kubernetes/etcd-certs.conf",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			return cli.Finish(certs.Fetch(cmd.Context(), r), "A valid key pair is in place.")
		},
	}
	cmd.Flags().StringVar(&r.CommonName, "commonname", "", "the files' name; system:etcd-KIND:HOST also names the Secret KIND-HOST")
	cmd.Flags().StringVar(&r.Dir, "assetsdir", "", "the directory to write to")
	cmd.Flags().StringVar(&r.Namespace, "namespace", "openshift-etcd", "the Secret's namespace")
	cmd.Flags().StringVar(&r.Secret, "secret", "", "the Secret's name")
	cmd.Flags().StringVar(&r.Kubeconfig, "kubeconfig", "", "reach the cluster with this file (default: the pod's own credentials)")
	return cmd
}

func readyCommand() *cobra.Command {
	var p ready.Probe
	cmd := &cobra.Command{
		Use:     "ready",
		Short:   "Exit 0 if etcd's data is on its own live disk and etcd is ready",
		Example: "  mountgate ready\n  mountgate ready --endpoint https://127.0.0.1:2379 --cacert ca.crt --cert client.crt --key client.key",
		Args:    cobra.NoArgs,
	}
	cmd.Flags().StringArrayVar(&p.DataDirs, "data-dir", nil, "etcd's data directory; repeat it for a WAL directory (default: that of process 1, or /var/lib/etcd)")
	cmd.Flags().StringArrayVar(&p.Endpoints, "endpoint", nil, "etcd's metrics or client URL; repeat it to ask both (default: the metrics URL of process 1, or http://127.0.0.1:2381)")
	cmd.Flags().StringVar(&p.CACert, "cacert", "", "the CA of etcd's certificate")
	cmd.Flags().StringVar(&p.Cert, "cert", "", "a client certificate; ${NAME} is taken from the environment, here and in --key")
	cmd.Flags().StringVar(&p.Key, "key", "", "its key")
	timeout := cmd.Flags().Duration("timeout", 5*time.Second, "give up after this long")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		ctx, stop := context.WithTimeout(cmd.Context(), *timeout)
		defer stop()
		usual := ready.Default()
		if p.DataDirs == nil {
			p.DataDirs = usual.DataDirs
		}
		if p.Endpoints == nil {
			p.Endpoints = usual.Endpoints
		}
		// kubelet does not expand downward-API variables in a probe, and there is no shell.
		p.Cert, p.Key = os.ExpandEnv(p.Cert), os.ExpandEnv(p.Key)
		return cli.Finish(p.Check(ctx), "ready")
	}
	return cmd
}

func issueCommand() *cobra.Command {
	var s certs.Set
	cmd := &cobra.Command{
		Use:   "issue-certs NAME",
		Short: "Make the CA and the certificates of a StatefulSet, as the chart's Job",
		Long: `Make the Secrets NAME-ca, NAME-server-tls, NAME-peer-tls and NAME-client-tls, unless
they exist. A certificate lasts ten years, and is renewed if it is past five.`,
		Example: "  mountgate issue-certs etcd --namespace default",
		Args:    cli.OneArgument("StatefulSet"),
		RunE: func(cmd *cobra.Command, args []string) error {
			s.Name = args[0]
			return cli.Finish(certs.Issue(cmd.Context(), s), "The certificates are in place.")
		},
	}
	cmd.Flags().StringVar(&s.Namespace, "namespace", "default", "the StatefulSet's namespace")
	cmd.Flags().StringVar(&s.Domain, "cluster-domain", "cluster.local", "the end of the cluster's DNS names")
	cmd.Flags().StringVar(&s.Kubeconfig, "kubeconfig", "", "reach the cluster with this file (default: the pod's own credentials)")
	return cmd
}
