package run

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/statefulset"
)

// The snapshots that a pod makes for one command, of the history or of its own member. Each holds all of the data, so none may stay.

// abandonedAfter is how long one may lie there with no restore that needs it.
const abandonedAfter = time.Hour

func (k *keeper) exportNames() []string {
	return []string{statefulset.ExportName(k.Name(), true), statefulset.ExportName(k.Name(), false)}
}

func (k *keeper) exportPath(name string) (string, error) {
	if !slices.Contains(k.exportNames(), name) {
		return "", fmt.Errorf("%.200q is no name of an export", name)
	}
	return k.backupPath(name)
}

func (k *keeper) saved(_ context.Context, name string) (time.Time, error) {
	path, err := k.backupPath(name)
	if err != nil {
		return time.Time{}, err
	}
	info, err := os.Stat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return time.Time{}, nil
	} else if err != nil {
		return time.Time{}, err
	}
	return info.ModTime(), nil
}

// discard spares the snapshot of a restore that is under way, and so needs the API server's word.
func (k *keeper) discard(ctx context.Context, name string) (struct{}, error) {
	path, err := k.exportPath(name)
	if err != nil {
		return struct{}{}, err
	} else if set, err := k.pod.ask(ctx); err != nil || set.Restore.Pending() && set.Restore.Snapshot == name {
		return struct{}{}, err
	}
	return struct{}{}, os.RemoveAll(path)
}

// discardAbandoned deletes what a command has left that was killed, or cut off.
func (k *keeper) discardAbandoned(ctx context.Context) {
	retry.Every(ctx, abandonedAfter/6, func() {
		for _, name := range k.exportNames() {
			if saved, _ := k.saved(ctx, name); !saved.IsZero() && time.Since(saved) > abandonedAfter {
				_, _ = k.discard(ctx, name) // it is tried again
			}
		}
	})
}
