package install

import (
	"cmp"
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// Where a setup has backups saved, and what its plan says of them.

// DefaultBackupDir is where a setup has backups saved, unless it is given a directory, a config or a state directory.
const DefaultBackupDir = "/var/backups/etcd"

// chooseBackupDir returns "" and the reason if there are to be no backups.
func (in *Installer) chooseBackupDir() (dir, whyNot string) {
	if in.BackupDir != "" {
		return in.BackupDir, ""
	} else if in.NoBackups {
		return "", "of --no-backups"
	}
	if dir = DefaultBackupDir; !in.Packaged { // a second gate on the machine gets a directory of its own
		dir = in.StateDir + "-backups"
	}
	fsType := kmount.PlaceOf(dir).FSType
	switch awaited := system.AwaitedMount(kmount.Resolve(dir)); {
	case awaited != "":
		return "", fmt.Sprintf("%s belongs on %s, which is not mounted", dir, awaited)
	case fsType == "tmpfs" || fsType == "ramfs":
		return "", dir + " is in memory, and would not outlive a reboot"
	case blockdev.ShareADisk(deviceUnder(dir), blockdev.NumberAt(in.Device)):
		return "", dir + " is on the same disk as " + in.Device + ", and would be lost with it"
	case losesEncryption(in.Device, dir):
		return "", in.Device + " is encrypted and " + dir + " is not, and a backup holds every Secret"
	}
	return dir, ""
}

// deviceUnder returns the device of the filesystem that holds a path, or would.
func deviceUnder(path string) uint64 {
	place := kmount.PlaceOf(path)
	if unix.Major(place.Device) == 0 && filepath.IsAbs(place.Source) { // btrfs reports a number of its own
		return cmp.Or(blockdev.NumberAt(place.Source), place.Device)
	}
	return place.Device
}

func losesEncryption(device, dir string) bool {
	fromEncrypted, _ := blockdev.Encryption(blockdev.NumberAt(device))
	_, toEncrypted := blockdev.Encryption(deviceUnder(dir))
	return fromEncrypted && !toEncrypted
}

// describeBackups says where backups go, or why there are none.
func (in *Installer) describeBackups(v config.Volume) []string {
	p := v.Backups()
	switch {
	case p.Dir == "" && in.hasConfig():
		return []string{"WARNING: no backups are scheduled. To have some, add backup: {dir: DIRECTORY} to " + in.Config + "."}
	case p.Dir == "":
		return []string{"WARNING: no backups will be scheduled, because " + in.whyNoBackups + ". To have some, name a directory with --backup-dir."}
	}
	text := []string{fmt.Sprintf("A backup, with every Secret, will be saved in %s every %s, and the last %d are kept.", p.Dir, cmp.Or(v.Backup.Every, config.DefaultEvery), p.Keep)}
	if !in.hasConfig() && in.BackupDir == "" {
		text[0] += " For another directory, give --backup-dir; for none, --no-backups."
	}
	if losesEncryption(v.Device, p.Dir) {
		text = append(text, "WARNING: "+v.Device+" is encrypted, and no encryption is seen under "+p.Dir+".")
	}
	if backup.CheckRoom("a snapshot", p.Dir, 0) != nil {
		text = append(text, "WARNING: "+p.Dir+" has too little free space, so backups will fail until you make room.")
	}
	return text
}

// describeOwnSnapshots warns of the snapshots that k3s and RKE2 take themselves.
func describeOwnSnapshots(v config.Volume, s etcd.Settings) []string {
	dir := filepath.Join(filepath.Dir(s.DataDir.Host), "snapshots")
	if _, gated := kmount.Below(v.ResolvedDataDir(), kmount.Resolve(dir)); s.Embedder == "" || !gated {
		return nil
	}
	return []string{fmt.Sprintf("WARNING: by default, %[1]s saves its own snapshots in %[2]s. That is on etcd's disk, so they would be lost with it. "+
		"Put them on another: set etcd-snapshot-dir: /var/backups/%[1]s in /etc/rancher/%[1]s/config.yaml, and restart %[1]s.", s.Embedder, dir)}
}
