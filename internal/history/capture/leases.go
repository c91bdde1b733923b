package capture

import (
	"cmp"
	"context"
	"time"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
)

// leases has the TTLs that were asked for, by id. A watch carries no grant.
type leases map[int64]lease

type lease struct {
	ttl   int64
	asked time.Time
}

const maxLeases = 20_000

// ttl is 0 for no lease, and for one that had ended before it was first seen. It asks again now and then, because an id can be granted anew.
// An error means that it is not known, since etcd has not answered.
func (known leases) ttl(ctx context.Context, c *cluster.Client, id int64) (int64, error) {
	l := known[id]
	if id == 0 || time.Since(l.asked) < time.Second {
		return l.ttl, nil
	} else if len(known) >= maxLeases {
		clear(known)
	}
	ctx, stop := context.WithTimeout(ctx, 2*time.Second) // only a leader knows
	defer stop()
	ttl, err := c.GrantedTTL(ctx, id)
	l = lease{ttl: cmp.Or(max(ttl, 0), l.ttl), asked: time.Now()}
	if known[id] = l; l.ttl > 0 {
		return l.ttl, nil
	}
	return 0, err
}
