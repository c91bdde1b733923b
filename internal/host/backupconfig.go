package host

import (
	"cmp"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/member"
)

// The schedule lies among a volume's Params, where an earlier release ignores it.
const backupDir, backupEvery, backupKeep = "backup.dir", "backup.every", "backup.keep"

const usualEvery, usualKeep = "1h", "24"

// parseBackup reads the config's key backup into params.
func parseBackup(keyNode, node *yaml.Node, params map[string]string) error {
	err := eachKey(node, func(key string, keyNode, value *yaml.Node) error {
		var text string
		if value.Decode(&text) != nil {
			return at(keyNode, "%s takes a single value", keyNode.Value)
		}
		text, key = strings.TrimSpace(text), "backup."+key
		every, everyErr := time.ParseDuration(strings.ToLower(text))
		keep, keepErr := strconv.Atoi(text)
		switch {
		case key != backupDir && key != backupEvery && key != backupKeep:
			return at(keyNode, "unknown key %q; backup has dir, every and keep", keyNode.Value)
		case text == "":
		case key == backupDir && !filepath.IsAbs(text):
			return at(keyNode, "the backup's dir %q must be an absolute path", text)
		case key == backupDir:
			params[key] = filepath.Clean(text)
		case key == backupEvery && (everyErr != nil || every < time.Second):
			return at(keyNode, "every %.40q must be a time of a second or more, such as 30m or 24h", text)
		case key == backupKeep && (keepErr != nil || keep < 1 || keep > member.MaxKeep):
			return at(keyNode, "keep %.40q must be a number from 1 to %d", text, member.MaxKeep)
		default:
			params[key] = strings.ToLower(text)
		}
		return nil
	})
	if err == nil && params[backupDir] == "" && len(node.Content) > 0 {
		return at(keyNode, "backup needs a dir")
	}
	return err
}

// Backups is the volume's schedule, or zero.
func (v Volume) Backups() (p member.BackupPolicy) {
	if p.Dir = v.Params[backupDir]; p.Dir != "" {
		// Both were checked with the config.
		p.Every, _ = time.ParseDuration(cmp.Or(v.Params[backupEvery], usualEvery))
		p.Keep, _ = strconv.Atoi(cmp.Or(v.Params[backupKeep], usualKeep))
	}
	return p
}
