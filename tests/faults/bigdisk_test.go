package faults

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/linux/filesystem"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// mostWritten works out from a dry run what mkfs writes at most, in MiB.
func mostWritten(t *testing.T, size int64) int64 {
	const block, group, descriptor, reserved = 4096, 32768, 64, 1024
	file := t.TempDir() + "/small"
	Write(t, file, strings.Repeat("\x00", 1<<20))
	options := filesystem.Ext4Options(size)[1:] // not quiet
	out := Run(t, "mkfs.ext4", append(options, "-n", "-F", file, strconv.FormatInt(size/block, 10))...)
	counts := regexp.MustCompile(`(\d+) 4k blocks and (\d+) inodes`).FindStringSubmatch(out)
	blocks, _ := strconv.ParseInt(counts[1], 10, 64)
	inodes, _ := strconv.ParseInt(counts[2], 10, 64)
	Equal(t, "the blocks", blocks, size/block)
	_, spares, _ := strings.Cut(out, "stored on blocks:")
	groups, copies, journal := blocks/group, int64(strings.Count(spares, ",")+2), int64(128<<20)
	if size >= 64<<30 {
		Contains(t, strings.Join(options, " "), "-J size=256")
		journal = 256 << 20
	}
	return (inodes*256 + journal + groups*2*block + copies*(block+groups*descriptor) + reserved*block) >> 20
}

func TestBigDisksAreFormattedWithLittleWriting(t *testing.T) {
	t.Parallel()
	const size = 16 << 30
	disk := NewDiskOfSize(t, size)
	written := func() int64 {
		// Zeroes count as written, although the file stays sparse.
		sectors, _ := strconv.ParseInt(strings.Fields(Read(t, "/sys/block/"+strings.TrimPrefix(disk.Path, "/dev/")+"/stat"))[6], 10, 64)
		return sectors >> 11
	}
	before := written()
	StartNode(t).Volume("a", "ext4", disk).Up().Down()
	measured, bound, terabyte := written()-before, mostWritten(t, size), mostWritten(t, 1<<40)
	t.Logf("16 GiB: %d MiB written, of %d MiB at most; 1 TiB: %d MiB at most", measured, bound, terabyte)
	Equal(t, "the bound holds, and is close", measured <= bound && measured > bound*9/10, true)
	Equal(t, "1 TiB takes under 2 GiB", terabyte < 2<<10, true)

	// The kernel would write every other group's table later, under etcd.
	Equal(t, "groups with a table that is ready", strings.Count(Run(t, "dumpe2fs", disk.Path), "ITABLE_ZEROED"), size>>27)
}
