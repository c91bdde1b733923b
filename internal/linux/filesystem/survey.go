package filesystem

import (
	"bytes"
	"encoding/binary"
	"fmt"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/words"
)

// Survey is what a disk without a primary superblock holds.
type Survey struct {
	Zero  bool   // every byte that was read is zero
	Spare *Spare // the first spare header, if any
}

// Spare is a backup header: proof that the disk held something.
type Spare struct {
	Kind      string
	Offset    int64
	UUID      uuid.UUID // of an ext4 or xfs filesystem
	BlockSize int64
	Unused    bool // an ext4 whose journal has never been started
}

const mib = 1 << 20

type window struct{ offset, length int64 }

// windows lists the head, the tail and the places of spare headers.
func windows(size int64) []window {
	// LUKS2 keeps its second header at 4 MiB at most; GPT and md use the tail.
	ws := []window{{0, 4*mib + 4096}, {max(size-mib, 0) &^ 511, mib + 512}}
	for _, block := range []int64{4096, 2048, 1024} {
		for _, group := range []int64{1, 3, 5, 7, 9} {
			ws = append(ws, window{group * 8 * block * block, 4096})
		}
	}
	// xfs has a superblock at the start of each of its equal groups, which
	// mkfs rounds, and caps at 1 TiB.
	for _, at := range []int64{size / 4, size / 2, size / 4 * 3, size / 3, 1 << 40} {
		ws = append(ws, window{max(at-mib/2, 0) &^ 511, mib})
	}
	return append(ws, window{64 * mib, 4096}) // btrfs
}

// TakeSurvey reads the places that tell a blank disk from a damaged one. Any
// failed read is an error: what cannot be read is not blank.
func TakeSurvey(d Disk, size int64) (Survey, error) {
	survey := Survey{Zero: true}
	for _, w := range windows(size) {
		b, err := d.Read(w.offset, w.length)
		if err != nil {
			return Survey{}, err
		}
		if bytes.Count(b, []byte{0}) == len(b) {
			continue
		}
		survey.Zero = false
		for at := 0; at < len(b); at += 512 {
			spare, err := spareAt(d, b[at:], w.offset+int64(at))
			if err != nil {
				return Survey{}, err
			}
			// A superblock names its filesystem, so it outranks any other trace.
			if spare != nil && (survey.Spare == nil || survey.Spare.UUID == uuid.Nil && spare.UUID != uuid.Nil) {
				survey.Spare = spare
			}
		}
	}
	return survey, nil
}

var traces = []struct {
	kind, magic string
	offset      int
}{
	{"GPT", "EFI PART", 0},
	{"LUKS", "SKUL\xba\xbe", 0},
	{"btrfs", "_BHRfS_M", 64},
	{XFS, "XAGF\x00\x00\x00\x01", 0},
	{XFS, "AB3B\x00", 0},
}

func spareAt(d Disk, b []byte, offset int64) (*Spare, error) {
	if sb := parseXFS(b); sb != nil {
		return &Spare{Kind: XFS, Offset: offset, UUID: sb.UUID}, nil
	}
	if sb := parseExt4(b); sb != nil {
		unused, err := journalUnused(d, sb)
		return &Spare{Kind: Ext4, Offset: offset, UUID: sb.UUID, BlockSize: sb.BlockSize, Unused: unused}, err
	}
	for _, t := range traces {
		if len(b) > t.offset && bytes.HasPrefix(b[t.offset:], []byte(t.magic)) {
			return &Spare{Kind: t.kind, Offset: offset}, nil
		}
	}
	return nil, nil
}

// journalUnused tells an interrupted mkfs from a filesystem that was mounted
// and then lost its primary superblock. Mounting never updates the spares.
func journalUnused(d Disk, sb *Superblock) (bool, error) {
	if sb.journal == 0 {
		return false, nil
	}
	b, err := d.Read(sb.journal, 32)
	if len(b) < 32 {
		return false, err
	}
	be := binary.BigEndian
	magic, sequence, start := be.Uint32(b), be.Uint32(b[24:]), be.Uint32(b[28:])
	return magic == 0xC03B3998 && sequence == 1 && start == 0, nil
}

// Recovery says how to rebuild the primary header from the spare.
func (s *Spare) Recovery(device string) string {
	switch s.Kind {
	case Ext4:
		return fmt.Sprintf("Copy the disk, then recover it from the spare superblock: e2fsck -b %d -B %d %s", s.Offset/s.BlockSize, s.BlockSize, device)
	case XFS:
		return "Copy the disk, then recover it from a spare superblock: xfs_repair " + device
	default:
		return "Correct the device path; or, if the disk's contents are not needed, erase it: " + words.Erase(device)
	}
}
