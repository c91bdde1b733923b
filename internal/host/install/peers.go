package install

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/words"
)

// checkPeers refuses unless the other members serve, and this node could tell when its own does again.
// It needs no login. It returns what the plan must warn of.
func checkPeers(ctx context.Context, s etcd.Settings) (dangers []string, _ error) {
	s = cluster.WithPeerURLs(ctx, s)
	own := s.OwnPeerURLs()
	view := cluster.Survey(ctx, s, cluster.Query{PeerURLs: slices.Concat(own, s.Peers())})
	if len(view.Members) == 0 {
		return nil, procedure.Obstacle("etcd runs, but no member answers ("+words.OneLine(cmp.Or(view.Trouble, cluster.ErrSilent))+")", "Fix that first")
	}
	for _, m := range view.Members {
		switch err := m.Status.Err; {
		case err == nil:
		case m.At(own) && cluster.CannotAsk(err):
			if err := cluster.ProbeOwn(ctx, s).Err; err != nil {
				return nil, procedure.Obstacle("this node cannot tell that its own etcd serves, so it could not after the move: "+words.OneLine(err), "Fix this first. A plain URL in etcd's --listen-metrics-urls is enough to tell")
			}
		case m.At(own) && len(view.Members) > 1:
		case cluster.CannotAsk(err) && keepsRunning(ctx, s, m):
			dangers = append(dangers, fmt.Sprintf("Member %s runs, but this node cannot ask whether it serves. If it does not, the cluster may be down meanwhile.", status.DisplayName(m)))
		default:
			return nil, procedure.Obstacle(fmt.Sprintf("member %q does not serve: %v", cmp.Or(m.Name, m.MemberID()), err), "Start it first, and do one node at a time")
		}
	}
	if len(view.Members) <= 2 {
		dangers = append(dangers, "DANGER: the other members are no quorum without this one, so THE CLUSTER WILL BE DOWN meanwhile.")
	}
	return dangers, nil
}

// keepsRunning tells a voter whose client port is out of reach from one that is stopping, which closes that port first.
func keepsRunning(ctx context.Context, s etcd.Settings, m cluster.Member) bool {
	retry.Sleep(ctx, time.Second)
	answers, _ := s.Ask(ctx, m.PeerURLs)
	return !m.IsLearner && slices.ContainsFunc(answers, func(a etcd.Answer) bool { return !a.Empty })
}
