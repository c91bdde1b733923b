package host

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containerd/continuity/sysx"
	"golang.org/x/sys/unix"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// No command fails halfway for what it could have checked, and none loses anything.

func TestReleaseSetsHiddenFilesAside(t *testing.T) {
	t.Parallel()
	h := NewHost(t, NewDisk(t))
	Write(t, h.DataDir+"/stray", "hidden")
	h.Do("host", "--once")
	WriteMember(t, h.DataDir, "mine")
	Contains(t, h.Says(), "HiddenFiles", "stray")
	h.Do("release", "etcd-main")
	Equal(t, "dataDir", Names(t, h.DataDir)+" "+MemberIn(h.DataDir), "member mine")
	kept, _ := filepath.Glob(h.DataDir + ".hidden-*")
	Equal(t, "the stray file", Read(t, kept[0]+"/stray"), "hidden")
	Contains(t, h.Says(), kept[0])
}

func TestReleaseChecksEverythingFirst(t *testing.T) {
	t.Parallel()
	h := NewHost(t, NewDisk(t))
	NewDiskOfSize(t, 16<<20).Mkfs("ext4").Mount(filepath.Dir(h.DataDir))
	pod := Pod("v1", h.DataDir)
	h.Put(pod)
	h.Do("host", "--once")
	WriteMember(t, h.DataDir, "mine")
	refuses := func(why string) {
		t.Helper()
		h.Fails("release etcd-main", why)
		Equal(t, "the manifest", h.Entry(), "link to "+pod)
		Equal(t, "the gate", h.Status().State, "open")
	}
	shell := exec.Command("sleep", "600")
	shell.Dir = h.DataDir
	sleeper := Start(t, shell)
	refuses("working directory")
	sleeper.Kill()
	Write(t, h.DataDir+"/big", string(make([]byte, 20<<20)))
	refuses("not enough space")
	Must(t, os.Remove(h.DataDir+"/big"))

	// What holds only the old disk is no reason to keep etcd down.
	HoldIn(t, h.Staging)
	Contains(t, h.Do("release", "etcd-main"), "do not detach it yet")
	Equal(t, "the manifest", h.Entry(), "file of "+pod)
}

func TestCopyThatFailsLeavesEtcdAsItWas(t *testing.T) {
	t.Parallel()
	h := NewHost(t, NewDisk(t))
	pod := Pod("v1", h.DataDir)
	h.Put(pod)
	WriteMember(t, h.DataDir, "mine")
	Write(t, h.DataDir+"/unreadable", "x")
	out, err := FailingOpens(h.Command("adopt", "etcd-main"), h.DataDir+"/unreadable").CombinedOutput()
	Contains(t, fmt.Sprint(string(out), err), "copy the data", "too many open files")
	Equal(t, "the manifest", h.Entry(), "file of "+pod)
	h.Fails("host --once", "DataOnRootDisk")
	h.Do("adopt", "etcd-main")
	Equal(t, "the member", MemberIn(h.DataDir), "mine")
}

func TestLastEditOfTheManifestWins(t *testing.T) {
	r := oneFS(t)
	r.Start()
	random := rand.New(rand.NewPCG(1, 1))
	for round := range 12 {
		want := r.v1
		// Around the moment at which the daemon takes the file in.
		for i := range 6 {
			line := fmt.Sprint("# ", round, "-", i)
			edit := []string{`sed -i "\$a $1" "$0"`, `echo "$1" >>"$0"`}[random.IntN(2)]
			Run(t, "sh", "-c", edit, r.Manifest, line)
			want += line + "\n"
			time.Sleep(time.Duration(45_000+random.IntN(15_000)) * time.Microsecond)
		}
		r.UntilEntry("link to " + want)
		r.Put(r.v1)
	}
}

// The edit comes after the daemon's last look at the manifest, and before its rename.
func TestEditAtTheLastMomentWins(t *testing.T) {
	t.Parallel()
	for _, edit := range []string{`sed -i '$a # late' "$0"`, `echo '# late' >>"$0"`} {
		r := newRig(t, "ext4")
		v2 := Pod("v2", r.DataDir)
		r.Put(v2)
		slow := []string{"-f", "-o", "/dev/null", "-P", filepath.Dir(r.Manifest) + "/.etcd.yaml.new", "-e", "trace=/rename", "-e", "inject=/rename:delay_enter=1s"}
		once := Start(t, exec.Command("strace", append(slow, r.Command("host", "--once").Args...)...))
		Eventually(t, "the rename", func() error { return unix.Access(filepath.Dir(r.Manifest)+"/.etcd.yaml.old", unix.F_OK) })
		time.Sleep(100 * time.Millisecond)
		Run(t, "sh", "-c", edit, r.Manifest)
		once.Wait()
		r.Do("host", "--until-open")
		Equal(t, "the manifest", r.Entry(), "link to "+v2+"# late\n")
	}
}

func TestReleaseKeepsAnUnseenEdit(t *testing.T) {
	r := oneFS(t)
	v2 := Pod("v2", r.DataDir)
	Write(t, r.Manifest, v2)
	Must(t, os.Remove(r.Manifest))
	r.Do("release", "etcd-main")
	Equal(t, "the manifest", r.Entry(), "file of "+v2)
}

func TestAttributesGoWithTheData(t *testing.T) {
	t.Parallel()
	const label = "system_u:object_r:container_file_t:s0\x00"
	has := func(path, name, want string) {
		t.Helper()
		got, _ := sysx.Getxattr(path, name)
		Equal(t, name+" of "+path, string(got), want)
	}
	h := NewHost(t, NewDisk(t))
	WriteMember(t, h.DataDir, "mine")
	db := h.DataDir + "/member/snap/db"
	Must(t, errors.Join(sysx.Setxattr(db, "security.selinux", []byte(label), 0), sysx.Setxattr(h.DataDir, "user.note", []byte("x"), 0)))
	for _, command := range []string{"adopt", "release"} {
		h.Do(command, "etcd-main")
		has(db, "security.selinux", label)
		has(h.DataDir, "user.note", "x")
	}

	fresh := NewHost(t, NewDisk(t))
	Must(t, errors.Join(os.MkdirAll(fresh.DataDir, 0o755), sysx.Setxattr(fresh.DataDir, "security.selinux", []byte(label), 0)))
	fresh.Do("host", "--once")
	has(fresh.DataDir, "security.selinux", label)

	sunk := NewHost(t, NewDisk(t).Mkfs("xfs").With(func(root string) {
		WriteMember(t, root, "mine")
		Must(t, sysx.Setxattr(root, "security.selinux", []byte(label), 0))
	}))
	sunk.Do("adopt", "etcd-main")
	has(sunk.DataDir, "security.selinux", label)
}

func TestQuestionHoldsNoLock(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"release", "adopt", "forget"} {
		r := newRig(t, "ext4")
		if command == "forget" {
			r.Reboot()
		}
		asking, answer := Ask(t, r.Command(command, "etcd-main"))
		r.Reboot()
		repair := Start(t, r.Command("host", "--once"))
		Eventually(t, "a pass beside the question", func() error { return Expect(repair.Alive(), false) })
		Equal(t, "its exit code", repair.Wait(), 0)

		// The answer is to a plan that no longer holds.
		WriteMember(t, r.DataDir, strings.Repeat("x", 1<<20))
		answer("y")
		Eventually(t, "a refusal, or a new question", func() error {
			return Expect(!asking.Alive() || strings.Count(asking.Log(), "[y/N]") == 2, true)
		})
		answer("n")
		Equal(t, "the exit code of "+command, asking.Wait(), 69)
		Equal(t, "the gate", r.Status().State, "open")
	}
}
