package procedure

import (
	"errors"
	"fmt"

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

func checkVersion(snapshot, local etcddir.Version) error {
	if snapshot.After(etcddir.Newest) {
		return Obstacle(fmt.Sprintf("the snapshot is from etcd %s, which is newer than any that this mountgate knows", snapshot), "Upgrade mountgate")
	} else if snapshot.After(local) {
		return Obstacle(fmt.Sprintf("the snapshot is from etcd %s, which is newer than this node's %s", snapshot, local), "Upgrade etcd first, or take an older snapshot")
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
	// serves means that it has read through a quorum, and cannotAsk says why its client port has not told.
	serves    bool
	cannotAsk error
}

type restoreFacts struct {
	volume     string
	clusterID  string // that the restore will give
	revision   int64  // the snapshot's
	neighbours []neighbour
	silences   error
	peersLost  bool
	runsHere   bool
}

// checkNoQuorum refuses beside a live quorum of any other cluster than the restored one, whoever has begun the restore.
func (f restoreFacts) checkNoQuorum() error {
	living := map[string]int{}
	for _, n := range f.neighbours {
		if n.isVoter {
			living[n.clusterID]++
		}
		// One that serves has a quorum, of which this node's member may be a part.
		if n.clusterID != "" && n.clusterID != f.clusterID && (n.serves || living[n.clusterID] > n.voters/2) {
			return Obstacle(
				fmt.Sprintf("the other members have a quorum, as cluster %s: one of them is at %q", n.clusterID, n.url),
				"To replace only this member, run: "+words.Command(RejoinCommand, f.volume)+". To take the whole cluster back, stop etcd on the others first. "+
					"If they have just been restored, run here the very command that was printed there",
			)
		}
	}
	return nil
}

// decideRestore keeps a restore from making a second cluster, or from dropping data that still exists.
func decideRestore(f restoreFacts) error {
	if err := f.checkNoQuorum(); err != nil {
		return err
	}
	var silent []string
	var survivor, mute neighbour
	begun := false
	for _, n := range f.neighbours {
		switch {
		case n.clusterID == f.clusterID:
			begun = true
		case n.clusterID == "":
			silent = append(silent, n.url)
		case n.revision == 0 && mute.cannotAsk == nil:
			mute = n
		case n.revision > survivor.revision:
			survivor = n
		}
	}
	switch _, barred := errors.AsType[etcd.HandshakeError](f.silences); {
	case barred:
		return Obstacle("the other members may be up, but cannot be asked ("+words.OneLine(f.silences)+")", "Fix this, or stop their etcd")
	case mute.cannotAsk != nil && (f.runsHere || !begun):
		return Obstacle(fmt.Sprintf("the member at %q runs, and may serve or have newer data, but cannot be asked (%s)", mute.url, words.OneLine(mute.cannotAsk)), "Fix this, or stop its etcd")
	case begun: // the choice has been made on another node
		return nil
	case survivor.revision > f.revision:
		return Obstacle(
			fmt.Sprintf("the member at %q survives, with revision %d, and the snapshot has only %d", survivor.url, survivor.revision, f.revision),
			"To drop its data on purpose, stop its etcd. To keep it, run on that node instead: "+words.Command(RestoreCommand, f.volume, "--alone", "--peers-lost"),
		)
	case mute.clusterID != "":
		return Obstacle(
			fmt.Sprintf("the member at %q survives, and may have newer data: with no quorum it does not say", mute.url),
			"If it has just been restored, run here the very command that was printed there. "+
				"If not, compare the commit index in mountgate status on both nodes. Stop etcd on the one that is behind, and run on the other: "+words.Command(RestoreCommand, f.volume, "--alone", "--peers-lost"),
		)
	case len(silent) > 0 && !f.peersLost:
		return Obstacle(
			fmt.Sprintf("the members at %q are silent. They may only be booting, and would then be a second cluster", silent),
			"If they are lost or stopped, add --peers-lost",
		)
	}
	return nil
}
