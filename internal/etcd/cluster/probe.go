package cluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/raftlog"
)

// probeWithin is how long a member has to answer, a read through its leader included.
const probeWithin = 2500 * time.Millisecond

const defaultQuota = 2 << 30

// probeKey is read, and need not exist.
const probeKey = "health"

// Status is a member's word of itself.
type Status struct {
	URL       string
	ClusterID string
	// MemberID is 0 if nothing has answered.
	MemberID, Leader uint64
	Position         raftlog.Position
	Revision         int64
	DBBytes          int64
	// InUseBytes is what a defragmentation would leave of that. etcd raises NOSPACE at Quota, unless that is negative.
	InUseBytes, Quota int64
	Learner           bool
	// Alarms are this member's own. ClusterAlarms are all that it knows of, and any of them stops every write.
	Alarms        []string
	ClusterAlarms []Alarm
	// Err is nil if the member has just read through a quorum. See CannotAsk before taking it for down.
	Err error
	// Denied says why this node is not logged in. The rest is then what the member tells anyone,
	// which lacks DBBytes and Alarms, and no change can be made through it.
	Denied error

	members []etcddir.Peer
	// unreached means that no etcd has taken the connection.
	unreached bool
}

// NearQuota reports whether a database of this size leaves the member under a fifth of its quota.
func (st Status) NearQuota(bytes int64) bool { return st.Quota > 0 && bytes > st.Quota/5*4 }

// Alarm is one of etcd's.
type Alarm struct {
	Kind string `json:"kind"`
	// MemberID may be "0", or that of a member that is gone. It is "" if it is not known.
	MemberID string `json:"memberID,omitempty"`
}

// Probe asks one member, and has it read through a quorum. It needs no login.
func Probe(ctx context.Context, s etcd.Settings, url string) Status { return probe(ctx, s, url, true) }

// Ask makes no read, and needs a login where etcd does. Its Err is nil if the member has answered.
func Ask(ctx context.Context, s etcd.Settings, url string) Status {
	ctx, stop := context.WithTimeout(ctx, probeWithin)
	defer stop()
	return probeAsUser(ctx, s, url, false)
}

// AskForData is Ask for a caller that goes on to read data. Older releases of etcd tell their status to anyone, and ask for a login only then.
func AskForData(ctx context.Context, s etcd.Settings, url string) Status {
	st := Ask(ctx, s, url)
	if st.Err != nil {
		return st
	}
	ctx, stop := context.WithTimeout(ctx, probeWithin)
	defer stop()
	err := withClient(s, url, func(c *Client) error {
		_, err := c.Get(ctx, probeKey, clientv3.WithCountOnly(), clientv3.WithSerializable())
		return err
	})
	if needsLogin(err) {
		st.Err = err
	}
	return st
}

func needsLogin(err error) bool {
	_, failed := errors.AsType[loginError](err)
	return failed || errors.Is(err, ErrAuth)
}

func probe(ctx context.Context, s etcd.Settings, url string, read bool) Status {
	ctx, stop := context.WithTimeout(ctx, probeWithin)
	defer stop()
	st := probeAsUser(ctx, s, url, read)
	// A member with auto-TLS that is not known enough for a password may still be asked without one.
	if needsLogin(st.Err) || CannotAsk(st.Err) && s.Client.User != "" {
		return probeAnonymously(ctx, s, url, read, st.Err)
	}
	return st
}

func probeAsUser(ctx context.Context, s etcd.Settings, url string, read bool) Status {
	st := Status{URL: url, Quota: cmp.Or(s.Quota, defaultQuota)} // before 3.6 no member tells its own, so this one's stands for it
	st.Err = withClient(s, url, func(c *Client) error {
		err := st.fill(ctx, c, read)
		dropped := st.MemberID == 0 && status.Code(err) == codes.Unavailable
		st.unreached = err != nil && (dropped || !c.link.connected.Load())
		// A server judges our certificate after the handshake, and its reset may overtake its alert.
		if dropped && c.link.secured.Load() && c.link.failure.Load() == nil {
			return etcd.HandshakeError{Cause: refusedCertificate("it has closed the connection")}
		}
		return err
	})
	if errors.Is(st.Err, rpctypes.ErrLeaderChanged) { // an election has just ended
		return probeAsUser(ctx, s, url, read)
	}
	return st
}

func (st *Status) fill(ctx context.Context, c *Client, read bool) error {
	r, err := c.Status(ctx, st.URL)
	if err != nil {
		return err
	}
	st.ClusterID, st.MemberID, st.Leader, st.Learner = hex(r.Header.ClusterId), r.Header.MemberId, r.Leader, r.IsLearner
	st.Position, st.Revision, st.DBBytes = raftlog.Position{Term: r.RaftTerm, Index: r.RaftIndex}, r.Header.Revision, r.DbSize
	st.ClusterAlarms, st.InUseBytes = alarmsIn(r.Errors), r.DbSizeInUse
	st.Quota = cmp.Or(r.DbSizeQuota, st.Quota)
	for _, alarm := range st.ClusterAlarms {
		if alarm.MemberID == hex(st.MemberID) {
			st.Alarms = append(st.Alarms, alarm.Kind)
		}
	}
	if !read {
		return nil
	} else if err := st.cannotServe(); err != nil {
		return err
	}
	// After this read the list is up to date, even in etcd 3.4, which has no linearizable one.
	got, err := c.Get(ctx, probeKey, clientv3.WithCountOnly())
	if err != nil {
		return err
	}
	st.Revision = got.Header.Revision
	st.members, err = c.members(ctx)
	return err
}

// alarmsIn reads lines such as "memberID:123 alarm:NOSPACE": a status has its alarms only as text. The id is left out if it is 0.
func alarmsIn(lines []string) (alarms []Alarm) {
	for _, line := range lines {
		if owner, kind, found := strings.Cut(line, "alarm:"); found {
			id, _ := strconv.ParseUint(strings.TrimSpace(strings.TrimPrefix(owner, "memberID:")), 10, 64)
			alarms = append(alarms, Alarm{Kind: strings.TrimSpace(kind), MemberID: hex(id)})
		}
	}
	return alarms
}

func (st *Status) cannotServe() error {
	switch {
	case st.Leader == 0:
		return errors.New("it has no leader")
	case st.Learner:
		return errors.New("it is a learner")
	case slices.Contains(st.Alarms, "CORRUPT"):
		return errors.New("it has the alarm CORRUPT")
	}
	return nil
}

// WithPeerURLs asks a running etcd for its own, if its settings have none. It needs them only at its first start, and k3s drops them then.
func WithPeerURLs(ctx context.Context, s etcd.Settings) etcd.Settings {
	if len(s.PeerURLs) > 0 {
		return s
	}
	st := Probe(ctx, s, s.OwnClientURLs()[0])
	if st.MemberID != 0 && st.members == nil {
		if answers, _ := s.Ask(ctx, []string{etcd.Dialable(s.OwnListenPeerURLs()[0])}); len(answers) > 0 {
			st.members = answers[0].Members
		}
	}
	if i := slices.IndexFunc(st.members, func(p etcddir.Peer) bool { return p.ID == st.MemberID }); i >= 0 {
		s.PeerURLs = st.members[i].PeerURLs
	}
	return s
}
