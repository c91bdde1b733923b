package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// status --cluster and status --check.

func showCluster(ctx context.Context, dir *cli.StateDir, format *cli.Output, endpoints []string) error {
	h, err := host.NewReadOnly(dir.String())
	if err != nil {
		return err
	}
	// Beside the questions to the members, because this node's disk may hang as they do.
	here := sync.OnceValue(func() status.Document {
		ctx, stop := context.WithTimeout(ctx, 2500*time.Millisecond)
		defer stop()
		doc, _ := hang.Await(ctx, func() (status.Document, error) { return askWorker(ctx, dir, gatesOnly) }) // the column stays empty
		return doc
	})
	go here()
	clusters, err := h.Clusters(ctx, endpoints, here)
	if len(clusters) > 0 && format.IsJSON() {
		return errors.Join(cli.PrintJSON(clusters), err)
	}
	for _, c := range clusters {
		fmt.Printf("cluster %s\n%s\n", cmp.Or(c.ClusterID, "unknown: no member answers"), c)
	}
	return err
}

// The codes on which node-problem-detector and Nagios agree. The former takes 2 for unknown.
const notOK, unknown cli.Exit = 1, 3

func checkStatus(ctx context.Context, dir *cli.StateDir) error {
	doc, err := askWorker(ctx, dir, gatesOnly)
	var h *host.Host
	if err == nil {
		h, err = host.NewReadOnly(dir.String())
	}
	if errors.Is(err, host.ErrInPod) { // and so there is no host volume to ask about
		err = nil
	}
	gated := slices.DeleteFunc(slices.Concat(doc.HostVolumes, doc.Volumes), func(r mounter.Report) bool { return r.State == status.StateReleased })
	serves := func(volume string) error {
		err := h.CheckServes(ctx, volume)
		if cluster.CannotAsk(err) {
			doc.Errors, err = append(doc.Errors, volume+": cannot ask etcd: "+words.Plain(err.Error())), nil
		}
		return err
	}
	if err != nil {
		fmt.Println("UNKNOWN:", err)
		return unknown
	} else if problem := doc.Problem(serves); problem != "" {
		fmt.Println("PROBLEM:", problem)
		return notOK
	} else if len(gated) == 0 || len(doc.Errors) > 0 {
		fmt.Println("UNKNOWN:", append(doc.Errors, "no volume is gated on this node")[0])
		return unknown
	}
	fmt.Println("OK:", status.Line(gated))
	return nil
}
