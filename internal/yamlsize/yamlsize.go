// Package yamlsize bounds what a YAML file grows to once its aliases are filled in. The
// libraries bound how many nodes that gives, and not how many bytes: one long value,
// repeated, takes gigabytes.
package yamlsize

import (
	"errors"

	"go.yaml.in/yaml/v3"
	kubeyaml "sigs.k8s.io/yaml"
)

const limit = 4 << 20

// ErrTooLarge is the refusal.
var ErrTooLarge = errors.New("with its aliases (*name) filled in, it is larger than the limit of 4 MiB; write the values out")

// Check stops counting at the limit, so an alias that contains itself ends too.
func Check(document *yaml.Node) error {
	size := 0
	for todo := []*yaml.Node{document}; len(todo) > 0; {
		node := todo[len(todo)-1]
		todo = append(todo[:len(todo)-1], node.Content...)
		if node.Alias != nil {
			todo = append(todo, node.Alias)
		}
		if size += 1 + len(node.Value) + len(node.Content); size > limit {
			return ErrTooLarge
		}
	}
	return nil
}

// Unmarshal reads a file as Kubernetes and etcd do, after Check.
func Unmarshal[T any](text []byte, into *T) error {
	var document yaml.Node
	_ = yaml.Unmarshal(text, &document) // their own reader says what is wrong with it
	if err := Check(&document); err != nil {
		return err
	}
	return kubeyaml.Unmarshal(text, into)
}
