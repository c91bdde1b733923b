package host

import (
	"cmp"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/member"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

const usualEvery, usualKeep = "1h", 24

// parseBackup reads the config's key backup.
func parseBackup(keyNode, node *yaml.Node) (b state.BackupConfig, _ error) {
	err := eachText(node, func(key string, keyNode *yaml.Node, text string) (err error) {
		switch {
		case key != "dir" && key != "every" && key != "keep":
			return at(keyNode, "unknown key %q; backup has dir, every and keep", keyNode.Value)
		case text == "":
		case key == "dir":
			b.Dir, err = absolutePath(keyNode, text)
		case key == "every":
			if every, err := words.ParseDuration(text); err != nil || every < time.Second {
				return at(keyNode, "every %.40q must be a time of a second or more, such as 30m, 12h or 1d", text)
			}
			b.Every = strings.ToLower(text)
		default:
			if b.Keep, err = strconv.Atoi(text); err != nil || b.Keep < 1 || b.Keep > member.MaxKeep {
				return at(keyNode, "keep %.40q must be a number from 1 to %d", text, member.MaxKeep)
			}
		}
		return err
	})
	if err == nil && b.Dir == "" && len(node.Content) > 0 {
		return b, at(keyNode, "backup needs a dir")
	}
	return b, err
}

// Backups is the volume's schedule, or zero.
func (v Volume) Backups() member.BackupPolicy {
	if v.Backup.Dir == "" {
		return member.BackupPolicy{}
	}
	every, _ := words.ParseDuration(cmp.Or(v.Backup.Every, usualEvery)) // checked with the config
	return member.BackupPolicy{Dir: v.Backup.Dir, Every: every, Keep: cmp.Or(v.Backup.Keep, usualKeep)}
}
