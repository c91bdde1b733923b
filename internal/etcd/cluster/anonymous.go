package cluster

import (
	"context"
	"errors"
	"strconv"

	"go.etcd.io/etcd/api/v3/etcdserverpb"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/raftlog"
)

// What a member tells a client that is not logged in.

// probeAnonymously fills in all but the database's size, the list of members, and whose each alarm is.
func probeAnonymously(ctx context.Context, s etcd.Settings, url string, read bool, denied error) Status {
	s.Client.User = ""
	st := Status{URL: url, Denied: denied}
	st.Err = withClient(s, url, func(c *Client) error { return st.fillAnonymously(ctx, s, c, read) })
	return st
}

func (st *Status) fillAnonymously(ctx context.Context, s etcd.Settings, c *Client, read bool) error {
	header, err := c.header(ctx)
	if err != nil {
		return err
	}
	st.ClusterID, st.MemberID, st.Revision = hex(header.ClusterId), header.MemberId, header.Revision
	raft, err := s.RaftOf(ctx, hex(st.MemberID), []string{st.URL})
	if err != nil {
		return st.Denied
	}
	st.Leader, _ = strconv.ParseUint(raft.Lead, 16, 64)
	st.Position = raftlog.Position{Term: raft.Term, Index: raft.Commit}
	if err := st.askHealth(ctx, s, raft.URL, read && st.Leader != 0); err != nil || !read {
		return err
	} else if err := st.cannotServe(); err != nil {
		return err
	}
	if header, err = c.header(ctx); err == nil {
		st.Revision = header.Revision
	}
	return err
}

func (st *Status) askHealth(ctx context.Context, s etcd.Settings, url string, read bool) error {
	kinds, err := s.Health(ctx, url, read)
	for _, kind := range kinds {
		st.ClusterAlarms = append(st.ClusterAlarms, Alarm{Kind: kind})
	}
	return err
}

// header gets the member's ids and revision. The answer to a watch carries them even if the watch is refused.
func (c *Client) header(ctx context.Context) (*etcdserverpb.ResponseHeader, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	watch, err := etcdserverpb.NewWatchClient(c.conn).Watch(ctx)
	if err != nil {
		return nil, err
	}
	create := &etcdserverpb.WatchCreateRequest{Key: []byte(probeKey)}
	_ = watch.Send(&etcdserverpb.WatchRequest{RequestUnion: &etcdserverpb.WatchRequest_CreateRequest{CreateRequest: create}}) // Recv has the cause
	reply, err := watch.Recv()
	if err != nil {
		return nil, err
	} else if reply.Header == nil {
		return nil, ErrAuth
	}
	return reply.Header, nil
}

// ProbeOwn is Probe for this node's member. If its client port cannot be asked, its metrics port
// may still tell whether it reads through a quorum, and the alarms.
func ProbeOwn(ctx context.Context, s etcd.Settings) Status {
	st := Probe(ctx, s, s.OwnClientURLs()[0])
	if outOfReach := CannotAsk(st.Err) || st.unreached; !outOfReach || len(s.MetricsURLs) == 0 {
		return st
	}
	ctx, stop := context.WithTimeout(ctx, probeWithin)
	defer stop()
	open := Status{URL: st.URL, Denied: st.Err}
	err := open.askHealth(ctx, s, etcd.Dialable(s.MetricsURLs[0]), true)
	if _, unhealthy := errors.AsType[etcd.Unhealthy](err); err != nil && !unhealthy {
		return st
	}
	open.Err = err
	return open
}
