// Package host gates the etcd under a cluster's own API server: a static pod or
// a systemd service, which cannot use CSI. It reads the config, waits for events
// and keeps the manifest. What a volume does next is package volume's decision.
package host

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	mountutils "k8s.io/mount-utils"

	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/record"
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

// lineError names the line of the config that is wrong.
type lineError struct{ error }

func at(node *yaml.Node, format string, args ...any) error {
	return lineError{fmt.Errorf("line %d: %w", node.Line, fmt.Errorf(format, args...))}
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

// decode has the library fill a struct from a mapping, strictly, and runs check, if any, after each key.
// It hands over one key at a time, because the library knows keys only in one letter case, and its errors name no key.
func decode[T any](mapping *yaml.Node, into *T, unknownKey string, check func() error) error {
	if mapping.Kind != yaml.MappingNode && mapping.Tag != "!!null" {
		return at(mapping, `expected lines of the form "key: value"`)
	}
	strict := struct {
		Known   *T                   `yaml:",inline"`
		Unknown map[string]yaml.Node `yaml:",inline"`
	}{Known: into}
	seen := map[string]bool{}
	for pair := range slices.Chunk(mapping.Content, 2) {
		key, lower := pair[0], &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: strings.ToLower(pair[0].Value)}
		err := (&yaml.Node{Kind: yaml.MappingNode, Content: []*yaml.Node{lower, pair[1]}}).Decode(&strict)
		switch {
		case seen[lower.Value]:
			return at(key, "%s is given twice; keep one", key.Value)
		case len(strict.Unknown) > 0:
			return at(key, unknownKey, key.Value)
		case errors.As(err, new(lineError)):
			return err
		case errors.As(err, new(*yaml.TypeError)):
			return at(key, "%s takes a single value", key.Value)
		case err != nil:
			return at(key, "%s %w", key.Value, err)
		}
		if seen[lower.Value] = true; check == nil {
			continue
		} else if err := check(); err != nil {
			return at(key, "%w", err)
		}
	}
	return nil
}

// trimmed is a single value of the config, and absolutePath one that is empty or such a path.
type (
	trimmed      string
	absolutePath string
)

func (t *trimmed) UnmarshalYAML(node *yaml.Node) error {
	var text string
	err := node.Decode(&text)
	*t = trimmed(strings.TrimSpace(text))
	return err
}

func (p *absolutePath) UnmarshalYAML(node *yaml.Node) error {
	var text trimmed
	if err := node.Decode(&text); err != nil || text == "" {
		return err
	} else if !filepath.IsAbs(string(text)) {
		return fmt.Errorf("%q must be an absolute path", text)
	}
	*p = absolutePath(filepath.Clean(string(text)))
	return nil
}

// mountOptions is a list, or a single value.
type mountOptions []string

func (o *mountOptions) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.SequenceNode {
		return node.Decode((*[]string)(o))
	}
	var text trimmed
	err := node.Decode(&text)
	if text != "" {
		*o = mountOptions{string(text)}
	}
	return err
}

// volumeKeys is a Volume as the config spells it.
type volumeKeys struct {
	Name, ID                                      trimmed
	Device, DataDir, Manifest                     absolutePath
	OnLoss, FSType, Format, FSUUID, Subdir, Owner trimmed
	MountOptions                                  mountOptions
	Backup                                        backupKeys
	Client                                        clientKeys
}

func (k *volumeKeys) params() map[string]string {
	params := map[string]string{"subdir": string(k.Subdir)}
	for key, keyword := range map[string]trimmed{record.OnLossKey: k.OnLoss, "fstype": k.FSType, "format": k.Format, "fsuuid": k.FSUUID, "owner": k.Owner} {
		params[key] = strings.ToLower(string(keyword))
	}
	maps.DeleteFunc(params, func(_, value string) bool { return value == "" })
	return params
}

func (k *volumeKeys) check() error {
	if k.Device == "/" || k.DataDir == "/" || k.Manifest == "/" {
		return errors.New("device, dataDir and manifest must each be an absolute path below /")
	}
	_, _, paramErr := mounter.ParseParams(k.params())
	_, onLossErr := record.ParseHostOnLoss(k.params())
	return cmp.Or(paramErr, onLossErr)
}

func parseVolume(node *yaml.Node) (Volume, error) {
	var k volumeKeys
	err := decode(node, &k, "unknown key %q; a volume has name, device, dataDir, manifest, id, onLoss, backup, client, mountOptions, fsType, format, fsUUID, subdir and owner", k.check)
	return Volume{
		Name: string(k.Name), ID: string(k.ID), Device: string(k.Device), DataDir: string(k.DataDir), Manifest: string(k.Manifest),
		MountOptions: k.MountOptions, Params: k.params(), Backup: state.BackupConfig(k.Backup), Client: state.ClientConfig(k.Client),
	}, err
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
