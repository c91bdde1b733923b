package upkeep

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/host/install"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func moveTo(disk *Disk) []string { return []string{"move", "etcd-main", "--device", disk.Path} }

func isOn(m *Member, disk *Disk) {
	m.T.Helper()
	Contains(m.T, Run(m.T, "findmnt", "-fno", "SOURCE", m.DataDir), disk.Path+"[")
	Equal(m.T, "the gate", m.Status().State, mounter.StateOpen)
}

func TestAClusterOfOneIsMovedUnderItsDaemon(t *testing.T) {
	backups := Dir(t)
	q := quorum(t, QuorumOptions{Size: 1, Prepare: func(m *Member) { m.User, m.Settings = 1234, []string{"    backup: {dir: " + backups + "} # kept"} }})
	a, larger := q.Members[0], NewDiskOfSize(t, 2<<30)
	typed := "\ufeff# by hand\r\n" + strings.ReplaceAll(Read(t, a.Config), "\n", "\r\n") + "    FSUUID: '" + strings.ToUpper(a.Disk.UUID()) + "'\r\n"
	Write(t, a.Config, typed)
	a.Args = []string{"--check-interval=200ms"}
	a.Start()
	a.Do("backup", "etcd-main")
	writer, id := q.StartWriter(), a.Standing(t).Header.MemberID
	writer.UntilMore(t)

	larger.Untouched(func() { ends[install.Moved](a, outcome.DryRun, append(moveTo(larger), "--dry-run")...) })
	report := ends[install.Moved](a, outcome.Done, moveTo(larger)...)
	Equal(t, "the result", report.Result, install.Moved{Device: larger.Path, OldDevice: a.Device})
	Contains(t, strings.Join(report.Summary, "\n"), "every Secret", "blkdiscard -z "+a.Device)
	Equal(t, "the config", Read(t, a.Config), strings.NewReplacer(a.Device, larger.Path, strings.ToUpper(a.Disk.UUID()), larger.UUID()).Replace(typed))
	writer.UntilMore(t)
	q.IsWhole(writer)
	Equal(t, "the member", a.Standing(t).Header.MemberID, id)
	Equal(t, "the old disk is named", Warns(a.Status(), volume.OldDiskKept), true)
	ends[install.Moved](a, outcome.Done, moveTo(larger)...)
	refuses(a, "holds a copy of etcd's data", moveTo(a.Disk)...)

	// With every revision of the last backup compacted away, only its directory tells a member from one that has begun again.
	writer.Stop()
	a.Etcdctl(t, "del", "--prefix", "")
	q.Set("key", "second")
	a.Etcdctl(t, "compact", "--physical", fmt.Sprint(a.Standing(t).Header.Revision))
	Equal(t, "the doubt of a later backup", ends[backup.Result](a, outcome.Done, "backup", "etcd-main").Result.Made.Doubt, "")

	// The daemon has read the old config, and must mount the new disk.
	a.Disk.Erase()
	a.Kubelet.Off()
	Unmount(t, a.DataDir)
	Unmount(t, a.Staging)
	a.Kubelet.On()
	a.Has("key", "second")
	isOn(a, larger)
	Equal(t, "the warnings", Warns(a.Status(), volume.OldDiskKept) || Warns(a.Status(), volume.DeviceMoved), false)
	a.PowerOff()
	a.Boot()
	a.Has("key", "second")
}

func TestAMoveIsRefusedBeforeItTouchesAnything(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	foreign, small, blank := NewDisk(t).Mkfs("ext4"), NewDiskOfSize(t, 64<<20), NewDiskOfSize(t, 1<<30)
	foreign.Untouched(func() { refuses(a, "Name a blank disk", moveTo(foreign)...) })
	small.Untouched(func() { refuses(a, "Name a larger disk", moveTo(small)...) })
	refuses(a, "Name a blank disk", moveTo(b.Disk)...)
	refuses(a, "Name a blank disk", "move", "etcd-main", "--device", "/dev/null")
	ends[install.Moved](a, outcome.WrongCall, "move", "etcd-main")
	Run(t, "chattr", "+i", a.Config)
	refuses(a, "cannot be given the new disk", moveTo(blank)...)
	Run(t, "chattr", "-i", a.Config)
	typed := Read(t, a.Config)
	Write(t, a.Config, strings.Replace(typed, a.Device, blank.Path, 1))
	refuses(a, "but the data is on "+a.Disk.Path, moveTo(blank)...)
	Write(t, a.Config, typed)
	b.Wipe()
	q.Set("key", "second")
	refuses(a, "does not serve", moveTo(blank)...)
	refuses(b, "nothing to copy", moveTo(blank)...)
	Equal(t, "the new disk's signature", exec.Command("blkid", "-p", blank.Path).Run() != nil, true)
}

// halfMoved has the move fail at its last step, with both copies whole.
func halfMoved(a *Member, to *Disk) {
	blocker := filepath.Join(filepath.Dir(a.Config), "."+filepath.Base(a.Config)+".new")
	Must(a.T, os.MkdirAll(blocker+"/in the way", 0o755))
	ends[install.Moved](a, outcome.Unfinished, moveTo(to)...)
	Must(a.T, os.RemoveAll(blocker))
	isHeld(a, volume.MoveUnfinished)
}

func TestAnUnfinishedMoveIsGivenUpIfTheNewDiskDies(t *testing.T) {
	a := quorum(t, QuorumOptions{Size: 1}).Members[0]
	to := NewDiskOfSize(t, 1<<30)
	halfMoved(a, to)
	a.PowerOff()
	to.Erase()
	a.Boot()
	Contains(t, ends[install.Moved](a, outcome.Refused, "move", "etcd-main").Error.Commands[0], "--device "+a.Device)
	ends[install.Moved](a, outcome.Done, "move", "etcd-main", "--device", a.Device)
	a.Has("key", "first")
	isOn(a, a.Disk)
}

func TestNoDiskThatAMoveMayNeedIsOfferedForErasure(t *testing.T) {
	a := quorum(t, QuorumOptions{Size: 1}).Members[0]
	to := NewDiskOfSize(t, 1<<30)
	halfMoved(a, to)
	ends[install.Moved](a, outcome.Done, "move", "etcd-main", "--device", a.Device)
	Run(t, "sh", "-c", words.Erase(to.Path))
	ends[install.Moved](a, outcome.Done, moveTo(to)...)
	Contains(t, a.Says(), words.Erase(a.Device))
	Equal(t, "the disk in use is erased", exec.Command("sh", "-c", words.Erase(to.Path)).Run() == nil, false)
	halfMoved(a, NewDiskOfSize(t, 1<<30))
	Lacks(t, a.Says(), "blkdiscard")
}

func TestAnUnfinishedMoveLosesNoWriteThatWasMadeByHand(t *testing.T) {
	a := quorum(t, QuorumOptions{Size: 1}).Members[0]
	to := NewDiskOfSize(t, 1<<30)
	halfMoved(a, to)
	a.Disk.With(func(root string) {
		Run(t, "chattr", "-i", root+"/data")
		etcd := ServeEtcd(t, exec.Command("etcd", EtcdArgs(a.Name, root+"/data", a.URL, a.PeerURL)...), a.URL)
		Must(t, etcd.Put("key", "by hand"))
		etcd.Stop()
	})
	advised := ends[install.Moved](a, outcome.Unfinished, "move", "etcd-main").Error.Commands[0]
	ends[install.Moved](a, outcome.Done, strings.Fields(advised)[1:]...)
	a.Has("key", "by hand")
}
