// Package config reads and checks the host gate's config.
package config

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	mountutils "k8s.io/mount-utils"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/yamlsize"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Volume is one entry of the config.
type Volume state.HostConfig

const maxVolumes = 64

var validName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,62}$`)

// Load reads and checks the whole file, and touches nothing else.
func Load(path, stateDir string) ([]Volume, error) {
	text, err := etcd.ReadFile(path)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	volumes, err := Parse(text, stateDir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return volumes, nil
}

// lineError names the line of the config that is wrong.
type lineError struct{ error }

func at(node *yaml.Node, format string, args ...any) error {
	return lineError{fmt.Errorf("line %d: %w", node.Line, fmt.Errorf(format, args...))}
}

// Parse is Load for a file's text.
func Parse(text []byte, stateDir string) ([]Volume, error) {
	list, err := volumeList(text)
	if err != nil {
		return nil, err
	}
	var volumes []Volume
	for _, node := range list {
		v, err := parseVolume(node)
		if err != nil {
			return nil, err
		}
		if err := v.check(stateDir); err != nil {
			return nil, at(node, "volume %q: %w", v.Name, err)
		}
		for i, other := range volumes {
			if shared := v.shares(other); shared != "" {
				return nil, at(node, "volume %s shares its %s with volume %s on line %d; give each its own", v.Name, shared, other.Name, list[i].Line)
			}
		}
		volumes = append(volumes, v)
	}
	return volumes, nil
}

func volumeList(text []byte) ([]*yaml.Node, error) {
	var file struct{ Volumes yaml.Node }
	for decoder := yaml.NewDecoder(bytes.NewReader(text)); ; {
		var document yaml.Node
		if err := decoder.Decode(&document); errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return nil, fmt.Errorf("%w; it must be YAML in UTF-8, indented with plain spaces (no tabs, no-break spaces or code fences)", err)
		}
		if err := yamlsize.Check(&document); err != nil {
			return nil, err
		}
		if top := document.Content[0]; len(top.Content) > 0 && !file.Volumes.IsZero() {
			return nil, at(top.Content[0], unexpectedKey, top.Content[0].Value)
		} else if err := decode(top, &file, unexpectedKey, nil); err != nil {
			return nil, err
		}
	}
	list := file.Volumes.Content
	if file.Volumes.Kind != yaml.SequenceNode || len(list) == 0 || len(list) > maxVolumes {
		return nil, fmt.Errorf("it needs the key volumes, with a list of 1 to %d entries", maxVolumes)
	}
	return list, nil
}

const unexpectedKey = "unexpected key %q; the file has one key, volumes"

// ResolvedDataDir is where dataDir leads just now. Its links may change at any time.
func (v Volume) ResolvedDataDir() string { return kmount.Resolve(v.DataDir) }

// identity has the hostname in it, because every member uses the same name.
func (v Volume) identity() string {
	hostname, _ := os.Hostname()
	return cmp.Or(v.ID, hostname+"/"+v.Name)
}

// Staging lies beside the state directory, so that removing that cannot reach etcd's data.
func (v Volume) Staging(stateDir string) string { return filepath.Join(stateDir+"-mnt", v.Name) }

// Request is what the mounter is asked for.
func (v Volume) Request(stateDir string) mounter.Volume {
	params, _, _ := mounter.ParseParams(v.Params) // checked with the config
	return mounter.Volume{
		ID: v.Name, Identity: v.identity(), Devices: []string{v.Device}, Staging: v.Staging(stateDir),
		MountFlags: v.MountOptions, Layout: mounter.LayoutSubdir, Params: params,
	}
}

func overlap(a, b string) bool {
	a, b = kmount.Resolve(a), kmount.Resolve(b)
	return mountutils.PathWithinBase(a, b) || mountutils.PathWithinBase(b, a)
}

func (v Volume) check(stateDir string) error {
	request := v.Request(stateDir)
	flags, _ := kmount.ParseOptions(v.MountOptions) // Validate reports the error
	switch {
	case !validName.MatchString(v.Name):
		return errors.New("it needs a name of up to 63 letters, digits, dots, dashes and underscores")
	case v.Device == "" || v.DataDir == "":
		return errors.New("it needs a device and a dataDir")
	case overlap(v.DataDir, stateDir) || overlap(v.DataDir, request.Staging):
		return fmt.Errorf("dataDir must lie apart from the state directory %s", stateDir)
	case v.Manifest != "" && mountutils.PathWithinBase(kmount.Resolve(filepath.Dir(v.Manifest)), v.ResolvedDataDir()):
		return errors.New("the manifest must lie outside dataDir")
	case v.Backups().Dir != "" && mountutils.PathWithinBase(v.Backups().Dir, v.DataDir):
		return errors.New("the backup's dir must lie outside dataDir, on another disk")
	case v.Backup.Remote.URL != "" && !v.Remote().IsBucket() && (overlap(v.Backup.Remote.URL, v.DataDir) || overlap(v.Backup.Remote.URL, v.Backup.Dir)):
		return errors.New("the remote's directory must lie apart from dataDir and the backup's dir, off this machine")
	case request.Subdir == "." || request.Subdir == volume.ManifestsDir:
		return fmt.Errorf("subdir may not be %q, where the manifest is kept; mountgate adopt moves data out of the root", request.Subdir)
	case flags.ReadOnly():
		return errors.New("etcd cannot run on a read-only mount; remove ro from mountOptions")
	}
	return request.Validate()
}

// shares names what two volumes have in common and must not.
func (v Volume) shares(other Volume) string {
	switch {
	case strings.EqualFold(v.Name, other.Name):
		return "name"
	case v.identity() == other.identity():
		return "id"
	case kmount.Resolve(v.Device) == kmount.Resolve(other.Device):
		return "device"
	case overlap(v.DataDir, other.DataDir):
		return "dataDir, or a part of it,"
	}
	return ""
}
