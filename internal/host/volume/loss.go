package volume

import (
	"cmp"
	"slices"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// The rule on whether a volume still has its member. Nothing here does I/O.

// sighting is a member as it was last seen. An empty field matches anything.
type sighting struct {
	Path      string `json:"path,omitempty"`
	MemberID  string `json:"memberID,omitempty"`
	ClusterID string `json:"clusterID,omitempty"`
	DBBirth   string `json:"dbBirth,omitempty"`
	WALBirth  string `json:"walBirth,omitempty"`
	CA        string `json:"ca,omitempty"`
}

// never is a birth that no directory has.
const never = "unknown"

// unseen stands for a member of which the gate knows only that there was one.
func unseen() *sighting { return &sighting{DBBirth: never, WALBirth: never} }

func sightingOf(m *etcddir.Member, ca string) *sighting {
	if m == nil {
		return nil
	}
	return &sighting{Path: m.Path, MemberID: m.MemberID, ClusterID: m.ClusterID, DBBirth: m.DBBirth, WALBirth: m.WALBirth, CA: ca}
}

// idsOf is for a member that is about to be copied, which gives it new directories.
func idsOf(m *etcddir.Member) *sighting {
	if m == nil {
		return nil
	}
	return &sighting{Path: m.Path, MemberID: m.MemberID, ClusterID: m.ClusterID}
}

// pinned keeps a lost member from being matched by its ids alone, which an empty etcd takes again.
func (s sighting) pinned() *sighting {
	if s.DBBirth == "" && s.WALBirth == "" {
		s.DBBirth, s.WALBirth = never, never
	}
	return &s
}

func (s *sighting) ca() string {
	if s == nil {
		return ""
	}
	return s.CA
}

func agree(known, now string) bool { return known == "" || known == now }

func (s *sighting) hasIDsOf(m etcddir.Member) bool {
	return agree(s.MemberID, m.MemberID) && agree(s.ClusterID, m.ClusterID)
}

func (s *sighting) is(m etcddir.Member) bool {
	// While etcd starts a new segment, it may show no ids for a moment.
	return agree(s.DBBirth, m.DBBirth) && agree(s.WALBirth, m.WALBirth) && (m.MemberID == "" || s.hasIDsOf(m))
}

// sight is what a look at a volume gives.
type sight struct {
	members etcddir.Members
	etcdAt  string // where etcd's settings say that it is, or ""
	ca      string // the fingerprint of its CA, or ""
}

// inUse returns the member that etcd uses, or nil if there is none or no telling.
func (s sight) inUse() *etcddir.Member {
	main := s.members.Main()
	if len(main) == 1 {
		return &main[0]
	}
	return cmp.Or(main.Running(), s.members.At(s.etcdAt))
}

// fate is what has become of a member.
type fate int

const (
	undecided fate = iota
	intact
	lost     // gone, or etcd has started on something else
	replaced // on purpose, by a new member
)

// judge compares what is there with the known member, and returns what is there in its place.
func judge(known *sighting, wasLost bool, s sight) (fate, *etcddir.Member) {
	now := s.inUse()
	if known == nil {
		if now == nil {
			return undecided, nil
		}
		return intact, now
	}
	candidates := s.members
	if s.members.Running() != nil {
		candidates = slices.DeleteFunc(slices.Clone(candidates), func(m etcddir.Member) bool { return !m.Running })
	}
	same := slices.IndexFunc(candidates, known.is)
	newCA := trustsNoneOf(known.CA, s.ca)
	newMember := now != nil && now.MemberID != "" && now.ClusterID == known.ClusterID && now.MemberID != known.MemberID
	firstLog := now != nil && now.WALBirth != "" && known.WALBirth == "" && known.DBBirth != ""
	switch {
	case same >= 0 && wasLost && !candidates[same].Running:
		return undecided, nil // it is back, but etcd may have been using another
	case same >= 0:
		return intact, &candidates[same]
	case newCA: // kubeadm reset, then init
		return replaced, now
	case newMember: // removed from its cluster, and added again
		return replaced, now
	case firstLog: // a failed first join had left only a database
		return replaced, now
	}
	return lost, now
}
