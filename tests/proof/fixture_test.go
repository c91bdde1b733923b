package proof

import (
	"path/filepath"
	"testing"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// TestReleasedFormatsOpen takes up a node that an earlier release left in the
// middle of its work. Never regenerate a fixture: add one for each new version.
//
// Each archive is a node's /mnt: the state directory, the disks of the CSI
// volumes "ext4" and "xfs", the pool volume "pool", an adopted disk, and the
// host volume etcd-main with its config and its manifest withdrawn.
func TestReleasedFormatsOpen(t *testing.T) {
	archives, _ := filepath.Glob("testdata/format-v*.tar.gz")
	Equal(t, "there are fixtures", len(archives) > 0, true)
	for _, archive := range archives {
		t.Run(filepath.Base(archive), func(t *testing.T) {
			dir := Dir(t)
			Run(t, "tar", "-xSf", archive, "-C", dir)
			Run(t, "mount", "--bind", dir, "/mnt")
			t.Cleanup(func() { UnmountUnder("/mnt") })
			n := NewNode(t)
			n.StateDir = dir + "/state"
			n.Restart()
			for _, id := range []string{"ext4", "xfs", "adopted"} {
				v := n.Volume(id, "", NewDisk(t))
				Refused(t, v.Stage(), mounter.DiskBlank)
				v.LeadTo(DiskOf(t, dir+"/"+id+".img"))
				status := v.Up().ShowsOwnData().Status()
				Equal(t, "a warning about the record", Warns(status, mounter.RecordDamaged) || Warns(status, mounter.Rollback), false)
				v.Down()
				if id != "adopted" {
					StartNode(t).Volume(id, "", DiskOf(t, dir+"/"+id+".img")).Up().ShowsOwnData().Down()
				}
			}
			pooled, err := n.Create("pool", "", 16<<20, nil)
			Must(t, err)
			pooled.Up().ShowsOwnData().Down()

			h := &Host{T: t, Config: "/mnt/host.yaml", StateDir: "/mnt/state", Manifest: "/mnt/manifests/etcd.yaml"}
			Link(t, DiskOf(t, dir+"/host.img").Path, "/mnt/disk")
			h.Do("host", "--once")
			Equal(t, "the manifest", h.Entry(), "link to "+Pod("v1", "/mnt/etcd"))
			Equal(t, "the data", Read(t, "/mnt/etcd/whose"), "etcd-main")
		})
	}
}
