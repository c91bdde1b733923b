package set

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/statefulset"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// withFullBackupClaim returns the pod of a set of one. Its claim has a backup, and no room for anything else.
func withFullBackupClaim(s *Set) (p *SetPod, filler string) {
	t, p := s.T, withKey(s, 1).Pods[0]
	p.Kill()
	Must(t, unix.Mount("tmpfs", p.BackupDir, "tmpfs", 0, "size=32m,mode=0777"))
	t.Cleanup(func() { _ = unix.Unmount(p.BackupDir, unix.MNT_DETACH) })
	p.Start().PlanRestore()
	filler = p.BackupDir + "/filler"
	Equal(t, "the claim is full", errors.Is(os.WriteFile(filler, make([]byte, 32<<20), 0o600), unix.ENOSPC), true)
	return p, filler
}

func TestAnExportOnAFullClaimNamesTheFixOfAPod(t *testing.T) {
	p, filler := withFullBackupClaim(newSet(t))
	export := func() (string, error) {
		out, err := exec.Command(Binary(), "history", "export", "--socket="+p.Socket, "--out="+statefulset.ExportName(p.Name, false)).CombinedOutput()
		return string(out), err
	}
	said, err := export()
	Contains(t, fmt.Sprint(said, err), "no space left", "Raise the storage request", "--pod", "exit status")
	Lacks(t, said, "another directory", "--out")
	Must(t, os.Remove(filler))
	_, err = export()
	Must(t, err)
}

func TestASurvivorWhoseEtcdCannotRunIsNotSavedInPart(t *testing.T) {
	s := newSet(t)
	p, filler := withFullBackupClaim(s)
	p.Kill()
	s.Program = "false"
	p.Start().UntilWarned(statefulset.EtcdExited)
	before := Names(t, p.BackupDir)
	_, err := Call[statefulset.Survivor](p, statefulset.CallSurvivor, statefulset.ExportName(p.Name, true))
	Contains(t, fmt.Sprint(err), "Raise the storage request")
	Equal(t, "the claim's files", Names(t, p.BackupDir), before)
	Must(t, os.Remove(filler))
	p.PlanToGoOn()
}
