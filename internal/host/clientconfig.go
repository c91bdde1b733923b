package host

import (
	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/state"
)

// parseClient reads the config's key client.
func parseClient(keyNode, node *yaml.Node) (c state.ClientConfig, _ error) {
	files := map[string]*string{"passwordfile": &c.PasswordFile, "cert": &c.Cert, "key": &c.Key, "cacert": &c.CACert}
	err := eachText(node, func(key string, keyNode *yaml.Node, text string) (err error) {
		switch {
		case key == "user":
			c.User = text
		case files[key] == nil:
			return at(keyNode, "unknown key %q; client has user, passwordFile, cert, key and cacert", keyNode.Value)
		case text != "":
			*files[key], err = absolutePath(keyNode, text)
		}
		return err
	})
	if err != nil {
		return c, err
	} else if err := etcd.Credentials(c).Check(); err != nil {
		return c, at(keyNode, "client: %w", err)
	}
	return c, nil
}
