package cluster

import (
	"context"
	"encoding/json"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"google.golang.org/grpc"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
)

const ourCluster = 0xc1

// fakeMember serves etcd's API on real ports. A test sets its fields before it starts.
type fakeMember struct {
	pb.UnimplementedMaintenanceServer
	pb.UnimplementedKVServer
	pb.UnimplementedClusterServer
	pb.UnimplementedLeaseServer
	etcddir.Peer
	clientPort, peerPort net.Listener

	list     []etcddir.Peer
	leader   uint64
	revision int64
	alarms   []string
	// leases are those that exist. It grants none, as under an alarm.
	leases []*pb.LeaseStatus
	// The ports that are closed, and whether a read hangs.
	noClientPort, noPeerPort, hangs bool
	// removals are the answers to the next requests to remove a member.
	removals chan error
}

func listen(t *testing.T) net.Listener {
	port, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = port.Close() })
	return port
}

// newCluster returns members 1 to size, which follow the last. The first is this node's.
func newCluster(t *testing.T, size uint64) (members []*fakeMember) {
	var list []etcddir.Peer
	for id := uint64(1); id <= size; id++ {
		m := &fakeMember{clientPort: listen(t), peerPort: listen(t), leader: size, revision: 100}
		m.Peer = etcddir.Peer{
			ID: id, Name: "node" + hex(id),
			ClientURLs: []string{"http://" + m.clientPort.Addr().String()}, PeerURLs: []string{"http://" + m.peerPort.Addr().String()},
		}
		members, list = append(members, m), append(list, m.Peer)
	}
	for _, m := range members {
		m.list = list
	}
	return members
}

func (m *fakeMember) settings() etcd.Settings {
	return etcd.Settings{Name: m.Name, PeerURLs: m.PeerURLs, ClientURLs: m.ClientURLs}
}

func (m *fakeMember) start(t *testing.T, options ...grpc.ServerOption) {
	clients := grpc.NewServer(options...)
	pb.RegisterMaintenanceServer(clients, m)
	pb.RegisterKVServer(clients, m)
	pb.RegisterClusterServer(clients, m)
	pb.RegisterLeaseServer(clients, m)
	go func() { _ = clients.Serve(m.clientPort) }()
	t.Cleanup(clients.Stop)
	peers := httptest.Server{Listener: m.peerPort, Config: &http.Server{Handler: m}}
	peers.Start()
	t.Cleanup(peers.Close)
	if m.noClientPort {
		_ = m.clientPort.Close()
	}
	if m.noPeerPort {
		_ = m.peerPort.Close()
	}
}

func (m *fakeMember) ServeHTTP(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("X-Etcd-Cluster-Id", hex(ourCluster))
	_ = json.NewEncoder(w).Encode(m.list)
}

func (m *fakeMember) header() *pb.ResponseHeader {
	return &pb.ResponseHeader{ClusterId: ourCluster, MemberId: m.ID, Revision: m.revision}
}

func (m *fakeMember) Status(context.Context, *pb.StatusRequest) (*pb.StatusResponse, error) {
	return &pb.StatusResponse{Header: m.header(), Leader: m.leader, RaftTerm: 2, Errors: m.alarms}, nil
}

func (m *fakeMember) Alarm(context.Context, *pb.AlarmRequest) (*pb.AlarmResponse, error) {
	return &pb.AlarmResponse{Header: m.header()}, nil
}

func (m *fakeMember) Range(ctx context.Context, _ *pb.RangeRequest) (*pb.RangeResponse, error) {
	if m.hangs {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	return &pb.RangeResponse{Header: m.header()}, nil
}

func (m *fakeMember) MemberList(context.Context, *pb.MemberListRequest) (*pb.MemberListResponse, error) {
	reply := &pb.MemberListResponse{Header: m.header()}
	for _, p := range m.list {
		reply.Members = append(reply.Members, &pb.Member{ID: p.ID, Name: p.Name, PeerURLs: p.PeerURLs, ClientURLs: p.ClientURLs})
	}
	return reply, nil
}

func (m *fakeMember) MemberRemove(_ context.Context, r *pb.MemberRemoveRequest) (*pb.MemberRemoveResponse, error) {
	if err := <-m.removals; err != nil {
		return nil, err
	}
	m.list = slices.DeleteFunc(slices.Clone(m.list), func(p etcddir.Peer) bool { return p.ID == r.ID })
	return &pb.MemberRemoveResponse{Header: m.header()}, nil
}

func (m *fakeMember) LeaseLeases(context.Context, *pb.LeaseLeasesRequest) (*pb.LeaseLeasesResponse, error) {
	return &pb.LeaseLeasesResponse{Leases: m.leases}, nil
}

func (m *fakeMember) LeaseTimeToLive(context.Context, *pb.LeaseTimeToLiveRequest) (*pb.LeaseTimeToLiveResponse, error) {
	return &pb.LeaseTimeToLiveResponse{TTL: turnTTL}, nil
}

func (m *fakeMember) LeaseGrant(context.Context, *pb.LeaseGrantRequest) (*pb.LeaseGrantResponse, error) {
	return nil, rpctypes.ErrGRPCNoSpace
}
