package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/host/install"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/record"
)

// SetupName is the volume that a setup makes.
const SetupName = "etcd-main"

// SetupOptions are the operator's choices.
type SetupOptions struct {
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

// Setup puts this node's etcd under the gate. A config that exists is kept, and must agree with the options.
func Setup(ctx context.Context, o SetupOptions, d dialog.Dialog) error {
	in := &installer{SetupOptions: o}
	volumes, err := LoadConfig(o.Config, o.StateDir)
	if errors.Is(err, fs.ErrNotExist) && o.Device != "" {
		volumes, err = in.propose()
	}
	if err != nil {
		return err
	}
	v, err := in.choose(volumes)
	if err != nil {
		return err
	}
	h, err := New(o.StateDir, volumes, nil)
	if err != nil {
		return err
	}
	if in.Unit != "" {
		h.found = []string{strings.TrimSuffix(in.Unit, ".service") + ".service"}
	}
	if in.Unit = (launcher{h, v}).unit(); in.Unit == "" && v.Manifest == "" {
		return fmt.Errorf("%s names no manifest, and no unit is known to run an etcd on %s; name it with --unit", o.Config, v.DataDir)
	} else if err := in.check(); err != nil {
		return err
	}
	settings, _ := launcher{h, v}.Etcd() // there may be none yet
	in.notes = append(in.describeBackups(v), describeOwnSnapshots(v, settings)...)
	return h.Do(ctx, v, install.Setup(in, o.Timeout), d)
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

func (in *installer) propose() ([]Volume, error) {
	found, err := Discover(in.Manifest, in.Unit)
	if err != nil {
		return nil, err
	} else if blockdev.NumberAt(in.Device) == 0 {
		return nil, fmt.Errorf("%s is no disk; to list those that could serve, run: mountgate setup", in.Device)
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
		p.Backup.Every, p.Backup.Keep = usualEvery, usualKeep
	}
	var text bytes.Buffer
	encoder := yaml.NewEncoder(&text)
	encoder.SetIndent(2)
	if err := encoder.Encode(struct{ Volumes []proposal }{[]proposal{p}}); err != nil {
		return nil, err
	}
	in.config, in.Unit = text.Bytes(), found.Unit
	volumes, err := parseConfig(in.config, in.StateDir)
	if err != nil {
		return nil, fmt.Errorf("this config would not work: %w\n%s", err, in.config)
	}
	return volumes, nil
}

func (in *installer) choose(volumes []Volume) (Volume, error) {
	i := slices.IndexFunc(volumes, func(v Volume) bool {
		isDevice := v.Device == in.Device || blockdev.NumberAt(in.Device) != 0 && blockdev.NumberAt(v.Device) == blockdev.NumberAt(in.Device)
		return (in.Device == "" || isDevice) && (in.Name == "" || v.Name == in.Name)
	})
	if i < 0 {
		return Volume{}, fmt.Errorf("this node has its disk: %s puts volume %s on %s. Nothing was changed. To replace a dead disk, put the new one's name there as device, restart mountgate, and run: mountgate rejoin %[2]s", in.Config, volumes[0].Name, volumes[0].Device)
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
	if place := placeOf(dir); dir != "" && blockdev.WholeNumber(place.Device) == blockdev.WholeNumber(blockdev.NumberAt(v.Device)) {
		return v, fmt.Errorf("%s is on etcd's own disk, and would be lost with it; choose a --backup-dir on another", dir)
	}
	return v, nil
}
