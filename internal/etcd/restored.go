package etcd

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"net/http"
	"slices"
	"strings"

	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/lease/leasehttp"
)

// A restored cluster has a new id, and so has any stranger. So a restore leaves proof of what it has replaced: a lease with
// no key for each former member. A lease changes no revision, reaches every later member, and can be asked for on the peer port.

// FormerLease is the id of the lease that stands for a former member's id, or a former cluster's.
func FormerLease(id string) int64 {
	const mark = 0x6d6772 // mgr
	sum := sha256.Sum256([]byte(id))
	return mark<<40 | int64(binary.BigEndian.Uint64(sum[:])>>24)
}

// HasReplaced reports whether a peer proves that it runs a restore of a cluster that had one of these ids. That needs no quorum.
func (s Settings) HasReplaced(ctx context.Context, peerURL string, ids []string) bool {
	ctx, stop := context.WithTimeout(ctx, AskWithin)
	defer stop()
	direct := &http.Transport{}
	defer direct.CloseIdleConnections()
	if strings.HasPrefix(peerURL, "https:") {
		var err error
		if direct.TLSClientConfig, err = s.AsPeer(); err != nil {
			return false
		}
	}
	ids = slices.DeleteFunc(distinct(ids), func(id string) bool { return id == "" })
	for _, id := range ids[:min(len(ids), maxPeers)] {
		_, err := leasehttp.TimeToLiveHTTP(ctx, lease.LeaseID(FormerLease(id)), false, peerURL+leasehttp.LeaseInternalPrefix, direct)
		// A member that has the lease and does not lead says so, and only in text.
		if err == nil || strings.Contains(err.Error(), lease.ErrNotPrimary.Error()) {
			return true
		}
	}
	return false
}
