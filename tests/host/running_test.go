package host

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// There is one answer to where the member is, and whether it runs.

func TestEtcdWithItsWALElsewhereIsSeen(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	h := NewHost(t, disk)
	wal := []string{"--wal-dir", Dir(t) + "/wal"}
	etcd := StartEtcd(t, h.DataDir, wal...)
	Must(t, etcd.Put("key", "kept"))
	disk.Untouched(func() { h.Fails("adopt etcd-main --wait 0", "InUse", fmt.Sprintf("process %d (etcd)", etcd.Pid)) })
	etcd.Stop()
	h.Do("adopt", "etcd-main")
	StartEtcd(t, h.DataDir, wal...).Expect(t, "key", "kept")
	h.Fails("release etcd-main --wait 0", "InUse")
}

func TestCommandsWaitForThisMemberOnly(t *testing.T) {
	t.Parallel()
	h := NewHost(t, NewDisk(t))
	StartEtcd(t, Dir(t))
	for _, command := range []string{"adopt", "release"} {
		etcd := StartEtcd(t, h.DataDir)
		waiting := Start(t, h.Command(command, "etcd-main"))
		Eventually(t, "the wait", func() error { return Expect(waiting.Log() != "", true) })
		Contains(t, waiting.Log(), "Waiting", fmt.Sprint("process ", etcd.Pid))
		etcd.Stop()
		Equal(t, "the exit code of "+command, waiting.Wait(), 0)
	}
}

func TestNestedMemberIsFollowed(t *testing.T) {
	r := oneFS(t).warning()
	Seed(t, r.DataDir+"/etcd-old", "set aside")
	r.Do("adopt", "etcd-main")
	Must(t, os.Rename(r.DataDir+"/etcd-old", r.DataDir+"/etcd"))
	Run(t, "cp", "-a", r.DataDir+"/etcd", r.DataDir+"/a-backup")
	etcd := StartEtcd(t, r.DataDir+"/etcd")
	Contains(t, r.Says(), "running in etcd; member 8e9e05c52164694d")
	Equal(t, "it warns of a loss", WarnsOfLoss(r.Status()), false)
	etcd.Stop()
	Must(t, os.RemoveAll(r.DataDir+"/etcd"))
	Equal(t, "it warns of a loss", WarnsOfLoss(r.Status()), true)
}

func TestInstallingLeavesANestedEtcdAlone(t *testing.T) {
	t.Parallel()
	h := NewHost(t, NewDisk(t))
	pod := PodWith("v1", h.DataDir, "--data-dir=/var/lib/etcd/default")
	h.Put(pod)
	StartEtcd(t, h.DataDir+"/default").Stop()
	h.Fails("host --once", "DataOnRootDisk")
	Equal(t, "the manifest", h.Entry(), "file of "+pod)
}

func TestConfigFileIsRead(t *testing.T) {
	r := oneFS(t)
	other := r.Dir + "/other"
	r.Put(PodWith("v1", other, "--config-file=/var/lib/etcd/config"))
	r.Do("host", "--once")
	Contains(t, r.Says(), "EtcdUnknown", other+"/config")
	Write(t, other+"/config", "data-dir: /var/lib/etcd/data")
	Contains(t, r.Says(), "Ungated", other+"/data")

	// As under RKE2, the file lies on the volume, and is away with it.
	Write(t, r.DataDir+"/config", "data-dir: /var/lib/etcd")
	r.Put(PodWith("v1", r.DataDir, "--data-dir=/ignored", "--config-file=/var/lib/etcd/config"))
	r.Do("host", "--once")
	Lacks(t, r.Says(), "EtcdUnknown", "Ungated")
	r.Reboot()
	Must(t, os.Remove(r.Device))
	r.Fails("host --once", "DeviceMissing")
	Equal(t, "the manifest", r.Entry(), "absent")
}

func TestRunningEtcdOutranksItsManifest(t *testing.T) {
	r := oneFS(t)
	cmd, url := EtcdCommand("/mnt/live", "--name", "seen")
	// As in a container, it has a path of its own to the volume. As a slave, its namespace lets go of the other tests' mounts.
	contained := exec.Command("unshare", append([]string{"-m", "--propagation=slave", "sh", "-c", `mount --bind "$0" /mnt && exec "$@"`, r.DataDir}, cmd.Args...)...)
	ServeEtcd(t, contained, url)
	Contains(t, r.Says(), "etcd seen keeps its data in "+r.DataDir+"/live, going by the running etcd")
}

func TestWALDirOnTheMountpoint(t *testing.T) {
	r := oneFS(t)
	r.Put(PodWith("v1", r.DataDir, "--data-dir=/var/lib/etcd/db", "--wal-dir=/var/lib/etcd"))
	r.Do("host", "--once")
	Contains(t, r.Says(), "WALOnMount", r.DataDir+"/wal")
}
