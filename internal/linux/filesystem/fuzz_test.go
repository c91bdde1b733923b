package filesystem

import (
	"encoding/binary"
	"testing"
)

type image []byte

func (b image) Read(offset, length int64) ([]byte, error) {
	if offset < 0 || offset >= int64(len(b)) {
		return nil, nil
	}
	return b[offset:min(offset+length, int64(len(b)))], nil
}

func FuzzDisk(f *testing.F) {
	ext4, xfs := make([]byte, 2048), make([]byte, 512)
	ext4[1024+4], ext4[1024+0x38], ext4[1024+0x39] = 1, 0x53, 0xEF
	copy(xfs, "XFSB")
	binary.BigEndian.PutUint32(xfs[4:], 4096)
	xfs[15] = 1
	f.Add(ext4)
	f.Add(xfs)
	f.Fuzz(func(t *testing.T, b []byte) {
		sb, _ := ReadSuperblock(image(b))
		survey, _ := TakeSurvey(image(b), int64(len(b)))
		if sb != nil && (sb.Size <= 0 || sb.BlockSize < 512 || survey.Zero || survey.Spare == nil) {
			t.Fatalf("superblock %+v, and yet %+v", sb, survey)
		}
		if survey.Spare != nil && survey.Spare.Recovery("d") == "" {
			t.Fatal("a spare with no advice")
		}
	})
}
