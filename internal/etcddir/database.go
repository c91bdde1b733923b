package etcddir

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
)

// Peer is a member as its cluster lists it, in a database or on a peer port.
type Peer struct {
	ID         uint64   `json:"id"`
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs"`
	IsLearner  bool     `json:"isLearner"`
	// Aliases are other spellings of PeerURLs, as far as they have been resolved.
	Aliases []string `json:"-"`
}

// Started reports whether the member has ever run: only then does it have client URLs.
func (p Peer) Started() bool { return len(p.ClientURLs) > 0 }

// MemberID is the id as etcd prints it.
func (p Peer) MemberID() string { return fmt.Sprintf("%x", p.ID) }

// At reports whether the member has one of the peer URLs.
func (p Peer) At(urls []string) bool {
	return slices.ContainsFunc(slices.Concat(p.PeerURLs, p.Aliases), func(url string) bool { return slices.Contains(urls, url) })
}

// Version is a minor release of etcd. The zero value is unknown.
type Version struct {
	Major int `json:"major"`
	Minor int `json:"minor"`
}

// Newest is the last etcd whose files we know.
var Newest = Version{3, 7}

// ParseVersion reads the start of a text such as 3.6.5.
func ParseVersion(text string) (v Version) {
	if n, _ := fmt.Sscanf(text, "%d.%d", &v.Major, &v.Minor); n != 2 {
		return Version{}
	}
	return v
}

// After reports whether both are known, and v is the later.
func (v Version) After(other Version) bool {
	return other != Version{} && cmp.Or(cmp.Compare(v.Major, other.Major), cmp.Compare(v.Minor, other.Minor)) > 0
}

func (v Version) String() string { return fmt.Sprintf("%d.%d", v.Major, v.Minor) }

// Database is what a few pages of etcd's database tell.
type Database struct {
	// Applied is its consistent index, and Peers its list of members.
	Applied uint64
	Peers   []Peer
	// Revision is that of its last write, and Version the release that its cluster ran.
	Revision int64
	Version  Version
	// RevisionRead means that Revision can be relied on. It is 0 before the first write.
	RevisionRead bool
	// Compacted is the revision up to which it has been compacted, or is being.
	Compacted int64
	// Auth changes with each user and role, and when authentication is turned on or off.
	Auth string
	// Removed are the ids of the members that its cluster has removed.
	Removed []string
	// format is written from etcd 3.6 on.
	format Version
}

// readDatabase adds what the database tells, or what is wrong with it.
func (c *Contents) readDatabase(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	c.Database, err = Describe(f)
	if found, damaged := errors.AsType[damageError](err); damaged {
		c.Damage = cmp.Or(c.Damage, "its database "+string(found))
		return nil
	} else if errors.Is(err, errUnknownBolt) {
		c.Unknown = err.Error()
		return nil
	}
	if c.format.After(Newest) {
		c.Unknown, c.Database = "its database is in the format of etcd "+c.format.String(), Database{Version: c.Version}
	}
	return err
}

func (b *boltFile) describe() (d Database, _ error) {
	meta, err := b.bucket("meta")
	if err != nil {
		return d, err
	}
	members, err := b.bucket("members")
	if err != nil {
		return d, err
	}
	if index := meta["consistent_index"]; len(index) == 8 {
		d.Applied = binary.BigEndian.Uint64(index)
	}
	for _, value := range members {
		if p := (Peer{}); json.Unmarshal(value, &p) == nil {
			d.Peers = append(d.Peers, p)
		}
	}
	slices.SortFunc(d.Peers, func(a, b Peer) int { return cmp.Compare(a.ID, b.ID) })
	// Damage in the rest leaves that unknown.
	cluster, _ := b.bucket("cluster")
	last, lastErr := b.writeAt([]byte{0xff}) // which is after every revision
	// A compaction may have taken the last key away, if that was a deletion.
	d.Compacted = max(revisionOf(meta["scheduledCompactRev"]), revisionOf(meta["finishedCompactRev"]))
	d.Revision, d.RevisionRead = max(revisionOf(last.key), d.Compacted), lastErr == nil
	if auth, err := b.bucket("auth"); err == nil {
		d.Auth = fmt.Sprintf("%x/%x", auth["authEnabled"], auth["authRevision"])
	}
	removed, _ := b.bucket("members_removed")
	d.Removed = slices.Sorted(maps.Keys(removed))
	d.format = ParseVersion(string(meta["storageVersion"]))
	if d.Version = ParseVersion(string(cluster["clusterVersion"])); d.format.After(d.Version) || d.Version == (Version{}) {
		d.Version = d.format
	}
	return d, nil
}

// CountVoters leaves the learners out.
func CountVoters(list []Peer) int {
	return len(slices.DeleteFunc(slices.Clone(list), func(p Peer) bool { return p.IsLearner }))
}
