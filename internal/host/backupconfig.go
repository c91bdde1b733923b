package host

import (
	"cmp"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"go.yaml.in/yaml/v3"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

const usualEvery, usualKeep = "1h", 24

// backupKeys is the config's key backup.
type backupKeys state.BackupConfig

func (b *backupKeys) UnmarshalYAML(node *yaml.Node) error {
	var k struct {
		Dir         absolutePath
		Every, Keep trimmed
	}
	err := decode(node, &k, "unknown key %q; backup has dir, every and keep", func() (err error) {
		b.Dir, b.Every = string(k.Dir), strings.ToLower(string(k.Every))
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
	every, _ := words.ParseDuration(cmp.Or(v.Backup.Every, usualEvery)) // checked with the config
	return backup.Policy{Dir: v.Backup.Dir, Every: every, Keep: cmp.Or(v.Backup.Keep, usualKeep)}
}
