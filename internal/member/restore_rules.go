package member

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/words"
)

// The guards of a restore. Nothing here does I/O.

// DefaultBump is a week of writes at over 1,500 a second.
const DefaultBump = 1_000_000_000

// bumpPast returns a multiple of DefaultBump that takes a revision well past the highest that was seen.
func bumpPast(revision, seen int64) uint64 {
	return uint64(1+(max(seen-revision, 0)+DefaultBump/2)/DefaultBump) * DefaultBump
}

// membersOf returns the snapshot's started voters, unless it is another cluster's. It has no cluster id, so URLs must tell.
func membersOf(snapshot etcddir.Database, own, knownPeers []string) (string, error) {
	voters := slices.DeleteFunc(slices.Clone(snapshot.Peers), func(p etcddir.Peer) bool { return p.IsLearner || !p.Started() })
	slices.SortStableFunc(voters, func(a, b etcddir.Peer) int { return strings.Compare(a.Name, b.Name) })
	var urls []string
	for _, p := range voters {
		urls = append(urls, p.PeerURLs...)
	}
	const choose = "If it is the right file, and the members have changed since, name today's with --initial-cluster"
	self := slices.IndexFunc(voters, func(p etcddir.Peer) bool { return p.At(own) })
	sharesAPeer := slices.ContainsFunc(voters, func(p etcddir.Peer) bool { return p.At(knownPeers) })
	if self < 0 {
		return "", &obstacle{fmt.Sprintf("the snapshot seems to be another cluster's: its members are at %.500q, and this one is at %q", urls, own), choose}
	} else if len(voters) > 1 && len(knownPeers) > 0 && !sharesAPeer {
		return "", &obstacle{fmt.Sprintf("the snapshot seems to be another cluster's: its members are at %.500q, and this one's peers at %q", urls, knownPeers), choose}
	}
	roster, err := etcd.RosterOf(voters, 0, "-")
	if err != nil {
		return "", &obstacle{"in the snapshot, " + err.Error(), "Name the members with --initial-cluster"}
	}
	return roster.String(), nil
}

func checkVersion(snapshot, local etcddir.Version) error {
	if snapshot.After(etcddir.Newest) {
		return &obstacle{fmt.Sprintf("the snapshot is from etcd %s, which is newer than any that this mountgate knows", snapshot), "Upgrade mountgate"}
	} else if snapshot.After(local) {
		return &obstacle{fmt.Sprintf("the snapshot is from etcd %s, which is newer than this node's %s", snapshot, local), "Upgrade etcd first, or take an older snapshot"}
	}
	return nil
}

// neighbour is another member, old or restored, as it answers now.
type neighbour struct {
	url string
	// clusterID is "" if it is silent.
	clusterID string
	// voters is how many its cluster has, and isVoter whether it is one.
	voters  int
	isVoter bool
	// revision is 0 if its client port does not say.
	revision int64
}

type restoreFacts struct {
	volume     string
	clusterID  string // that the restore will give
	revision   int64  // the snapshot's
	neighbours []neighbour
	silences   error
	peersLost  bool
}

// decideRestore keeps a restore from making a second cluster, or from dropping data that still exists.
func decideRestore(f restoreFacts) error {
	var silent []string
	var survivor, mute neighbour
	begun, living := false, map[string]int{}
	for _, n := range f.neighbours {
		switch {
		case n.clusterID == f.clusterID:
			begun = true
			continue
		case n.clusterID == "":
			silent = append(silent, n.url)
		case n.revision == 0:
			mute = n
		case n.revision > survivor.revision:
			survivor = n
		}
		if n.isVoter {
			if living[n.clusterID]++; living[n.clusterID] > n.voters/2 {
				return &obstacle{
					fmt.Sprintf("the other members have a quorum, as cluster %s", n.clusterID),
					"To replace only this member, run: " + words.Command(rejoinCommand, f.volume) + ". To take the whole cluster back, stop etcd on the others first. " +
						"If they have just been restored, give the same file, --restore-id and --bump-revision here",
				}
			}
		}
	}
	switch _, barred := errors.AsType[etcd.Barred](f.silences); {
	case begun: // the choice has been made on another node
		return nil
	case barred:
		return &obstacle{"the other members may be up, but cannot be asked (" + oneLine(f.silences) + ")", "Cure that, or stop their etcd"}
	case survivor.revision > f.revision:
		return &obstacle{
			fmt.Sprintf("the member at %q survives, with revision %d, and the snapshot has only %d", survivor.url, survivor.revision, f.revision),
			"Run mountgate backup on that node, and restore that file instead. To drop its data on purpose, stop its etcd",
		}
	case mute.clusterID != "":
		return &obstacle{
			fmt.Sprintf("the member at %q survives, and may have newer data: with no quorum it does not say", mute.url),
			"Run mountgate backup on that node, and restore that file there first. To drop its data on purpose, stop its etcd",
		}
	case len(silent) > 0 && !f.peersLost:
		return &obstacle{
			fmt.Sprintf("the members at %q are silent. They may only be booting, and would then be a second cluster", silent),
			"If they are lost or stopped, and will be restored too, add --peers-lost",
		}
	}
	return nil
}
