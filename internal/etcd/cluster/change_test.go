package cluster

import (
	"errors"
	"testing"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
)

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
			if err := voters.Remove(t.Context(), c.id, m.list[:c.expected]); !errors.Is(err, c.want) || waits != c.waits || len(m.removals) > 0 {
				t.Errorf("got %v after %d waits, with %d answers left", err, waits, len(m.removals))
			}
		})
	}
}
