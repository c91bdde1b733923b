package host

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestKubeadmUpgradeAndRollback(t *testing.T) {
	r := oneFS(t)
	r.Start()
	v2, backup := Pod("v2", r.DataDir), r.Dir+"/backup.yaml"
	Must(t, os.Rename(r.Manifest, backup))
	removals := r.removals()
	r.Put(v2)
	r.UntilEntry("link to " + v2)

	Must(t, os.Rename(backup, r.Manifest))
	r.Do("host", "--once")
	Equal(t, "after the rollback", r.Entry(), "link to "+r.v1)
	Equal(t, "removals", removals(), 0)
	r.Reboot()
	r.Do("host", "--once")
	Equal(t, "after a reboot", r.Entry(), "link to "+r.v1)
}

func TestEditThroughTheLink(t *testing.T) {
	r := oneFS(t)
	old, _ := os.Readlink(r.Manifest)
	v2 := Pod("v2", r.DataDir)
	Write(t, r.Manifest, v2)
	r.Do("host", "--until-open")
	Equal(t, "the manifest", r.Entry(), "link to "+v2)
	Equal(t, "the old version's file", Read(t, old), r.v1)
	Equal(t, "the node's copy", Read(t, r.StateDir+"/host/etcd-main.yaml"), v2)
}

func TestHalfWrittenManifestIsLeftAlone(t *testing.T) {
	r := oneFS(t)
	Must(t, os.Remove(r.Manifest))
	f, err := os.Create(r.Manifest)
	Must(t, err)
	_, err = f.WriteString(r.v1[:40])
	Must(t, err)
	r.Fails("host --once", "still being written")
	r.Start()
	_, err = f.WriteString(r.v1[40:])
	Must(t, err)
	Must(t, f.Close())
	r.UntilEntry("link to " + r.v1)
}

func TestNewManifestWhileTheDiskIsAway(t *testing.T) {
	r := oneFS(t)
	r.Reboot()
	Must(t, os.Remove(r.Device))
	r.Start().UntilEntry("absent")
	v2 := Pod("v2", r.DataDir)
	r.Put(v2)
	r.UntilEntry("absent")
	Link(t, r.disk.Path, r.Device)
	r.UntilEntry("link to " + v2)
}

func TestManifestMovedAway(t *testing.T) {
	r := oneFS(t)
	away := r.Dir + "/etcd.yaml"
	Must(t, os.Rename(r.Manifest, away))
	r.Do("host", "--once")
	r.Reboot()
	r.Do("host", "--once")
	Equal(t, "the manifest", r.Entry(), "absent")
	Equal(t, "status warns", Warns(r.Status(), "NoManifest"), true)
	Must(t, os.Rename(away, r.Manifest))
	r.Do("host", "--once")
	Equal(t, "moved back", r.Entry(), "link to "+r.v1)
}

func TestManifestPointedOutside(t *testing.T) {
	r := oneFS(t)
	Equal(t, "status warns of a gated manifest", Warns(r.Status(), "Ungated"), false)
	address, outside := fmt.Sprint("127.0.0.1:", Port()), Pod("v1", r.DataDir+"-from-backup")
	r.Args = []string{"--metrics-address", address}
	r.Put(outside)
	r.Start().UntilEntry("link to " + outside)
	Equal(t, "status warns", Warns(r.Status(), "Ungated"), true)
	Eventually(t, "the alert's series", func() error {
		return Expect(Metric(t, address, `mountgate_volume_warning{reason="Ungated",volume="etcd-main"}`), 1)
	})
	// That etcd runs without our disk, too.
	r.Reboot()
	Must(t, os.Remove(r.Device))
	r.Fails("host --once", "DeviceMissing")
	Equal(t, "the manifest", r.Entry(), "file of "+outside)
}

func TestBackupCopyInTheDirectory(t *testing.T) {
	r := oneFS(t)
	dir := filepath.Dir(r.Manifest)
	Write(t, dir+"/.etcd.yaml.swp", r.v1)
	Write(t, dir+"/kube-apiserver.yaml", "kind: Pod\nmetadata: {name: kube-apiserver}\n")
	Equal(t, "status warns of other files", Warns(r.Status(), "StrayManifest"), false)
	Write(t, r.Manifest+".bak", r.v1)
	out, err := CLI(r.StateDir, "status")
	Must(t, err)
	Contains(t, out, "StrayManifest", "etcd.yaml.bak, ungated")
}

func TestResetAndRestoreAreNotBlocked(t *testing.T) {
	r := oneFS(t).warning()
	r.Start()
	etcd, snapshot := StartEtcd(t, r.DataDir), r.Dir+"/snapshot.db"
	Must(t, etcd.Put("k", "saved"))
	Run(t, "etcdctl", "--endpoints", etcd.URL, "snapshot", "save", snapshot)
	etcd.Kill()

	// What kubeadm reset does.
	Must(t, os.Remove(r.Manifest))
	Must(t, os.RemoveAll(r.DataDir+"/member"))
	r.Do("host", "--once")
	Equal(t, "the manifest", r.Entry(), "absent")
	Equal(t, "dataDir", Names(t, r.DataDir), "")

	Run(t, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", r.DataDir+"/restored")
	Must(t, os.Rename(r.DataDir+"/restored/member", r.DataDir+"/member"))
	r.Put(r.v1)
	r.UntilEntry("link to " + r.v1)
	StartEtcd(t, r.DataDir).Expect(t, "k", "saved")
}

func TestUnseenChangesSurviveAReboot(t *testing.T) {
	r := oneFS(t)
	v2, v3, backup := Pod("v2", r.DataDir), Pod("v3", r.DataDir), r.Dir+"/backup.yaml"
	Write(t, r.Manifest, v2)
	r.Reboot()
	r.Do("host", "--once")
	Equal(t, "an edit through the link", r.Entry(), "link to "+v2)

	Must(t, os.Rename(r.Manifest, backup))
	r.Put(v3)
	r.Do("host", "--once")
	Must(t, os.Rename(backup, r.Manifest))
	r.Reboot()
	r.Do("host", "--once")
	Equal(t, "a rollback", r.Entry(), "link to "+v2)
}

func TestOperatorsManifestSupersedesAWithdrawnOne(t *testing.T) {
	r := oneFS(t)
	r.Reboot()
	Must(t, os.Remove(r.Device))
	r.Fails("host --once")
	r.Put(Pod("v1", r.Dir+"/restored"))
	r.Fails("host --once")
	Must(t, os.Remove(r.Manifest))
	Link(t, r.disk.Path, r.Device)
	r.Do("host", "--once")
	Equal(t, "the manifest", r.Entry(), "absent")
}

func TestChangedDataDir(t *testing.T) {
	r := oneFS(t)
	old := r
	Write(t, r.DataDir+"/key", "kept")
	old.Host = new(*r.Host)
	r.DataDir += "-new"
	r.Configure()
	r.Reboot()
	r.Fails("host --once", "still uses")
	Equal(t, "the old dataDir is sealed", old.sealed(), true)
	r.Put(Pod("v1", r.DataDir))
	r.Do("host", "--once")
	Equal(t, "the data", Read(t, r.DataDir+"/key"), "kept")
}
