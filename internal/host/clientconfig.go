package host

import (
	"fmt"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/state"
)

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
