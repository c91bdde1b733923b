package config

import (
	"bytes"
	"cmp"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/state"
)

// WithDisk returns a config's text with another device for one volume, and another fsUUID if it declares one.
// Every other byte stays as the operator has typed it.
func WithDisk(text []byte, stateDir, name string, disk state.DiskAt) ([]byte, Volume, error) {
	volumes, err := Parse(text, stateDir)
	i := slices.IndexFunc(volumes, func(v Volume) bool { return v.Name == name })
	if err != nil || i < 0 {
		return nil, Volume{}, cmp.Or(err, errors.New("it has no volume "+name))
	}
	values := map[string]string{"device": disk.Device}
	if volumes[i].Device = disk.Device; volumes[i].Params["fsuuid"] != "" {
		values["fsuuid"], volumes[i].Params["fsuuid"] = disk.FSUUID.String(), disk.FSUUID.String()
	}
	for key, value := range values {
		list, _ := volumeList(text) // it has just been parsed, and the result is below
		for pair := range slices.Chunk(list[min(i, len(list)-1)].Content, 2) {
			if strings.EqualFold(pair[0].Value, key) {
				text = replaceValue(text, pair[1], value)
			}
		}
		if _, err := volumeList(text); err != nil {
			return nil, Volume{}, errNotPlain
		}
	}
	if edited, err := Parse(text, stateDir); err != nil {
		return nil, Volume{}, err
	} else if !reflect.DeepEqual(edited, volumes) {
		return nil, Volume{}, errNotPlain
	}
	return text, volumes[i], nil
}

var errNotPlain = errors.New("its device is not written out as one value in UTF-8, such as device: /dev/sdb")

var needsNoQuotes = regexp.MustCompile(`^[\w/.+=@-]+$`)

func replaceValue(text []byte, node *yaml.Node, value string) []byte {
	lines := bytes.SplitAfter(text, []byte("\n"))
	if node.Line > len(lines) {
		return text
	}
	if node.Style == 0 && !needsNoQuotes.MatchString(value) {
		value = strconv.Quote(value)
	}
	line := []rune(string(lines[node.Line-1]))
	at := min(node.Column-1, len(line))
	rest := slices.Concat([]byte(string(line[at:])), bytes.Join(lines[node.Line:], nil))
	rest = bytes.Replace(rest, []byte(strings.TrimSpace(node.Value)), []byte(value), 1)
	return slices.Concat(bytes.Join(lines[:node.Line-1], nil), []byte(string(line[:at])), rest)
}
