package etcddir

import (
	"cmp"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
)

// Peer is a member as its cluster lists it, in a database or on a peer port.
type Peer struct {
	ID         uint64   `json:"id"`
	Name       string   `json:"name"`
	PeerURLs   []string `json:"peerURLs"`
	ClientURLs []string `json:"clientURLs"`
}

// Started reports whether the member has ever run: only then does it have client URLs.
func (p Peer) Started() bool { return len(p.ClientURLs) > 0 }

// MemberID is the id as etcd prints it.
func (p Peer) MemberID() string { return fmt.Sprintf("%x", p.ID) }

// newestMinor is the last etcd 3.x whose files we know.
const newestMinor = 7

// readDatabase adds the index that the database has applied, and its list of members. It reads a few pages.
func (c *Contents) readDatabase(path string) error {
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	var meta, members map[string][]byte
	db, err := openBolt(f)
	if err == nil {
		meta, err = db.bucket("meta")
	}
	if err == nil {
		members, err = db.bucket("members")
	}
	if found, damaged := errors.AsType[flaw](err); damaged {
		c.Damage = cmp.Or(c.Damage, "its database "+string(found))
		return nil
	} else if errors.Is(err, errUnknownBolt) {
		c.Unknown = err.Error()
		return nil
	}
	if index := meta["consistent_index"]; len(index) == 8 {
		c.Applied = binary.BigEndian.Uint64(index)
	}
	var major, minor int // etcd writes it from 3.6 on
	if n, _ := fmt.Sscanf(string(meta["storageVersion"]), "%d.%d", &major, &minor); n == 2 && (major > 3 || minor > newestMinor) {
		c.Unknown = fmt.Sprintf("its database is in the format of etcd %d.%d", major, minor)
	}
	for _, value := range members {
		if p := (Peer{}); json.Unmarshal(value, &p) == nil {
			c.Peers = append(c.Peers, p)
		}
	}
	slices.SortFunc(c.Peers, func(a, b Peer) int { return cmp.Compare(a.ID, b.ID) })
	return err
}
