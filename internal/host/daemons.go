package host

import (
	"context"
	"fmt"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// How the daemons of a cluster find each other.

// answerPeers returns a function that follows etcd's settings, and is called after each pass.
func (h *Host) answerPeers(ctx context.Context, v Volume, reports func() []mounter.Report) func() {
	var serving string
	stop := func() {}
	document := func() status.Document {
		d := h.Document(reports())
		d.Events, _ = h.log.Events() // the gates matter more
		return d
	}
	return func() {
		settings, err := h.member(v).Settings(ctx)
		if err != nil || h.member(v).Home().Config.Name != v.Name {
			return // a held etcd's settings may be out of reach, and that is when the others ask
		}
		// A certificate is read at each handshake, and the CA only once.
		port := status.PeerPortOf(settings)
		if wanted := fmt.Sprint(port, gate.CAKeys(settings)); wanted != serving {
			stop()
			if stop, err = port.Serve(document); err != nil {
				klog.V(1).ErrorS(err, "Cannot answer the other nodes' daemons", "addresses", port.Addresses)
				stop, wanted = func() {}, ""
			}
			serving = wanted
		}
	}
}

func (h *Host) addressFile() string { return filepath.Join(h.dir, "metrics-address") }

// noteAddress is for an etcd with no peer certificates. The other nodes' daemons are taken to have the same port.
func (h *Host) noteAddress(address string) {
	err := durable.Remove(h.addressFile())
	if address != "" {
		err = durable.WriteFile(h.addressFile(), h.dir, []byte(address), 0o600)
	}
	if err != nil {
		klog.V(1).ErrorS(err, "Cannot record the metrics address")
	}
}

func (h *Host) metricsPort() string {
	address, _ := os.ReadFile(h.addressFile()) // there may be none
	_, port, _ := net.SplitHostPort(string(address))
	return port
}

// askDaemon returns the status of a member's node, or zero.
func (h *Host) askDaemon(ctx context.Context, s etcd.Settings, m cluster.Member) status.Document {
	ctx, stop := context.WithTimeout(ctx, time.Second)
	defer stop()
	plain := make(chan status.Document, 1)
	go func() {
		var d status.Document
		if u, err := url.Parse(append(slices.Clone(m.PeerURLs), "")[0]); err == nil && h.metricsPort() != "" {
			d, _ = status.Fetch(ctx, net.JoinHostPort(u.Hostname(), h.metricsPort()))
		}
		plain <- d
	}()
	if d, err := status.FetchFromPeer(ctx, s, m); err == nil {
		return d
	}
	return <-plain
}

func (h *Host) howToSeeGates(s etcd.Settings) string {
	if addresses := status.PeerPortOf(s).Addresses; len(addresses) > 0 {
		_, port, _ := net.SplitHostPort(addresses[0])
		return "Some nodes' GATE and BACKUP are not known. To see them, run mountgate there, and open port " + port + " between the nodes."
	} else if h.metricsPort() != "" {
		return ""
	}
	return "The other nodes' GATE and BACKUP are not known, because etcd has no peer certificates. To see them, put\n" +
		"MOUNTGATE_FLAGS=--metrics-address=:9810 in /etc/default/mountgate on each node, and restart mountgate."
}
