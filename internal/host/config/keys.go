package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The schedule of a backup that names none.
const (
	DefaultEvery = "1h"
	DefaultKeep  = 24
)

// backupKeys is the config's key backup.
type backupKeys state.BackupConfig

func (b *backupKeys) UnmarshalYAML(node *yaml.Node) error {
	var k struct {
		Dir         absolutePath
		Every, Keep trimmed
		Remote      remoteKeys
	}
	err := decode(node, &k, "unknown key %q; backup has dir, every, keep and remote", func() (err error) {
		b.Dir, b.Every, b.Remote = string(k.Dir), strings.ToLower(string(k.Every)), state.RemoteConfig(k.Remote)
		if every, err := words.ParseDuration(b.Every); k.Every != "" && (err != nil || every < time.Second) {
			return fmt.Errorf("every %.40q must be a time of a second or more, such as 30m, 12h or 1d", k.Every)
		}
		if b.Keep, err = strconv.Atoi(string(k.Keep)); k.Keep != "" && (err != nil || b.Keep < 1 || b.Keep > backup.MaxKeep) {
			return fmt.Errorf("keep %.40q must be a number from 1 to %d", k.Keep, backup.MaxKeep)
		}
		return nil
	})
	if err == nil && b.Dir == "" && len(node.Content) > 0 {
		return errors.New("needs a dir")
	}
	return err
}

// Backups is the volume's schedule, or zero.
func (v Volume) Backups() backup.Policy {
	if v.Backup.Dir == "" {
		return backup.Policy{}
	}
	every, _ := words.ParseDuration(cmp.Or(v.Backup.Every, DefaultEvery)) // checked with the config
	return backup.Policy{Dir: v.Backup.Dir, Every: every, Keep: cmp.Or(v.Backup.Keep, DefaultKeep)}
}

// clientKeys is the config's key client.
type clientKeys state.ClientConfig

func (c *clientKeys) UnmarshalYAML(node *yaml.Node) error {
	var k struct {
		User                            trimmed
		PasswordFile, Cert, Key, CACert absolutePath
	}
	if err := decode(node, &k, "unknown key %q; client has user, passwordFile, cert, key and cacert", nil); err != nil {
		return err
	}
	*c = clientKeys{User: string(k.User), PasswordFile: string(k.PasswordFile), Cert: string(k.Cert), Key: string(k.Key), CACert: string(k.CACert)}
	if err := etcd.Credentials(*c).Check(); err != nil {
		return fmt.Errorf("cannot be used: %w", err)
	}
	return nil
}

// oneOrMore is a list, or a single value.
type oneOrMore []string

// volumeKeys is a Volume as the config spells it.
type volumeKeys struct {
	Name, ID                                      trimmed
	Device, DataDir, Manifest                     absolutePath
	OnLoss, FSType, Format, FSUUID, Subdir, Owner trimmed
	MountOptions                                  oneOrMore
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

func (o *oneOrMore) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.SequenceNode {
		return node.Decode((*[]string)(o))
	}
	var text trimmed
	err := node.Decode(&text)
	if text != "" {
		*o = oneOrMore{string(text)}
	}
	return err
}
