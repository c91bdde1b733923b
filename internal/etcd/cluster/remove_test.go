package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcddir"
)

func viewOf(list []etcddir.Peer) (view View) {
	for _, p := range list {
		view.Members = append(view.Members, Member{Peer: p})
	}
	return view
}

func TestRemovingAMember(t *testing.T) {
	for name, c := range map[string]struct {
		id       uint64
		expected int // members
		answers  []error
		want     error
		waits    int
	}{
		"at once":              {1, 3, []error{nil}, nil, 0},
		"refused at first":     {1, 3, []error{rpctypes.ErrGRPCUnhealthy, rpctypes.ErrGRPCUnhealthy, nil}, nil, 2},
		"it is out already":    {9, 3, nil, nil, 0},
		"the list has changed": {1, 2, nil, ErrMembersChanged, 0},
		"not permitted":        {1, 3, []error{rpctypes.ErrGRPCPermissionDenied}, ErrAuth, 0},
	} {
		t.Run(name, func(t *testing.T) {
			m, waits := newCluster(t, 3)[2], 0
			m.removals = make(chan error, len(c.answers))
			for _, answer := range c.answers {
				m.removals <- answer
			}
			m.start(t)
			voters := Voters{Settings: m.settings(), ClusterID: hex(ourCluster), URLs: m.ClientURLs, Waiting: func(error) { waits++ }}
			if err := voters.TurnOf(nil).Remove(t.Context(), c.id, viewOf(m.list[:c.expected])); !errors.Is(err, c.want) || waits != c.waits || len(m.removals) > 0 {
				t.Errorf("got %v after %d waits, with %d answers left", err, waits, len(m.removals))
			}
		})
	}
}

// Each has seen three members that serve, and then waits for its second.
func TestRemovingARunningMemberUnderAnAlarm(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile func(other *fakeMember)
		want      string
	}{
		"nothing happens":       {func(*fakeMember) {}, "<nil>"},
		"another member fails":  {func(m *fakeMember) { m.noClientPort = true }, "only 1 of the 2 voters"},
		"another is removed":    {func(m *fakeMember) { m.list, m.hangs = m.list[:2], true }, ErrMembersChanged.Error()},
		"another gets the turn": {func(m *fakeMember) { m.leases = []*pb.LeaseStatus{{ID: turnMark<<32 | 7}} }, ErrTurnTaken.Error()},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			m := newCluster(t, 3)
			c.meanwhile(m[1])
			removals := make(chan error, 1)
			removals <- nil
			for _, other := range m[1:] {
				other.removals = removals
				other.start(t)
			}
			seen := viewOf(m[0].list)
			seen.Alarms, seen.Members[0].Runs = []Alarm{{Kind: "NOSPACE"}}, true
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			giveUp := func(why error) {
				if strings.Contains(why.Error(), "voters") {
					stop()
				}
			}
			voters := Voters{Settings: m[0].settings(), ClusterID: hex(ourCluster), URLs: slices.Concat(m[1].ClientURLs, m[2].ClientURLs), Waiting: giveUp}
			due := turnByClock(1, m[0].list, time.Now())
			err := voters.TurnOf(nil).Remove(ctx, 1, seen)
			if removed := len(removals) == 0; !strings.Contains(fmt.Sprint(err), c.want) || removed != (err == nil) || time.Now().Before(due) {
				t.Errorf("got %v, %v before its second; removed: %v", err, time.Until(due), removed)
			}
		})
	}
}

func TestNoTwoMembersShareASecond(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var list []etcddir.Peer
		for _, id := range rapid.SliceOfNDistinct(rapid.Uint64(), 2, 9, rapid.ID).Draw(t, "ids") {
			list = append(list, etcddir.Peer{ID: id})
		}
		// Each node asks at a time of its own, and has the list in an order of its own.
		next := func(id uint64) time.Time {
			now := time.Unix(1_800_000_000, rapid.Int64Range(0, int64(time.Minute)).Draw(t, "now"))
			due := turnByClock(id, rapid.Permutation(list).Draw(t, "list"), now)
			if wait := due.Sub(now); wait <= 0 || wait > time.Duration(len(list))*time.Second {
				t.Fatalf("one of %d members waits for %v", len(list), wait)
			}
			return due
		}
		if apart := next(list[0].ID).Sub(next(list[1].ID)).Abs(); apart < time.Second {
			t.Fatalf("two removals are %v apart", apart)
		}
	})
}
