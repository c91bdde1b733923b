// Package host gates the etcd under a cluster's own API server: a static pod or
// a systemd service, which cannot use CSI. It reads the config, waits for events
// and keeps the manifest. What a volume does next is internal/member's decision.
package host

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	mountutils "k8s.io/mount-utils"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/member"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/yamlsize"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Volume is one entry of the config.
type Volume state.HostConfig

const maxConfigSize, maxVolumes = 1 << 20, 64

var validName = regexp.MustCompile(`^[a-zA-Z0-9][a-zA-Z0-9._-]{0,62}$`)

// LoadConfig reads and checks the whole file, and touches nothing else.
func LoadConfig(path, stateDir string) ([]Volume, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	defer f.Close()
	text, err := io.ReadAll(io.LimitReader(f, maxConfigSize+1))
	if err != nil {
		return nil, fmt.Errorf("read the config: %w", err)
	}
	volumes, err := parseConfig(text, stateDir)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return volumes, nil
}

func at(node *yaml.Node, format string, args ...any) error {
	return fmt.Errorf("line %d: %w", node.Line, fmt.Errorf(format, args...))
}

func parseConfig(text []byte, stateDir string) ([]Volume, error) {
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
	if len(text) > maxConfigSize {
		return nil, errors.New("it is larger than the limit of 1 MiB")
	}
	var list *yaml.Node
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
		err := eachKey(document.Content[0], func(key string, keyNode, value *yaml.Node) error {
			if key != "volumes" || list != nil {
				return at(keyNode, "unexpected key %q; the file has one key, volumes", keyNode.Value)
			}
			list = value
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	if list == nil || list.Kind != yaml.SequenceNode || len(list.Content) == 0 || len(list.Content) > maxVolumes {
		return nil, fmt.Errorf("it needs the key volumes, with a list of 1 to %d entries", maxVolumes)
	}
	return list.Content, nil
}

// eachKey visits a mapping, with its keys in lower case.
func eachKey(node *yaml.Node, visit func(key string, keyNode, value *yaml.Node) error) error {
	if node.Kind != yaml.MappingNode && node.Tag != "!!null" {
		return at(node, `expected lines of the form "key: value"`)
	}
	seen := map[string]bool{}
	for pair := range slices.Chunk(node.Content, 2) {
		key, value := strings.ToLower(pair[0].Value), pair[1]
		if seen[key] {
			return at(pair[0], "%s is given twice; keep one", pair[0].Value)
		}
		if seen[key] = true; value.Alias != nil {
			value = value.Alias
		}
		if err := visit(key, pair[0], value); err != nil {
			return err
		}
	}
	return nil
}

// eachText is eachKey for a mapping of single values.
func eachText(node *yaml.Node, visit func(key string, keyNode *yaml.Node, text string) error) error {
	return eachKey(node, func(key string, keyNode, value *yaml.Node) error {
		var text string
		if value.Decode(&text) != nil {
			return at(keyNode, "%s takes a single value", keyNode.Value)
		}
		return visit(key, keyNode, strings.TrimSpace(text))
	})
}

func absolutePath(keyNode *yaml.Node, text string) (string, error) {
	if !filepath.IsAbs(text) {
		return "", at(keyNode, "%s %q must be an absolute path", keyNode.Value, text)
	}
	return filepath.Clean(text), nil
}

func parseVolume(node *yaml.Node) (Volume, error) {
	v := Volume{Params: map[string]string{}}
	fields := map[string]*string{"name": &v.Name, "id": &v.ID, "device": &v.Device, "datadir": &v.DataDir, "manifest": &v.Manifest}
	err := eachKey(node, func(key string, keyNode, value *yaml.Node) (err error) {
		switch {
		case key == "mountoptions" && value.Kind == yaml.SequenceNode:
			return value.Decode(&v.MountOptions)
		case key == "backup":
			v.Backup, err = parseBackup(keyNode, value)
			return err
		case key == "client":
			v.Client, err = parseClient(keyNode, value)
			return err
		}
		var text string
		notText := value.Decode(&text)
		text = strings.TrimSpace(text)
		_, unknown, err := mounter.ParseParams(map[string]string{key: text})
		if key == member.OnLossKey {
			unknown = nil
			_, err = member.ParseHostOnLoss(map[string]string{key: text})
		}
		field := fields[key]
		switch {
		case field == nil && key != "mountoptions" && len(unknown) > 0:
			return at(keyNode, "unknown key %q; a volume has name, device, dataDir, manifest, id, onLoss, backup, client, mountOptions, fsType, format, fsUUID, subdir and owner", keyNode.Value)
		case notText != nil:
			return at(keyNode, "%s takes a single value", keyNode.Value)
		case err != nil:
			return at(keyNode, "%w", err)
		case text == "":
		case key == "mountoptions":
			v.MountOptions = []string{text}
		case field == nil:
			if v.Params[key] = text; key != "subdir" {
				v.Params[key] = strings.ToLower(text)
			}
		case key == "name" || key == "id":
			*field = text
		case filepath.Clean(text) == "/":
			return at(keyNode, "%s %q must be an absolute path below /", keyNode.Value, text)
		default:
			*field, err = absolutePath(keyNode, text)
		}
		return err
	})
	return v, err
}

// ResolvedDataDir is where dataDir leads just now. Its links may change at any time.
func (v Volume) ResolvedDataDir() string { return kmount.Resolve(v.DataDir) }

// identity has the hostname in it, because every member uses the same name.
func (v Volume) identity() string {
	hostname, _ := os.Hostname()
	return cmp.Or(v.ID, hostname+"/"+v.Name)
}

// staging lies beside the state directory, so that removing that cannot reach etcd's data.
func (v Volume) staging(stateDir string) string { return filepath.Join(stateDir+"-mnt", v.Name) }

func (v Volume) request(stateDir string) mounter.Volume {
	params, _, _ := mounter.ParseParams(v.Params) // checked with the config
	return mounter.Volume{
		ID: v.Name, Identity: v.identity(), Devices: []string{v.Device}, Staging: v.staging(stateDir),
		MountFlags: v.MountOptions, Layout: mounter.LayoutSubdir, Params: params,
	}
}

func overlap(a, b string) bool {
	a, b = kmount.Resolve(a), kmount.Resolve(b)
	return mountutils.PathWithinBase(a, b) || mountutils.PathWithinBase(b, a)
}

func (v Volume) check(stateDir string) error {
	request := v.request(stateDir)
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
	case request.Subdir == "." || request.Subdir == member.ManifestsDir:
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
