package setup

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/backup"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// schedules reports whether a plan's config has a schedule.
func schedules(plan string) bool { return strings.Contains(plan, "keep: 24") }

func TestSetupSchedulesBackups(t *testing.T) {
	m := quorum(t, QuorumOptions{Ungated: true, Size: 1}).Members[0]
	dir := m.StateDir + "-backups"
	Contains(t, m.Do(m.Setup()...), "will be saved in "+dir, "--no-backups")
	m.Start()
	Eventually(t, "the first backup", func() error {
		files, _ := filepath.Glob(dir + "/*.db")
		return Expect(len(files), 1)
	})
	Equal(t, "the warning", Warns(m.Status(), backup.NoSchedule), false)
	m.Fails(strings.Join(m.Setup("--no-backups"), " "), dir, "Nothing was changed")
	m.Stop()
	m.Wipe()
	m.Do("restore", "etcd-main", "--yes")
	m.Has("key", "first")
}

func TestSetupIsToldToScheduleNone(t *testing.T) {
	m := quorum(t, QuorumOptions{Ungated: true, Size: 1}).Members[0]
	m.Fails(strings.Join(m.Setup("--no-backups", "--backup-dir", Dir(t)), " "), "no-backups")
	Equal(t, "a schedule", schedules(m.Do(m.Setup("--no-backups")...)), false)
	Equal(t, "the warning", Warns(m.Status(), backup.NoSchedule), true)
	Contains(t, Run(t, Binary(), "status", "--check", "--state-dir", m.StateDir), "OK")
}

func numberOf(t *testing.T, disk *Disk) string {
	var st unix.Stat_t
	Must(t, unix.Stat(disk.Path, &st))
	return fmt.Sprint(unix.Major(st.Rdev), ":", unix.Minor(st.Rdev))
}

// mapping is a device-mapper device, as sysfs shows it.
type mapping struct{ number, uuid, on string }

// planWith returns the plan of a setup that sees these mappings in sysfs. A kernel may have no device-mapper.
func planWith(t *testing.T, m *Member, mappings []mapping, flags ...string) string {
	block := Dir(t)
	for _, d := range mappings {
		Write(t, block+"/"+d.number+"/dm/uuid", d.uuid+"\n")
		Write(t, block+"/"+d.number+"/slaves/lower/dev", d.on+"\n")
	}
	entries, err := os.ReadDir("/sys/dev/block")
	Must(t, err)
	for _, e := range entries {
		target, _ := filepath.EvalSymlinks("/sys/dev/block/" + e.Name())
		if fake := block + "/" + e.Name(); !isThere(fake) {
			_ = os.Symlink(target, fake) // another test's partition may be gone by now
		}
	}
	setup := m.Command(m.Setup(append(flags, "--dry-run")...)...).Args
	return Run(t, "unshare", append([]string{"--mount", "sh", "-c", `mount --bind "$0" /sys/dev/block && exec "$@"`, block}, setup...)...)
}

func TestWhereSetupSchedulesNoBackups(t *testing.T) {
	m := quorum(t, QuorumOptions{Ungated: true, Size: 1}).Members[0]
	root, rootDir := NewDisk(t).Mkfs("ext4"), Dir(t)
	root.Mount(rootDir)
	m.StateDir = rootDir + "/state"
	etcds, roots := numberOf(t, m.Disk), numberOf(t, root)
	luks := mapping{etcds, "CRYPT-LUKS2-1-etcd", "4000:1"}
	for name, c := range map[string]struct {
		mappings []mapping
		flags    []string
		want     bool
	}{
		"plain disks":                {nil, nil, true},
		"from LUKS to a plain disk":  {[]mapping{luks}, nil, false},
		"from LVM on LUKS":           {[]mapping{{etcds, "LVM-1", "4000:2"}, {"4000:2", "CRYPT-LUKS2-1-pv", "4000:1"}}, nil, false},
		"from LUKS, as told":         {[]mapping{luks}, []string{"--backup-dir", m.StateDir + "-backups"}, true},
		"from LUKS to LUKS":          {[]mapping{luks, {roots, "CRYPT-LUKS1-2-root", "4000:3"}}, nil, true},
		"from LUKS to dm-integrity":  {[]mapping{luks, {roots, "CRYPT-INTEGRITY-root", "4000:3"}}, nil, false},
		"two volumes of a single PV": {[]mapping{{etcds, "LVM-1", "4000:1"}, {roots, "LVM-2", "4000:1"}}, nil, false},
	} {
		plan := planWith(t, m, c.mappings, c.flags...)
		Equal(t, "a schedule for "+name, schedules(plan), c.want)
		Equal(t, "a warning for "+name, strings.Contains(plan, "no backups will be scheduled"), !c.want)
	}

	_, parts := NewPartitionedDisk(t, "16M", "")
	parts[0].Mkfs("ext4").Mount(rootDir)
	Link(t, parts[1].Path, m.Device)
	plan, _ := m.Try(m.Setup("--dry-run")...)
	Equal(t, "a schedule on another partition: "+plan, schedules(plan), false)
	m.Fails(strings.Join(m.Setup("--backup-dir", rootDir+"/backups"), " "), "on etcd's own disk")
}

// This changes /etc, so it runs alone.
func TestABackupWaitsForAMountOfFstab(t *testing.T) {
	m, share := NewQuorum(t, QuorumOptions{Size: 1}).Members[0], Dir(t)
	Write(t, "/etc/fstab", "server:/backups "+share+" nfs defaults 0 0\n")
	defer Write(t, "/etc/fstab", "")
	m.Fails("backup etcd-main --to "+share+"/etcd", "/etc/fstab")
	Equal(t, "on the disk underneath", Names(t, share), "")
	NewDisk(t).Mkfs("ext4").Mount(share)
	m.Do("backup", "etcd-main", "--to", share+"/etcd")
}
