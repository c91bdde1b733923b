package etcd

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"

	"github.com/mountgate/mountgate/internal/yamlsize"
)

// RKE2 has kubelet run its etcd, as a static pod.
const RKE2 = "rke2"

// embedders run an etcd of their own, whose settings they write to a file inside its data directory.
var embedders = []string{"k3s", RKE2}

// embedded reads the etcd of k3s or RKE2 from their command line.
func (l launch) embedded(argv []string) (Settings, error) {
	program := filepath.Base(argv[0])
	option := func(long, short, variable string) string {
		return cmp.Or(flagValue(argv, long), flagValue(argv, short), l.env.get(strings.ToUpper(program)+"_"+variable))
	}
	configured, err := l.configuredDataDir(cmp.Or(option("config", "c", "CONFIG_FILE"), "/etc/rancher/"+program+"/config.yaml"))
	if err != nil {
		return Settings{}, fmt.Errorf("%s: %s", l.source, err.Error())
	}
	// The program puts its config file's keys on its command line, where they outrank variables.
	top := cmp.Or(flagValue(argv, "data-dir"), flagValue(argv, "d"), configured, option("data-dir", "d", "DATA_DIR"), "/var/lib/rancher/"+program)
	dataDir := filepath.Join(top, "server", "db", "etcd")
	l.env, l.args = nil, []string{"--config-file", filepath.Join(dataDir, "config")}
	if s, err := l.settings(); err == nil {
		return s, nil
	}
	// That file is away with the disk, or has not been written yet.
	l.args = []string{"--data-dir", dataDir}
	return l.settings()
}

// configuredDataDir reads the program's config file and its drop-ins.
func (l launch) configuredDataDir(file string) (string, error) {
	var config struct {
		DataDir string `json:"data-dir"`
	}
	dropIns, _ := filepath.Glob(file + ".d/*.y*ml")
	for _, path := range append([]string{file}, dropIns...) {
		text, err := l.read(path)
		if err == nil {
			err = yamlsize.Unmarshal(text, &config)
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return "", fmt.Errorf("%s: %w", path, err)
		}
	}
	return config.DataDir, nil
}
