// Package filesystem knows ext4 and xfs: how to recognise, make, check and
// grow them.
package filesystem

import (
	"bytes"
	"encoding/binary"

	"github.com/google/uuid"
)

// The filesystems that can be staged.
const (
	Ext4 = "ext4"
	XFS  = "xfs"
)

// Label marks, for people, the filesystems that Make creates.
const Label = "mountgate"

// UUIDVersion is that of the UUIDs that the gate formats with: "custom".
const UUIDVersion = 8

// Disk is a device that can be read.
type Disk interface {
	Read(offset, length int64) ([]byte, error)
}

// Superblock is what a filesystem says about itself.
type Superblock struct {
	Type       string
	UUID       uuid.UUID
	Label      string
	Size       int64
	BlockSize  int64
	RootInode  uint64
	NeedsCheck bool // ext4 asks for e2fsck
	Unfinished bool // mkfs.xfs did not get to the end, so no kernel mounts it

	journal int64 // where ext4's journal starts, or 0
}

const (
	ext4Offset = 1024
	ext4Length = 1024
	xfsLength  = 512
)

// ReadSuperblock returns the primary superblock, or nil if there is none.
func ReadSuperblock(d Disk) (*Superblock, error) {
	head, err := d.Read(0, 4096)
	if err != nil {
		return nil, err
	}
	if sb := parseXFS(head); sb != nil || len(head) < ext4Offset {
		return sb, nil
	}
	return parseExt4(head[ext4Offset:]), nil
}

func parseExt4(b []byte) *Superblock {
	le := binary.LittleEndian
	if len(b) < ext4Length || le.Uint16(b[0x38:]) != 0xEF53 {
		return nil
	}
	const journalDevice, wide = 0x8, 0x80
	shift, revision, incompat := le.Uint32(b[0x18:]), le.Uint32(b[0x4C:]), le.Uint32(b[0x60:])
	// Two bytes of magic also turn up in noise.
	if shift > 6 || revision > 1 || incompat&journalDevice != 0 {
		return nil
	}
	blocks := uint64(le.Uint32(b[0x04:]))
	if incompat&wide != 0 {
		blocks |= uint64(le.Uint32(b[0x150:])) << 32
	}
	const clean, hasErrors = 1, 2
	state := le.Uint16(b[0x3A:])
	mounts, maxMounts := int(le.Uint16(b[0x34:])), int(int16(le.Uint16(b[0x36:])))
	sb := &Superblock{
		Type:       Ext4,
		UUID:       uuid.UUID(b[0x68:0x78]),
		Label:      text(b[0x78:0x88]),
		BlockSize:  1024 << shift,
		RootInode:  2,
		NeedsCheck: state&clean == 0 || state&hasErrors != 0 || (maxMounts > 0 && mounts >= maxMounts),
	}
	// The superblock keeps a copy of the journal's extent tree.
	if tree := b[0x10C:]; le.Uint16(tree) == 0xF30A && le.Uint16(tree[6:]) == 0 {
		sb.journal = int64(le.Uint32(tree[20:])) * sb.BlockSize
	}
	return sb.sized(blocks)
}

func parseXFS(b []byte) *Superblock {
	be := binary.BigEndian
	if len(b) < xfsLength || string(b[:4]) != "XFSB" {
		return nil
	}
	blockSize := int64(be.Uint32(b[4:]))
	if blockSize < 512 || blockSize > 65536 || blockSize&(blockSize-1) != 0 {
		return nil
	}
	sb := &Superblock{
		Type:       XFS,
		UUID:       uuid.UUID(b[32:48]),
		Label:      text(b[108:120]),
		BlockSize:  blockSize,
		RootInode:  be.Uint64(b[56:]),
		Unfinished: b[126] != 0,
	}
	return sb.sized(be.Uint64(b[8:]))
}

// MadeByGate reports whether the filesystem looks like one of ours, for any volume.
func (sb *Superblock) MadeByGate() bool { return sb.UUID.Version() == UUIDVersion && sb.Label == Label }

// sized sets the size, or rejects a superblock whose size is impossible.
func (sb *Superblock) sized(blocks uint64) *Superblock {
	if blocks == 0 || blocks >= 1<<46 {
		return nil
	}
	sb.Size = int64(blocks) * sb.BlockSize
	return sb
}

func text(b []byte) string {
	b, _, _ = bytes.Cut(b, []byte{0})
	return string(b)
}
