package capture

import (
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
func (known leases) ttl(ctx context.Context, c *cluster.Client, id int64) int64 {
	l := known[id]
	if id == 0 || time.Since(l.asked) < time.Second {
		return l.ttl
	} else if len(known) >= maxLeases {
		clear(known)
	}
	// Only a leader knows. With none, the write matters more than its TTL.
	ctx, stop := context.WithTimeout(ctx, 2*time.Second)
	defer stop()
	if ttl, _ := c.GrantedTTL(ctx, id); ttl > 0 {
		l.ttl = ttl
	}
	l.asked = time.Now()
	known[id] = l
	return l.ttl
}
