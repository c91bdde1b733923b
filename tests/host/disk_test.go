package host

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestRebootWithALateDisk(t *testing.T) {
	eachFS(t, func(r rig) {
		Write(r.t, r.DataDir+"/key", "kept")
		r.Reboot()
		Must(r.t, os.Remove(r.Device))
		Equal(r.t, "before mountgate runs", r.Entry(), "dangling")
		Equal(r.t, "dataDir is sealed", r.sealed(), true)
		r.Fails("host --once", "DeviceMissing")
		Equal(r.t, "the manifest", r.Entry(), "absent")

		r.Start()
		r.untilLogged("DeviceMissing", 1)
		Equal(r.t, "status", r.Status().Refusal.Reason, mounter.DeviceMissing)
		Link(r.t, r.disk.Path, r.Device)
		r.UntilEntry("link to " + r.v1)
		Equal(r.t, "the data", Read(r.t, r.DataDir+"/key"), "kept")
	})
}

func TestSealedBeforeTheDiskEverCame(t *testing.T) {
	t.Parallel()
	r := rig{Host: NewHost(t, nil)}
	r.Fails("host --once", "DeviceMissing")
	Equal(t, "dataDir is sealed", r.sealed(), true)
}

func TestStaleLinkGoesBeforeTheMount(t *testing.T) {
	r := oneFS(t)
	r.Reboot()
	removals := r.removals()
	r.Do("host", "--once")
	Equal(t, "removals", removals(), 1)
	Equal(t, "the manifest", r.Entry(), "link to "+r.v1)
}

func TestFailuresBackOff(t *testing.T) {
	r := oneFS(t)
	r.Reboot()
	Run(t, "debugfs", "-w", "-R", "clri <2>", r.disk.Path)
	r.Start()
	delays := func() string { return fmt.Sprint(regexp.MustCompile(`retryIn="(\w+)"`).FindAllString(r.Log(), -1)) }
	r.untilLogged("The pass failed", 3)
	Contains(t, r.Log(), "MountFailed")
	Contains(t, delays(), `[retryIn="250ms" retryIn="500ms" retryIn="1s"`)
	Equal(t, "the manifest", r.Entry(), "absent")

	// A change of device starts afresh. This one is too small for mkfs.
	Link(t, NewDiskOfSize(t, 1<<20).Path, r.Device)
	r.untilLogged("DiskBlank", 1)
	Equal(t, "the backoff was reset", strings.Count(delays(), "250ms") > 1, true)
	Contains(t, r.Do("forget", "etcd-main"), "start EMPTY")
	r.untilLogged("FormatFailed", 1)
	Equal(t, "the manifest", r.Entry(), "absent")
	Equal(t, "dataDir is sealed", r.sealed(), true)
}

func TestAnotherMembersDisk(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	other := NewHost(t, disk, "    id: node-b/etcd-main")
	other.Do("host", "--once")
	other.Reboot()
	h := NewHost(t, disk)
	disk.Untouched(func() { h.Fails("host --once", "WrongDisk") })
}

// This test is not parallel, because it changes the hostname.
func TestHostnameIsPartOfTheIdentity(t *testing.T) {
	r := newRig(t, "ext4")
	r.Reboot()
	name, _ := os.Hostname()
	Must(t, unix.Sethostname([]byte("renamed")))
	defer func() { Must(t, unix.Sethostname([]byte(name))) }()
	NewHost(t, r.disk).Fails("host --once", "WrongDisk")
	r.Do("host", "--once")
}

func TestDeadDiskIsReplaced(t *testing.T) {
	eachFS(t, func(r rig) {
		r.Args = []string{"--check-interval", "100ms"}
		r.Start()
		container := HoldIn(r.t, r.DataDir)
		Shutdown(r.t, r.DataDir)
		r.UntilEntry("absent")
		blank := NewDisk(r.t)
		Link(r.t, blank.Path, r.Device)
		blank.Untouched(func() { r.untilLogged("DiskBlank", 1) })
		container.Kill()
		r.Do("forget", "etcd-main")
		r.UntilEntry("link to " + r.v1)
		Equal(r.t, "the new dataDir", Names(r.t, r.DataDir), "")
	})
}

func TestDeadFilesystemIsMountedAfresh(t *testing.T) {
	eachFS(t, func(r rig) {
		Write(r.t, r.DataDir+"/key", "kept")
		container := HoldIn(r.t, r.DataDir)
		Shutdown(r.t, r.DataDir)
		r.Start().UntilEntry("absent")
		container.Kill()
		r.UntilEntry("link to " + r.v1)
		Equal(r.t, "the data", Read(r.t, r.DataDir+"/key"), "kept")
	})
}

func TestRebuiltNode(t *testing.T) {
	r := oneFS(t)
	r.Reboot()
	rebuilt := NewHost(t, r.disk)
	rebuilt.Do("host", "--once")
	Equal(t, "the disk holds a manifest", Names(t, rebuilt.Staging+"/mountgate-manifests") != "", true)
	Equal(t, "the manifest", rebuilt.Entry(), "absent")
	Equal(t, "status warns", Warns(rebuilt.Status(), "NoManifest"), true)
}

func TestLostStateKeepsTheLink(t *testing.T) {
	r := oneFS(t)
	r.Reboot()
	Must(t, os.RemoveAll(r.StateDir))
	r.Do("host", "--once")
	Equal(t, "the manifest", r.Entry(), "link to "+r.v1)
}

func TestDaemonEndsAndEtcdRuns(t *testing.T) {
	r := oneFS(t)
	etcd, removals := StartEtcd(t, r.DataDir), r.removals()
	for _, end := range []func(){func() { Equal(t, "the exit code", r.Stop(), 0) }, func() { r.Kill() }} {
		address := fmt.Sprint("127.0.0.1:", Port())
		r.Args = []string{"--metrics-address", address}
		r.Start()
		Eventually(t, "a pass", func() error {
			return Expect(Metric(t, address, `mountgate_volume_state{state="open",volume="etcd-main"}`), 1)
		})
		end()
		Must(t, etcd.Put("k", "v"))
	}
	Equal(t, "removals", removals(), 0)
	Equal(t, "mounts", len(MountsUnder(r.Dir)), 2)
}

func TestMountsLostUnderEtcd(t *testing.T) {
	eachFS(t, func(r rig) {
		// As in a container, etcd has a mount of its own.
		own := Dir(r.t)
		Run(r.t, "mount", "--bind", r.DataDir, own)
		etcd, removals := StartEtcd(r.t, own), r.removals()
		r.Start()
		for _, paths := range [][]string{{r.DataDir}, {r.Staging}, {r.DataDir, r.Staging}} {
			for _, path := range paths {
				Unmount(r.t, path)
			}
			r.untilOpen()
		}
		// Even with its link under /dev gone too.
		r.Reboot()
		Must(r.t, os.Remove(r.Device))
		r.Start()
		r.untilOpen()
		Equal(r.t, "status warns", Warns(r.Status(), "DeviceMoved"), true)
		Equal(r.t, "the manifest", r.Entry(), "link to "+r.v1)
		Equal(r.t, "removals", removals(), 0)
		Must(r.t, etcd.Put("k", "v"))

		// But a restart must not find another disk there.
		NewDisk(r.t).Mkfs("ext4").Mount(r.DataDir)
		r.UntilEntry("absent")
	})
}

func TestManifestWaitsForAllItsVolumes(t *testing.T) {
	r := oneFS(t)
	wal := r.Dir + "/by-id/wal"
	r.Configure(fmt.Sprintf("  - {name: wal, device: %s, dataDir: %s/lib/wal, manifest: %s}", wal, r.Dir, r.Manifest),
		fmt.Sprintf("  - {name: events, device: %s/never, dataDir: %s/lib/events}", r.Dir, r.Dir))
	r.Reboot()
	r.Start()
	r.untilOpen()
	Equal(t, "the manifest", r.Entry(), "absent")
	Link(t, NewDisk(t).Path, wal)
	r.UntilEntry("link to " + r.v1)
	r.Fails("host --once", "events: ", "(DeviceMissing)")
}

func TestPause(t *testing.T) {
	r := oneFS(t)
	r.Do("pause", "etcd-main")
	r.Reboot()
	r.Fails("host --once", "paused")
	Equal(t, "mounts", len(MountsUnder(r.Dir)), 0)
	Equal(t, "the manifest", r.Entry(), "dangling")
	Equal(t, "status warns", Warns(r.Status(), "Paused"), true)
	waiting := Start(t, r.Command("host", "--until-open"))
	r.Do("resume", "etcd-main")
	Equal(t, "the exit code of --until-open", waiting.Wait(), 0)
	Equal(t, "the manifest", r.Entry(), "link to "+r.v1)
}

func TestBadConfigTouchesNothing(t *testing.T) {
	t.Parallel()
	disk := NewDisk(t)
	h := NewHost(t, disk)
	for want, line := range map[string]string{
		`line 6: unknown key "fstyp"`:                "    fstyp: xfs",
		"line 6: device is given twice":              "    device: /dev/x",
		`line 6: invalid fsType "zfs"`:               "    fsType: zfs",
		`line 6: dataDir "b" must be an absolute`:    "  - {name: b, device: /dev/b, dataDir: b}",
		"shares its name with volume etcd-main on l": "  - {name: ETCD-main, device: /dev/b, dataDir: /b}",
		"shares its device":                          "  - {name: b, device: " + disk.Path + ", dataDir: /b}",
		"shares its dataDir":                         "  - {name: b, device: /dev/b, dataDir: " + h.DataDir + "/wal}",
		"it needs a name":                            "  - {name: ../b, device: /dev/b, dataDir: /b}",
		`line 6: unexpected key "volume"`:            "volume: []",
		"limit of 1 MiB":                             strings.Repeat("#\n", 1<<20),
	} {
		h.Configure(line)
		disk.Untouched(func() { h.Fails("host --once", h.Config, want) })
		Equal(t, "what exists", Names(t, h.Dir), "by-id host.yaml kubernetes")
	}
}

func TestConfigAsPeopleTypeIt(t *testing.T) {
	t.Parallel()
	h := NewHost(t, nil, "    fsType: xfs", "    owner: 7:8", "    mountOptions: [noatime]")
	clean, want := Read(t, h.Config), h.Do("host", "--validate")
	for _, text := range []string{
		"\uFEFF" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"# a comment\n\n---\n" + strings.ReplaceAll(clean, "\n", "  # more\n\n") + "---\n",
		strings.NewReplacer("volumes", "Volumes", "dataDir", "DATADIR", "xfs", `"XFS"`, "/etcd\n", "/etcd/\n", "[noatime]", "noatime").Replace(clean),
	} {
		Write(t, h.Config, text)
		Equal(t, "the config as understood", h.Do("host", "--validate"), want)
	}
}
