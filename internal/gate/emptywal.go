package gate

import (
	"context"
	"fmt"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
)

// hasNewDatabase reports whether a data directory has a database that has applied nothing. etcd makes that before its WAL.
func hasNewDatabase(ctx context.Context, dataDir string) bool {
	if dataDir == "" {
		return false
	}
	outline, err := etcddir.Place{Data: DirsAt(dataDir, "").Data}.OutlineBelow(etcddir.Here)
	if err != nil {
		return false
	}
	found, err := outline.Check(ctx)
	return err == nil && found.HasDB && found.Empty()
}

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
