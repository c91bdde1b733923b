package member

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
)

// checkPeers refuses unless every other member serves. It reports whether they are no quorum by themselves.
func (u *setup) checkPeers(ctx context.Context) (alone bool, _ error) {
	u.settings = cluster.WithPeerURLs(ctx, u.settings)
	own := u.settings.OwnPeerURLs()
	view := cluster.Survey(ctx, u.settings, slices.Concat(own, u.settings.Peers()), nil, "")
	if len(view.Members) == 0 {
		return false, &obstacle{"etcd runs, but no member answers (" + oneLine(cmp.Or(view.Trouble, cluster.ErrSilent)) + ")", "Cure that first"}
	}
	for _, m := range view.Members {
		if m.Status.Err != nil && (!m.At(own) || len(view.Members) == 1) {
			return false, &obstacle{fmt.Sprintf("member %q does not serve: %v", cmp.Or(m.Name, m.MemberID()), m.Status.Err), "Bring it back first, and set up one node at a time"}
		}
	}
	return len(view.Members) <= 2, nil
}
