package config

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

// remoteKeys is the key remote of a backup.
type remoteKeys state.RemoteConfig

func (r *remoteKeys) UnmarshalYAML(node *yaml.Node) error {
	var k struct {
		URL, Endpoint, Region, KeepFor trimmed
		CredentialsFile                absolutePath
		Recipients                     oneOrMore
		Unencrypted                    bool
	}
	err := decode(node, &k, "unknown key %q; remote has url, endpoint, region, credentialsFile, recipients, unencrypted and keepFor", func() (err error) {
		*r = remoteKeys{
			URL: string(k.URL), Endpoint: string(k.Endpoint), Region: strings.ToLower(string(k.Region)), CredentialsFile: string(k.CredentialsFile),
			Unencrypted: k.Unencrypted, KeepFor: history.DefaultKeepFor,
		}
		for _, recipient := range k.Recipients {
			r.Recipients = append(r.Recipients, strings.ToLower(strings.TrimSpace(recipient)))
		}
		if k.KeepFor != "" {
			if r.KeepFor, err = words.ParseDuration(string(k.KeepFor)); err != nil {
				return fmt.Errorf("keepFor %.40q: %w", k.KeepFor, err)
			}
		}
		return nil
	})
	if err != nil || len(node.Content) == 0 {
		return err
	} else if err := remoteOf(state.RemoteConfig(*r)).Check(); err != nil {
		return fmt.Errorf("cannot be used: %w", err)
	}
	return nil
}

func remoteOf(c state.RemoteConfig) history.Remote {
	return history.Remote{
		Address:    store.Address{URL: c.URL, Endpoint: c.Endpoint, Region: c.Region, CredentialsFile: c.CredentialsFile},
		Recipients: c.Recipients, Unencrypted: c.Unencrypted, KeepFor: c.KeepFor,
	}
}

// Remote is the volume's remote store, or zero.
func (v Volume) Remote() history.Remote { return remoteOf(v.Backup.Remote) }
