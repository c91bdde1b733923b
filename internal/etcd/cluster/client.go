// Package cluster speaks to running members through etcd's client API, with the
// certificates of this node's member: it surveys them, and changes who they are.
package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"
	"syscall"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"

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
}

// Dial uses no proxy. It connects at the first call.
func Dial(s etcd.Settings, endpoint string) (*Client, error) {
	u, err := url.Parse(endpoint)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, errors.New("it is no URL of the form https://HOST:PORT")
	}
	security := insecure.NewCredentials()
	if u.Scheme == "https" {
		config, err := s.AsClient()
		if err != nil {
			return nil, err
		}
		security = credentials.NewTLS(config)
	}
	conn, err := grpc.NewClient("passthrough:///"+u.Host, grpc.WithTransportCredentials(security), grpc.WithNoProxy())
	if err != nil {
		return nil, err
	}
	return &Client{
		Cluster:     clientv3.NewClusterFromClusterClient(etcdserverpb.NewClusterClient(conn), nil),
		KV:          clientv3.NewKVFromKVClient(etcdserverpb.NewKVClient(conn), nil),
		Maintenance: clientv3.NewMaintenanceFromMaintenanceClient(etcdserverpb.NewMaintenanceClient(conn), nil),
		conn:        conn,
	}, nil
}

// Close ends the connection.
func (c *Client) Close() { _ = c.conn.Close() }

// Stream asks for a snapshot. Unlike the client's own reader, it tells how much is left.
func (c *Client) Stream(ctx context.Context) (etcdserverpb.Maintenance_SnapshotClient, error) {
	return etcdserverpb.NewMaintenanceClient(c.conn).Snapshot(ctx, &etcdserverpb.SnapshotRequest{})
}

// ErrAuth is a refusal by etcd's own authentication.
var ErrAuth = errors.New("etcd's own authentication is turned on, and this member's certificate names no user with the root role; " +
	"give that role to a user with the certificate's common name, or run: etcdctl auth disable")

// Explain puts the error of a call into plain words.
func Explain(err error) error {
	denials := []error{rpctypes.ErrUserEmpty, rpctypes.ErrUserNotFound, rpctypes.ErrPermissionDenied, rpctypes.ErrInvalidAuthToken}
	known := rpctypes.Error(err)
	switch s, ofGRPC := status.FromError(known); {
	case err == nil:
		return nil
	case slices.ContainsFunc(denials, func(denial error) bool { return errors.Is(known, denial) }):
		return ErrAuth
	case errors.Is(err, context.DeadlineExceeded), s.Code() == codes.DeadlineExceeded:
		return ErrSilent
	case ofGRPC && strings.Contains(s.Message(), syscall.ECONNREFUSED.Error()): // gRPC keeps only the text
		return errors.New("nothing listens there")
	case ofGRPC:
		return errors.New(s.Message())
	}
	return known
}

// ErrSilent is a member that takes a connection, or not even that, and says nothing.
var ErrSilent = errors.New("it has not answered in time")

func peersOf(members []*etcdserverpb.Member) (peers []etcddir.Peer) {
	for _, m := range members {
		peers = append(peers, etcddir.Peer{ID: m.ID, Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs, IsLearner: m.IsLearner})
	}
	return peers
}

func hex(id uint64) string { return fmt.Sprintf("%x", id) }
