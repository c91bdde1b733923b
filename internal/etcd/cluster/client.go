// Package cluster speaks to running members through etcd's client API, with the
// certificates of this node's member or the operator's login: it surveys them, and changes who they are.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net/url"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/connectivity"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// Client is etcd's own, on a connection to one member. That fails at once and
// says why, where clientv3.New would try again until the deadline hides the cause.
type Client struct {
	clientv3.Cluster
	clientv3.KV
	clientv3.Maintenance
	conn *grpc.ClientConn
	link *link
}

// Dial uses no proxy. It connects at the first call.
func Dial(s etcd.Settings, endpoint string) (*Client, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, etcd.HandshakeError{Cause: errors.New("it is no URL of the form https://HOST:PORT")}
	}
	security := insecure.NewCredentials()
	if u.Scheme == "https" {
		secure := s.AsClient
		if s.Client.User != "" {
			secure = s.AsUser
		}
		config, err := secure()
		if err != nil {
			return nil, etcd.HandshakeError{Cause: err}
		}
		security = credentials.NewTLS(config)
	}
	l := &link{TransportCredentials: security}
	options := append(loginOptions(s, endpoint), grpc.WithTransportCredentials(l), grpc.WithNoProxy(), grpc.WithIdleTimeout(0), grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(math.MaxInt32)),
		grpc.WithContextDialer(l.dial))
	conn, err := grpc.NewClient("passthrough:///"+u.Host, options...)
	if err != nil {
		return nil, err
	}
	return &Client{
		Cluster:     clientv3.NewClusterFromClusterClient(etcdserverpb.NewClusterClient(conn), nil),
		KV:          clientv3.NewKVFromKVClient(etcdserverpb.NewKVClient(conn), nil),
		Maintenance: clientv3.NewMaintenanceFromMaintenanceClient(etcdserverpb.NewMaintenanceClient(conn), nil),
		conn:        conn,
		link:        l,
	}, nil
}

// withClient makes calls on a connection of their own, and explains their error.
func withClient(s etcd.Settings, endpoint string, calls func(*Client) error) error {
	c, err := Dial(s, endpoint)
	if err != nil {
		return err
	}
	defer c.Close()
	return c.Explain(calls(c))
}

// Close ends the connection.
func (c *Client) Close() { _ = c.conn.Close() }

// Stream asks for a snapshot. Unlike the client's own reader, it tells how much is left.
func (c *Client) Stream(ctx context.Context) (etcdserverpb.Maintenance_SnapshotClient, error) {
	return etcdserverpb.NewMaintenanceClient(c.conn).Snapshot(ctx, &etcdserverpb.SnapshotRequest{})
}

func (c *Client) members(ctx context.Context) ([]etcddir.Peer, error) {
	list, err := c.MemberList(ctx)
	if err != nil {
		return nil, err
	}
	return peersOf(list.Members), nil
}

func peersOf(members []*etcdserverpb.Member) (peers []etcddir.Peer) {
	for _, m := range members {
		peers = append(peers, etcddir.Peer{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, IsLearner: m.IsLearner})
	}
	return peers
}

func hex(id uint64) string { return fmt.Sprintf("%x", id) }

// Watch opens a stream of changes. Unlike the client's own, it never reconnects by itself, to what may be another history.
// It ends when the member has no leader, and as soon as that begins to stop, which it would otherwise delay by seconds.
func (c *Client) Watch(ctx context.Context) (etcdserverpb.Watch_WatchClient, error) {
	ctx, stop := context.WithCancel(clientv3.WithRequireLeader(ctx))
	stream, err := etcdserverpb.NewWatchClient(c.conn).Watch(ctx)
	go func() {
		defer stop()
		c.conn.WaitForStateChange(ctx, connectivity.Ready)
	}()
	return stream, err
}

// GrantedTTL returns the seconds that a lease was given, or 0 if it has ended.
func (c *Client) GrantedTTL(ctx context.Context, lease int64) (int64, error) {
	reply, err := etcdserverpb.NewLeaseClient(c.conn).LeaseTimeToLive(ctx, &etcdserverpb.LeaseTimeToLiveRequest{ID: lease})
	return reply.GetGrantedTTL(), err
}
