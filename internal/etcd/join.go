package etcd

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// Telling an etcd that has no data to join its cluster, wherever it takes its settings from.

// Roster is a value for --initial-cluster. It has no character that means anything to kubelet, systemd or YAML.
type Roster struct{ text string }

func (r Roster) String() string { return r.text }

var (
	plainName = regexp.MustCompile(`^\w[\w.-]*$`)
	plainURL  = regexp.MustCompile(`^(https?|unixs?)://[\w.:/\[\]-]+$`)
)

// RosterOf lists the members for the one with this id and name to join. etcd matches
// the others by their URLs alone, so one whose name is not plain goes by its id.
func RosterOf(members []etcddir.Peer, id uint64, name string) (Roster, error) {
	if !plainName.MatchString(name) && slices.ContainsFunc(members, func(m etcddir.Peer) bool { return m.ID == id }) {
		return Roster{}, fmt.Errorf("etcd's name %q has more than letters, digits, dots and dashes", name)
	}
	var pairs []string
	taken := []string{name}
	for _, m := range members {
		called := m.Name
		if m.ID == id {
			called = name
		} else if !plainName.MatchString(called) || slices.Contains(taken, called) {
			called = m.MemberID()
		}
		taken = append(taken, called)
		for _, url := range m.PeerURLs {
			if !plainURL.MatchString(url) {
				return Roster{}, fmt.Errorf("member %s has the peer URL %.200q, which is more than a scheme, a host and a port", m.MemberID(), url)
			}
			pairs = append(pairs, called+"="+url)
		}
	}
	return Roster{strings.Join(pairs, ",")}, nil
}

type option struct{ name, value string }

func (o option) flag() string { return "--" + o.name + "=" + o.value }

func (r Roster) options() []option {
	return []option{{"initial-cluster", r.text}, {"initial-cluster-state", "existing"}}
}

// Joins reports whether etcd is set to join the roster.
func (s Settings) Joins(r Roster) bool {
	return s.InitialCluster == r.text && s.InitialClusterState == "existing"
}

// InCommand returns a command that joins. The last flag counts, and a variable beside it would be an error.
func (r Roster) InCommand(argv, env []string) (newArgv, newEnv []string) {
	for _, o := range r.options() {
		argv, env = o.inCommand(argv, env)
	}
	return argv, env
}

// WithConfigFile returns a command that reads another config file.
func WithConfigFile(path string, argv, env []string) (newArgv, newEnv []string) {
	return option{"config-file", path}.inCommand(argv, env)
}

// WithClusterToken returns a command that gives a new cluster an id of its own.
func WithClusterToken(token string, argv, env []string) (newArgv, newEnv []string) {
	return option{"initial-cluster-token", token}.inCommand(argv, env)
}

func (o option) inCommand(argv, env []string) (newArgv, newEnv []string) {
	isOurs := func(pair string) bool { return strings.HasPrefix(pair, variableOf(o.name)+"=") }
	return append(slices.Clone(argv), o.flag()), slices.DeleteFunc(slices.Clone(env), isOurs)
}

// InConfigFile returns etcd's config file, set to join.
func (r Roster) InConfigFile(text []byte) ([]byte, error) {
	return editYAML(text, func(top *yaml.Node) error {
		for _, o := range r.options() {
			child(top, o.name, yaml.ScalarNode).SetString(o.value)
		}
		return nil
	})
}

// InPod returns a static pod's manifest, set to join.
func (r Roster) InPod(source string, manifest []byte, read Reader) ([]byte, error) {
	c, err := findContainer(source, manifest, read)
	if err != nil {
		return nil, err
	}
	cannot := errors.New("etcd's --initial-cluster cannot be set in " + source + ", as that is written")
	edited, err := editYAML(manifest, func(top *yaml.Node) error {
		containers := child(child(top, "spec", yaml.MappingNode), "containers", yaml.SequenceNode).Content
		if c.index >= len(containers) {
			return cannot
		}
		for _, o := range r.options() {
			o.inContainer(containers[c.index], c.opaque == inScript)
		}
		return nil
	})
	if after, readErr := FromPod(source, edited, read); err != nil || readErr != nil || !after.Joins(r) {
		return nil, cmp.Or(err, cannot)
	}
	return edited, nil
}

// inContainer sets the option where it stands, or else adds it.
func (o option) inContainer(container *yaml.Node, scripted bool) {
	command, args := lookUp(container, "command"), lookUp(container, "args")
	words, found := slices.Concat(command.Content, args.Content), false
	inWord := regexp.MustCompile(`(^|\s)--?` + o.name + `(=|\s+)[^\s;&|]*`)
	for i, word := range words {
		if inWord.MatchString(word.Value) {
			word.Value, found = inWord.ReplaceAllString(word.Value, "${1}"+o.flag()), true
		} else if (word.Value == "--"+o.name || word.Value == "-"+o.name) && i+1 < len(words) {
			words[i+1].SetString(o.value)
			found = true
		}
	}
	asVariable := []*yaml.Node{text("name"), text(variableOf(o.name)), text("value"), text(o.value)}
	for _, variable := range lookUp(container, "env").Content {
		if lookUp(variable, "name").Value == variableOf(o.name) {
			variable.Content, found = asVariable, true
		}
	}
	switch {
	case found:
	case scripted:
		env := child(container, "env", yaml.SequenceNode)
		env.Content = append(env.Content, &yaml.Node{Kind: yaml.MappingNode, Content: asVariable})
	case len(args.Content) == 0 && len(command.Content) > 0:
		command.Content = append(command.Content, text(o.flag()))
	default:
		args = child(container, "args", yaml.SequenceNode)
		args.Content = append(args.Content, text(o.flag()))
	}
}

// editYAML keeps the comments, and the order of the keys.
func editYAML(content []byte, edit func(top *yaml.Node) error) ([]byte, error) {
	var document yaml.Node
	if err := yaml.Unmarshal(content, &document); err != nil || len(document.Content) == 0 {
		return nil, cmp.Or(err, errors.New("the file is empty"))
	}
	top := document.Content[0]
	top.Style = 0 // kubelet takes what begins with a brace for JSON
	if err := edit(top); err != nil {
		return nil, err
	}
	var out bytes.Buffer
	encoder := yaml.NewEncoder(&out)
	encoder.SetIndent(2)
	encoder.CompactSeqIndent()
	err := errors.Join(encoder.Encode(&document), encoder.Close())
	return out.Bytes(), err
}

func text(value string) *yaml.Node {
	return &yaml.Node{Kind: yaml.ScalarNode, Tag: "!!str", Value: value}
}

// lookUp returns a key's value, or a zero node.
func lookUp(mapping *yaml.Node, key string) *yaml.Node {
	for i := 0; i+1 < len(mapping.Content); i += 2 {
		if mapping.Content[i].Value == key {
			return mapping.Content[i+1]
		}
	}
	return &yaml.Node{}
}

// child is lookUp, but adds a key that is missing or has no value.
func child(mapping *yaml.Node, key string, kind yaml.Kind) *yaml.Node {
	value := lookUp(mapping, key)
	if value.IsZero() {
		mapping.Content = append(mapping.Content, text(key), value)
	}
	if value.IsZero() || value.Tag == "!!null" {
		*value = yaml.Node{Kind: kind}
	}
	return value
}
