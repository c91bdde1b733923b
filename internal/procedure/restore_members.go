package procedure

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
)

// Which members a restored cluster gets, if the operator does not say. Nothing here does I/O.

type memberFacts struct {
	snapshot etcddir.Database
	// local is the recorded member's own database, if that can still be read.
	local etcddir.Database
	known record.Member
	// self is this node, as it is today.
	self etcddir.Peer
}

// candidate is a member, and whether it is known to vote.
type candidate struct {
	etcddir.Peer
	// nonVoter is a learner, or a member that was added and has never started.
	// unsure means that the list which says so may be wrong.
	nonVoter, unsure bool
}

const nameTheMembers = "name the current members with --initial-cluster"

// chooseMembers returns a value for --initial-cluster. The node's record outranks the snapshot's list, which is older.
func chooseMembers(f memberFacts) (string, error) {
	if err := f.checkSameCluster(); err != nil {
		return "", err
	}
	candidates := f.candidates()
	if n := len(f.known.Listed); n > 0 && len(candidates) > n {
		return "", Obstacle(fmt.Sprintf("it is not known which of the peer URLs %.500q belong to one member", f.known.PeerURLs), "To go on, "+nameTheMembers)
	}
	those := func(is func(candidate) bool) (peers []etcddir.Peer) {
		for _, c := range candidates {
			if is(c) {
				peers = append(peers, c.Peer)
			}
		}
		return peers
	}
	all, voters := those(func(candidate) bool { return true }), those(func(c candidate) bool { return !c.nonVoter })
	likely := those(func(c candidate) bool { return !c.nonVoter || c.unsure })
	// A restore makes a voter of each, and one that never comes must not cost the quorum.
	switch {
	case len(all)/2 == len(voters)/2:
		return initialClusterOf(all)
	case len(voters) > len(likely)/2:
		return initialClusterOf(likely)
	}
	with, _ := initialClusterOf(likely)
	return "", Obstacle(
		"the list of members is from etcd 3.5, and does not show whether each has ever started",
		fmt.Sprintf("Take out those that do not exist, and add: --initial-cluster %s", with),
	)
}

// checkSameCluster goes by URLs, because a snapshot has no cluster id.
func (f memberFacts) checkSameCluster() error {
	has := func(urls []string) bool {
		return slices.ContainsFunc(f.snapshot.Peers, func(p etcddir.Peer) bool { return p.At(urls) })
	}
	if has(f.known.PeerURLs) || has(f.self.PeerURLs) && (len(f.snapshot.Peers) == 1 || len(f.known.PeerURLs) == 0) {
		return nil
	}
	var urls []string
	for _, p := range f.snapshot.Peers {
		urls = append(urls, p.PeerURLs...)
	}
	return Obstacle(
		fmt.Sprintf("the snapshot seems to be another cluster's: its members are at %.500q, this one is at %q, and its known peers at %q", urls, f.self.PeerURLs, f.known.PeerURLs),
		"If it is the right file, and the members have changed since, "+nameTheMembers,
	)
}

func (f memberFacts) candidates() []candidate {
	all := []candidate{{Peer: f.self}}
	if i := slices.IndexFunc(f.snapshot.Peers, func(p etcddir.Peer) bool { return p.At(f.self.PeerURLs) }); i >= 0 && len(f.known.OwnURLs) == 0 {
		all[0].PeerURLs = f.snapshot.Peers[i].PeerURLs // the other nodes know it by this spelling
	}
	add := func(c candidate) {
		if !c.At(f.self.PeerURLs) && !slices.ContainsFunc(all, func(other candidate) bool { return c.At(other.PeerURLs) }) {
			all = append(all, c)
		}
	}
	for _, url := range f.known.PeerURLs {
		add(f.recordedAt(url))
	}
	if len(f.known.OwnURLs) == 0 {
		for _, p := range f.snapshot.Peers {
			add(candidateIn(f.snapshot, p))
		}
	}
	return all
}

// recordedAt finds out the rest of a recorded peer. The record has only URLs, and a member may have several.
func (f memberFacts) recordedAt(url string) candidate {
	for _, list := range []etcddir.Database{f.local, f.snapshot} {
		if i := slices.IndexFunc(list.Peers, func(p etcddir.Peer) bool { return p.At([]string{url}) }); i >= 0 {
			c := candidateIn(list, list.Peers[i])
			c.PeerURLs = slices.DeleteFunc(slices.Clone(f.known.PeerURLs), func(other string) bool { return !c.At([]string{other}) })
			return c
		}
	}
	return candidate{Peer: etcddir.Peer{PeerURLs: []string{url}}}
}

// candidateIn allows for etcd 3.5.1 to 3.5.19, which never update a member in their database: there none
// has started, one that was added has no name, and a learner stays one. Members from before keep what they had.
func candidateIn(list etcddir.Database, p etcddir.Peer) candidate {
	if !slices.ContainsFunc(list.Peers, etcddir.Peer.Started) {
		return candidate{Peer: p}
	}
	onlyAdded := p.Name == "" && !p.Started()
	return candidate{Peer: p, nonVoter: p.IsLearner || onlyAdded, unsure: onlyAdded && list.Version == etcddir.Version{Major: 3, Minor: 5}}
}

// initialClusterOf makes up a name where none is known. The cluster's id does not depend on it, and each member publishes its own.
func initialClusterOf(members []etcddir.Peer) (string, error) {
	members = slices.Clone(members)
	for i, p := range members {
		members[i].ID = cmp.Or(p.ID, 1<<32|uint64(crc32.ChecksumIEEE([]byte(strings.Join(p.PeerURLs, ",")))))
	}
	slices.SortStableFunc(members, func(a, b etcddir.Peer) int { return strings.Compare(a.Name, b.Name) })
	roster, err := etcd.RosterOf(members, 0, "-")
	if err != nil {
		return "", Obstacle("among the members to restore, "+err.Error(), "To go on, "+nameTheMembers)
	}
	return roster.String(), nil
}

// startedVoters are the members of a restore whose record names none.
func startedVoters(snapshot etcddir.Database) (string, error) {
	return initialClusterOf(slices.DeleteFunc(slices.Clone(snapshot.Peers), func(p etcddir.Peer) bool { return p.IsLearner || !p.Started() }))
}

// leftOut returns the peer URLs that the snapshot or the record has, and the restored cluster will not.
func (f memberFacts) leftOut(restored []etcddir.Peer) (urls []string) {
	former := slices.Clone(f.snapshot.Peers)
	for _, url := range f.known.PeerURLs {
		former = append(former, f.recordedAt(url).Peer)
	}
	for _, p := range former {
		if !p.At(f.self.PeerURLs) && !slices.ContainsFunc(restored, func(member etcddir.Peer) bool { return p.At(member.PeerURLs) || member.At(p.PeerURLs) }) {
			urls = append(urls, p.PeerURLs...)
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(urls)))
}
