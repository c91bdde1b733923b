package faults

import (
	"encoding/binary"
	"math/rand/v2"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"google.golang.org/grpc/codes"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// Data must never be formatted away.

func TestZeroedHead(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill().Down()
		for _, size := range []int{4096, 8 << 20} {
			disk := r.disk.Clone()
			disk.Poke(0, make([]byte, size))
			r.v.LeadTo(disk)
			for _, policy := range []string{"blank", "unrecognized"} {
				r.node.LoseRecords()
				r.v.Attributes["format"] = policy
				disk.Untouched(func() { Refused(r, r.v.Stage(), mounter.Unrecognized, "spare superblock") })
			}
		}

		// The advice in the message brings the data back.
		r.v.LeadTo(r.disk)
		r.disk.Poke(0, make([]byte, map[string]int{"ext4": 4096, "xfs": 512}[r.fs]))
		advice := strings.Fields(regexp.MustCompile(`(e2fsck|xfs_repair) .*`).FindString(r.v.Stage().Error()))
		if r.fs == "ext4" {
			advice = append(advice, "-y")
		}
		_ = exec.Command(advice[0], advice[1:]...).Run() // e2fsck exits 1 after a repair
		r.v.Up().ShowsOwnData()
	})
}

func TestBlankDiskInPlaceOfData(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Fill()
		_, err := r.node.CLI("forget", r.v.ID)
		Contains(r, err.Error(), "InUse")
		blank := NewDisk(r)
		UnmountUnder(r.node.Dir)
		r.v.LeadTo(blank)
		blank.Untouched(func() {
			Refused(r, r.v.Stage(), mounter.DiskBlank, "mountgate forget vol-a")
			Refused(r, r.v.Publish(), mounter.DiskBlank)
			r.node.LoseRecords() // the sealed target still tells that there was data
			Refused(r, r.v.Publish(), mounter.DiskBlank)
			Refused(r, r.v.Stage(), mounter.DiskBlank)
			r.node.MustCLI("forget", r.v.ID, "--dry-run")
			Refused(r, r.v.Stage(), mounter.DiskBlank)
		})
		Contains(r, r.node.MustCLI("forget", r.v.ID), "will then be formatted")
		Equal(r, "still sealed", len(SealedUnder(r.node.Dir)), 1)
		Must(r, r.v.Publish())
		Equal(r, "the new disk", Names(r, r.v.Target), "")
	})
}

func TestFormatForbidden(t *testing.T) {
	eachFS(t, func(r rig) {
		r.disk.Untouched(func() {
			for _, attributes := range []map[string]string{{"format": "Never"}, {"fsUUID": "6dba0b33-5e0f-4b3e-9c53-0d1c1f0f6a7e"}} {
				r.v.Attributes = attributes
				Refused(r, r.v.Stage(), mounter.DiskBlank)
			}
			r.v.Attributes, r.v.Flags = nil, []string{"ro"}
			Refused(r, r.v.Stage(), mounter.DiskBlank)
		})
	})
}

func TestReadsFail(t *testing.T) {
	eachFS(t, func(r rig) {
		disk := NewFaultyDisk(r)
		r.v.LeadTo(disk.Disk)
		r.v.Hurried = true
		for _, fault := range []Fault{ReadsFail, SparesFail} {
			disk.Set(fault)
			disk.Untouched(func() { Refused(r, r.v.Stage(), mounter.Unreadable) })
		}
	})
}

func TestOtherSignatures(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	const luks = `echo x | cryptsetup luksFormat -q --pbkdf pbkdf2 --pbkdf-force-iterations 1000 --disable-locks "$1" -`
	const zeroHead = ` && dd if=/dev/zero of="$1" bs=4k count=1 conv=fsync`
	for name, script := range map[string]string{
		"dos":           `printf 'label: dos\n,\n' | sfdisk -q --no-tell-kernel "$1"`,
		"gpt":           `printf 'label: gpt\n,\n' | sfdisk -q --no-tell-kernel "$1"`,
		"headless gpt":  `printf 'label: gpt\n,\n' | sfdisk -q --no-tell-kernel "$1"` + zeroHead,
		"luks":          luks,
		"headless luks": luks + zeroHead,
		"swap":          `mkswap -q "$1"`,
	} {
		disk := NewDisk(t)
		Run(t, "sh", "-c", script, name, disk.Path)
		r.v.LeadTo(disk)
		for _, policy := range []string{"blank", "unrecognized"} {
			r.v.Attributes["format"] = policy
			disk.Untouched(func() { Refused(t, r.v.Stage(), mounter.Unrecognized) })
		}
	}
}

func TestNoise(t *testing.T) {
	eachFS(t, func(r rig) {
		noise := make([]byte, 1<<20)
		_, _ = rand.NewChaCha8([32]byte{}).Read(noise)
		r.disk.Poke(DiskSize-int64(len(noise)), noise)
		r.disk.Untouched(func() { Refused(r, r.v.Stage(), mounter.Unrecognized, "format: unrecognized") })
		r.disk.Poke(0, noise)
		r.v.Attributes["format"] = "Unrecognized"
		r.v.Up().Fill().Down()
		r.disk = NewDisk(r)
		r.disk.Poke(0, noise)
		r.v.LeadTo(r.disk)
		r.disk.Untouched(func() { Refused(r, r.v.Stage(), mounter.Unrecognized, "forget") })
	})
}

func TestLateDevice(t *testing.T) {
	eachFS(t, func(r rig) {
		disk := NewFaultyDisk(r)
		r.v.LeadTo(disk.Disk)
		r.v.Up().Fill().Down()
		link := r.v.Context["devicePath"]
		for _, step := range [][2]func(){
			{func() { Must(r, os.RemoveAll(strings.TrimSuffix(link, "/disk"))) }, func() { r.v.LeadTo(disk.Disk) }},
			{func() { disk.Set(ReadsFail) }, func() { disk.Set(Healthy) }},
		} {
			step[0]()
			staged := background(r.v.Stage)
			time.Sleep(300 * time.Millisecond)
			step[1]()
			Must(r, <-staged)
			Must(r, r.v.Publish())
			r.v.ShowsOwnData().Down()
		}
		Must(r, os.Remove(link))
		r.v.Hurried = true
		Refused(r, r.v.Stage(), mounter.DeviceMissing)
	})
}

// dieInMkfs kills the driver after the script has stood in for mkfs.
func (r rig) dieInMkfs(script string) {
	mark := Dir(r) + "/reached"
	r.wrap("mkfs."+r.fs, script+"\ntouch "+mark+"\nexec sleep 100")
	staged := background(r.v.Stage)
	Eventually(r, "mkfs", func() error { return exists(mark) })
	Code(r, r.v.Stage(), codes.Aborted, "(InProgress)")
	Code(r, r.v.Publish(), codes.Aborted)
	r.unwrap()
	Code(r, <-staged, codes.Unavailable)
}

const scribble = `echo half | dd of="$DEVICE" bs=4k seek=2 conv=fsync`

func TestDeathDuringMkfs(t *testing.T) {
	eachFS(t, func(r rig) {
		// mke2fs writes its primary superblock last; mkfs.xfs marks its own as unfinished.
		unfinished := map[string]string{
			"ext4": `dd if=/dev/zero of="$DEVICE" bs=1k seek=1 count=1 conv=fsync`,
			"xfs":  `printf '\1' | dd of="$DEVICE" bs=1 seek=126 conv=fsync`,
		}[r.fs]
		for i, script := range []string{":", scribble, `$REAL "$@"; ` + unfinished, `$REAL "$@"`} {
			r.v = r.node.Volume(string(rune('a'+i)), r.fs, NewDisk(r))
			r.dieInMkfs(script)
			Equal(r, "the new volume", Names(r, r.v.Up().Target), "")
		}
	})
}

func TestIntentCoversOnlyItsOwnDisk(t *testing.T) {
	eachFS(t, func(r rig) {
		r.dieInMkfs(scribble)
		raw := NewDisk(r)
		raw.Poke(8192, []byte("someone's raw data"))
		r.v.LeadTo(raw)
		raw.Untouched(func() { Refused(r, r.v.Stage(), mounter.Unrecognized) })
	})
}

func TestIntentEndsWithAMountElsewhere(t *testing.T) {
	eachFS(t, func(r rig) {
		r.dieInMkfs(`$REAL "$@"`)
		StartNode(r).Volume(r.v.ID, r.fs, r.disk).Up().Fill().Down()
		damaged := r.disk.Clone()
		damaged.Poke(0, make([]byte, 4096))
		r.v.LeadTo(damaged)
		damaged.Untouched(func() { Refused(r, r.v.Stage(), mounter.Unrecognized) })
		r.v.LeadTo(r.disk)
		r.v.Up().ShowsOwnData()
	})
}

func TestMkfsFails(t *testing.T) {
	eachFS(t, func(r rig) {
		r.wrap("mkfs."+r.fs, scribble+"; echo out of luck; exit 1")
		Refused(r, r.v.Stage(), mounter.FormatFailed, "out of luck")
		r.unwrap()
		r.v.Up()
	})
}

func TestTwoVolumesRaceForOneBlankDisk(t *testing.T) {
	eachFS(t, func(r rig) {
		r.wrap("mkfs."+r.fs, `[ "$1" ] && sleep 0.2; exec $REAL "$@"`)
		first, second := background(r.v.Stage), background(r.node.Volume("vol-b", r.fs, r.disk).Stage)
		a, b := <-first, <-second
		if a != nil {
			a, b = b, a
		}
		Must(r, a)
		Refused(r, b, mounter.WrongDisk)
	})
}

func TestFsck(t *testing.T) {
	t.Parallel()
	r := newRig(t, "ext4")
	calls := Dir(t) + "/calls"
	r.wrap("e2fsck", `echo "$1" >>`+calls+`; exec $REAL "$@"`)
	r.v.Up().Fill()
	Shutdown(t, r.v.Target)
	r.v.Down().Up().Down()
	Equal(t, "e2fsck ran for a journal that the kernel replays", exists(calls) == nil, false)

	Run(t, "debugfs", "-w", "-R", "ssv state 3", r.disk.Path)
	r.v.Up().ShowsOwnData().Down()
	Equal(t, "e2fsck's options", Read(t, calls), "-p\n")

	Run(t, "debugfs", "-w", "-R", "clri <2>", r.disk.Path)
	Run(t, "debugfs", "-w", "-R", "ssv state 3", r.disk.Path)
	Refused(t, r.v.Stage(), mounter.RepairFailed, "UNEXPECTED INCONSISTENCY")
	Equal(t, "e2fsck's options", Read(t, calls), "-p\n-p\n")
}

func TestFeaturesAreThoseOfLinux515(t *testing.T) {
	eachFS(t, func(r rig) {
		r.v.Up().Down()
		f, err := os.Open(r.disk.File)
		Must(r, err)
		defer f.Close()
		head := make([]byte, 2048)
		_, err = f.Read(head)
		Must(r, err)
		if r.fs == "xfs" {
			Equal(r, "incompatible features past bigtime", binary.BigEndian.Uint32(head[216:])&^0xF, 0)
		} else {
			Equal(r, "orphan_file", binary.LittleEndian.Uint32(head[1024+0x5C:])&0x1000, 0)
			Equal(r, "incompatible features", binary.LittleEndian.Uint32(head[1024+0x60:]), 0x2C2)
		}
	})
}
