package claims

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/record"
)

// The rule on whether an empty claim may start. Nothing here does I/O.

// Entry says that a claim has held a member. It outlives the claim, and ends with its namespace.
type Entry struct {
	Claim     record.Claim `json:"claim"`
	ClusterID string       `json:"clusterID"`
	MemberID  string       `json:"memberID"`
	// Listed are the ids of the cluster's members, as of this Index of its log.
	Listed []string `json:"listed,omitempty"`
	Index  uint64   `json:"index"`
	// Lost means that there is a verdict against the member.
	Lost bool `json:"lost,omitempty"`
	// Channel is as in record.Pod: it is set if mountgate run has started the member.
	Channel string `json:"channel,omitempty"`

	// made is the API server's time.
	made time.Time
}

// History is what is known of the claims that have had one name.
type History struct {
	// Former is the entry of the last, or zero.
	Former Entry
	// Holds means that an etcd must not start empty there unless its peers have added it.
	Holds bool
}

// isNewer compares two entries of one name. A claim that has been on several nodes has one from each.
func (e Entry) isNewer(than Entry) bool {
	switch {
	case e.Claim.UID != than.Claim.UID || e.ClusterID != than.ClusterID:
		return !e.made.Before(than.made)
	case e.Index != than.Index:
		return e.Index > than.Index
	}
	return e.Lost
}

// decide is given the entries of the claim's namespace, and the UID of each claim there that is not being deleted.
func decide(claim record.Claim, entries []Entry, existing map[string]string) History {
	newest := map[string]Entry{}
	for _, e := range entries {
		if e.isNewer(newest[e.Claim.Name]) {
			newest[e.Claim.Name] = e
		}
	}
	former, found := newest[claim.Name]
	if !found {
		return History{}
	}
	maps.DeleteFunc(newest, func(_ string, e Entry) bool { return e.ClusterID != former.ClusterID })
	listed := slices.MaxFunc(slices.Collect(maps.Values(newest)), func(a, b Entry) int { return cmp.Compare(a.Index, b.Index) }).Listed
	intact := 0
	for name, e := range newest {
		if existing[name] == e.Claim.UID && !e.Lost && slices.Contains(listed, e.MemberID) && name != claim.Name {
			intact++
		}
	}
	// mountgate run asks the peers itself, and needs no guess. And the very same claim has lost its member, wherever that was.
	return History{Former: former, Holds: intact <= len(listed)/2 || former.Channel != "" || former.Claim.UID == claim.UID}
}
