package install

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/record"
)

// SetupName is the volume that a setup makes.
const SetupName = "etcd-main"

// Options are the operator's choices.
type Options struct {
	// Device may be empty if the config has the volume called Name.
	Device, Name     string
	Manifest, Unit   string
	BackupDir        string
	NoBackups        bool
	Config, StateDir string
	// Packaged means that those two are where the package's units look for them.
	Packaged bool
	Timeout  time.Duration
}

// proposal is the config that a setup writes.
type proposal struct {
	Name     string `yaml:"name"`
	Device   string `yaml:"device"`
	DataDir  string `yaml:"dataDir"`
	Manifest string `yaml:"manifest,omitempty"`
	OnLoss   string `yaml:"onLoss"`
	Owner    string `yaml:"owner,omitempty"`
	Backup   struct {
		Dir   string `yaml:"dir"`
		Every string `yaml:"every"`
		Keep  int    `yaml:"keep"`
	} `yaml:"backup,omitempty"`
}

func (in *Installer) propose() ([]config.Volume, error) {
	found, err := Discover(in.Manifest, in.Unit)
	if err != nil {
		return nil, err
	} else if blockdev.NumberAt(in.Device) == 0 {
		return nil, fmt.Errorf("%s is no disk; to list the usable ones, run: mountgate setup", in.Device)
	}
	p := proposal{Name: SetupName, Device: blockdev.StableName(in.Device), Manifest: found.Manifest, OnLoss: string(record.Hold)}
	if p.DataDir, err = found.gatedDir(in.Device, in.StateDir); err != nil {
		return nil, err
	}
	// A copy keeps its owners. A new member needs a directory that it can write to.
	if uid, gid, known := found.Owner(); known && uid != 0 && found.isEmpty() {
		p.Owner = fmt.Sprint(uid, ":", gid)
	}
	if p.Backup.Dir, in.whyNoBackups = in.chooseBackupDir(); p.Backup.Dir != "" {
		p.Backup.Every, p.Backup.Keep = config.DefaultEvery, config.DefaultKeep
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(struct{ Volumes []proposal }{[]proposal{p}}); err != nil {
		return nil, err
	}
	in.proposed, in.Unit = text.Bytes(), found.Unit
	volumes, err := config.Parse(in.proposed, in.StateDir)
	if err != nil {
		return nil, fmt.Errorf("this config would not work: %w\n%s", err, in.proposed)
	}
	return volumes, nil
}

func (in *Installer) choose(volumes []config.Volume) (config.Volume, error) {
	i := slices.IndexFunc(volumes, func(v config.Volume) bool {
		isDevice := v.Device == in.Device || blockdev.NumberAt(in.Device) != 0 && blockdev.NumberAt(v.Device) == blockdev.NumberAt(in.Device)
		return (in.Device == "" || isDevice) && (in.Name == "" || v.Name == in.Name)
	})
	if i < 0 {
		return config.Volume{}, fmt.Errorf("this node has its disk: %s puts volume %s on %s. Nothing was changed. If that disk works, run: mountgate move %[2]s --device DISK. If it is dead, put the new one's name in the config as device, restart mountgate, and run: mountgate rejoin %[2]s", in.Config, volumes[0].Name, volumes[0].Device)
	}
	v := volumes[i]
	dir := v.Backups().Dir
	differs := func(key, has, asked string) error {
		if asked == "" || asked == has {
			return nil
		}
		return fmt.Errorf("the %s in %s is %q, and not %q. Nothing was changed. Change it there, and restart mountgate", key, in.Config, has, asked)
	}
	if err := cmp.Or(differs("backup dir", dir, in.BackupDir), differs("manifest", v.Manifest, in.Manifest)); err != nil {
		return v, err
	} else if in.NoBackups && dir != "" {
		return v, fmt.Errorf("%s schedules backups in %s. Nothing was changed. Take backup out there, and restart mountgate", in.Config, dir)
	}
	if place := kmount.PlaceOf(dir); dir != "" && blockdev.WholeNumber(place.Device) == blockdev.WholeNumber(blockdev.NumberAt(v.Device)) {
		return v, fmt.Errorf("%s is on etcd's own disk, and would be lost with it; choose a --backup-dir on another", dir)
	}
	return v, nil
}

// NewInstaller returns the volumes of the config, and the one to set up. A config that exists is kept, and must agree with the options.
func NewInstaller(o Options) (in *Installer, volumes []config.Volume, v config.Volume, err error) {
	in = &Installer{Options: o}
	if volumes, err = config.Load(o.Config, o.StateDir); errors.Is(err, fs.ErrNotExist) && o.Device != "" {
		volumes, err = in.propose()
	}
	if err == nil {
		v, err = in.choose(volumes)
	}
	return in, volumes, v, err
}

// UseUnit is told what runs the volume's etcd, which is "" for a static pod, and with which settings.
func (in *Installer) UseUnit(v config.Volume, unit string, settings etcd.Settings) error {
	if in.Unit = unit; unit == "" && v.Manifest == "" {
		return fmt.Errorf("%s names no manifest, and no unit is known to run an etcd on %s; name it with --unit", in.Config, v.DataDir)
	}
	in.notes = append(in.describeBackups(v), describeOwnSnapshots(v, settings)...)
	return in.check()
}
