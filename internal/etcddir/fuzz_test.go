package etcddir

import (
	"bytes"
	"crypto/subtle"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/raft/v3/raftpb"
	"go.uber.org/zap"
)

// segment returns what etcd's own writer makes of a member at term 3 and index 7, with a write of each length.
func segment(f testing.TB, lengths ...int) []byte {
	wal.SegmentSizeBytes = 4096
	dir := filepath.Join(f.TempDir(), "wal")
	ids, _ := (&etcdserverpb.Metadata{NodeID: 0xa, ClusterID: 0xc}).Marshal()
	w, err := wal.Create(zap.NewNop(), dir, ids)
	if err != nil {
		f.Fatal(err)
	}
	for _, length := range lengths {
		if err := w.Save(raftpb.HardState{Term: 3, Commit: 7}, []raftpb.Entry{{Term: 3, Index: 7, Data: bytes.Repeat([]byte("x"), length)}}); err != nil {
			f.Fatal(err)
		}
	}
	_ = w.Close()
	content, _ := os.ReadFile(filepath.Join(dir, "0000000000000000-0000000000000000.wal"))
	return content
}

// FuzzWAL damages a segment. What is then read of it is what was written, or nothing.
func FuzzWAL(f *testing.F) {
	whole := segment(f, 7)
	f.Add(uint8(200), []byte(nil))
	f.Add(uint8(20), []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x7f})
	f.Fuzz(func(t *testing.T, keep uint8, tail []byte) {
		dir := t.TempDir()
		if err := os.WriteFile(dir+"/0000000000000000-0000000000000000.wal", append(whole[:keep:keep], tail...), 0o600); err != nil {
			t.Fatal(err)
		}
		members, err := Find(dir)
		position, positionErr := ReadPosition(dir)
		if err != nil || positionErr != nil || len(members) != 1 {
			t.Fatalf("got %v, %v and %v", members, err, positionErr)
		}
		outline, err := Place{WAL: "."}.OutlineBelow(Top{Path: dir})
		contents, checkErr := outline.Check(t.Context())
		if err != nil || checkErr != nil || contents.Position != position {
			t.Fatalf("the check gives %v, %v and %v, and the last segment alone %v", contents.Position, err, checkErr, position)
		}
		got := fmt.Sprint(members[0].MemberID, members[0].ClusterID, " ", position)
		if want := "ac term 3, index 7"; keep >= 200 && got != want {
			t.Fatalf("got %q, want %q", got, want)
		}
	})
}

// FuzzSkim flips bits in a segment. Skimming must not change what etcd's decoder makes of it.
func FuzzSkim(f *testing.F) {
	whole := segment(f, 7, 600, 1100)
	for at := range 130 {
		f.Add(uint16(at), []byte{1 << (at % 8)})
	}
	f.Add(uint16(512), whole[512:1024]) // which zeroes that sector
	f.Fuzz(func(t *testing.T, at uint16, flips []byte) {
		damaged := slices.Clone(whole)
		at %= uint16(len(whole))
		flips = flips[:min(len(flips), len(whole)-int(at))]
		subtle.XORBytes(damaged[at:], damaged[at:], flips)
		path := t.TempDir() + "/0.wal"
		if err := os.WriteFile(path, damaged, 0o600); err != nil {
			t.Fatal(err)
		}
		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		outcome := func(end ending, err error) string {
			return fmt.Sprint(end.spot, end.why == io.EOF, errors.Is(end.why, io.ErrUnexpectedEOF), err) //nolint:errorlint // the decoder never wraps it
		}
		var plain, skimmed Log
		if want, got := outcome(readRecords(file, spot{}, smallReads, plain.apply)), outcome(new(skimmer).read(file, 0, &skimmed)); got != want || plain != skimmed {
			t.Fatalf("got %s and %v, want %s and %v", got, skimmed, want, plain)
		}
	})
}
