package gate

import (
	"fmt"

	"github.com/mountgate/mountgate/internal/linux/durable"
)

// RemoveEmptyWAL undoes a first start that was cut short, and does nothing on any other finding.
// It accepts nothing: the next check judges a directory with no member, by the record and the peers.
func (f Finding) RemoveEmptyWAL() error {
	if !f.EmptyWAL {
		return nil
	}
	if f.Dirs.Data == "" && f.Flagged { // the flag is on the WAL's own directory
		if err := f.Dirs.Thaw(); err != nil {
			return err
		}
	}
	for _, path := range f.Files.Segments() {
		if err := durable.Remove(path); err != nil {
			return fmt.Errorf("remove etcd's empty WAL: %w", err)
		}
	}
	return nil
}
