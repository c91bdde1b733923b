package etcddir

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"google.golang.org/protobuf/encoding/protowire"
)

// Member is what a data directory shows of its etcd. It is for people to read:
// an etcd that restarts empty gets the same ids, so they prove nothing.
type Member struct {
	MemberID  string `json:"memberID,omitempty"`
	ClusterID string `json:"clusterID,omitempty"`
	DBBytes   int64  `json:"dbBytes"`
	Running   bool   `json:"running"`
}

// Describe returns nil if dir holds no member.
func Describe(dir string) *Member {
	if !HasMember(dir) {
		return nil
	}
	m := &Member{Running: Running(dir)}
	if info, err := os.Lstat(filepath.Join(dir, "member", "snap", "db")); err == nil {
		m.DBBytes = info.Size()
	}
	for _, path := range segments(dir) {
		f, err := os.Open(path)
		if err != nil {
			continue // etcd purges old segments at any time
		}
		head, _ := io.ReadAll(io.LimitReader(f, 256))
		_ = f.Close()
		if member, cluster, ok := parseWALHead(head); ok {
			m.MemberID, m.ClusterID = fmt.Sprintf("%x", member), fmt.Sprintf("%x", cluster)
			break
		}
	}
	return m
}

// parseWALHead finds the metadata record at the start of a WAL segment. A frame
// is a little-endian length, whose top byte counts padding, and a protobuf record.
func parseWALHead(b []byte) (member, cluster uint64, ok bool) {
	const metadataType = 1
	for len(b) > 8 {
		frame := binary.LittleEndian.Uint64(b)
		length, padding := frame&(1<<56-1), frame>>56&7
		if b = b[8:]; length == 0 || length+padding > uint64(len(b)) {
			break
		}
		if numbers, data := fields(b[:length]); numbers[1] == metadataType {
			ids, _ := fields(data)
			return ids[1], ids[2], ids[1] != 0
		}
		b = b[length+padding:]
	}
	return 0, 0, false
}

// fields returns a message's varint fields 1 and 2, and its last bytes field.
func fields(b []byte) (numbers [3]uint64, data []byte) {
	for len(b) > 0 {
		field, kind, size := protowire.ConsumeField(b)
		if size < 0 {
			break
		}
		_, _, tag := protowire.ConsumeTag(b)
		if kind == protowire.VarintType && int(field) < len(numbers) {
			numbers[field], _ = protowire.ConsumeVarint(b[tag:])
		} else if kind == protowire.BytesType {
			data, _ = protowire.ConsumeBytes(b[tag:])
		}
		b = b[size:]
	}
	return numbers, data
}
