package upkeep

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure/leftovers"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestCleanWaitsForAHealthyMemberAndANewerBackupThatRestores(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, c := q.Three()
	Equal(t, "the items", len(ends[leftovers.Result](a, outcome.Done, "clean").Result.Items), 0)
	a.Backup()
	a.Do("rejoin", "etcd-main", "--yes")
	mine := []string{a.DataDir + "/member.set-aside-mine/file", a.DataDir + ".hidden-by-mountgate-20300102T030405/file"}
	for _, path := range mine {
		Write(t, path, "no backup has this")
	}
	refused := ends[leftovers.Result](a, outcome.Refused, "clean")
	Equal(t, "the cure", fmt.Sprint(len(refused.Result.Items), refused.Error.Commands), "1 [mountgate backup etcd-main --to DIRECTORY]")
	old := refused.Result.Items[0].Path

	file := a.Backup()
	saved := Read(t, file)
	Write(t, file, saved[:len(saved)-1]+string([]byte{^saved[len(saved)-1]}))
	refuses(a, "does not restore", "clean")
	Write(t, file, saved)
	b.Kubelet.Off()
	c.Kubelet.Off()
	refuses(a, "not healthy", "clean")
	b.Kubelet.On()
	a.Has("key", "first")
	ends[leftovers.Result](a, outcome.DryRun, "clean", "--dry-run")
	Equal(t, "the old data is there", paths.IsThere(old+"/snap/db"), true)

	Equal(t, "the proof", ends[leftovers.Result](a, outcome.Done, "clean", "etcd-main").Result.Proved, file)
	Equal(t, "the old data, and the operator's files", fmt.Sprint(paths.IsThere(old), paths.IsThere(mine[0]), paths.IsThere(mine[1])), "false true true")
	Equal(t, "beside the backup", Names(t, filepath.Dir(file)), filepath.Base(file))
	Equal(t, "a warning", Warns(a.Status(), volume.OriginalKept), false)
}

func TestCleanSavesItsOwnBackupAfterASetup(t *testing.T) {
	a := quorum(t, QuorumOptions{Size: 1, Ungated: true}).Members[0]
	a.Do(a.Setup("--backup-dir", Dir(t))...)
	done := ends[leftovers.Result](a, outcome.Done, "clean").Result
	Equal(t, "the original is deleted", len(done.Items) == 1 && done.Items[0].Deleted, true)
	Equal(t, "beside dataDir", Names(t, filepath.Dir(a.DataDir)), "etcd")
	a.Has("key", "first")
}

func TestCleanChecksItsRoomBeforeItAsks(t *testing.T) {
	a, dir := quorum(t, QuorumOptions{Size: 1, Ungated: true}).Members[0], Dir(t)
	Run(t, "mount", "-t", "tmpfs", "-o", "size=100m", "tmpfs", dir)
	t.Cleanup(func() { UnmountUnder(dir) })
	a.Do(a.Setup("--no-backups")...)
	a.Settings = []string{"    backup: {dir: " + dir + "}"}
	a.Reconfigure()
	refusedUnasked := func(what string) {
		t.Helper()
		refused := ends[leftovers.Result](a, outcome.Refused, "clean")
		Contains(t, refused.Error.Message, "not enough space for "+what, "--to DIRECTORY")
		Equal(t, "the lines of the plan", len(refused.Plan), 0)
	}
	refusedUnasked("a new backup and its trial restore")
	Equal(t, "the backups", Names(t, dir), "")
	a.Do("backup", "etcd-main")
	refusedUnasked("a trial restore")
	a.Backup()
	ends[leftovers.Result](a, outcome.Done, "clean")
}
