package etcddir

import (
	"encoding/binary"
	"testing"

	"google.golang.org/protobuf/encoding/protowire"
)

func walHead(member, cluster uint64) []byte {
	ids := protowire.AppendVarint(append(protowire.AppendVarint([]byte{0x08}, member), 0x10), cluster)
	record := protowire.AppendBytes([]byte{0x08, 1, 0x10, 0, 0x1a}, ids)
	return append(binary.LittleEndian.AppendUint64(nil, uint64(len(record))), record...)
}

func FuzzWALHead(f *testing.F) {
	f.Add(walHead(1, 2), uint64(3), uint64(4))
	f.Fuzz(func(t *testing.T, b []byte, member, cluster uint64) {
		if found, _, ok := parseWALHead(b); ok != (found != 0) {
			t.Fatalf("member %x, ok %t", found, ok)
		}
		if m, c, _ := parseWALHead(append(walHead(member, cluster), b...)); m != member || c != cluster {
			t.Fatalf("got %x and %x", m, c)
		}
	})
}
