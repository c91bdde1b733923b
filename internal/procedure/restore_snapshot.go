package procedure

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/words"
)

// The file that a restore is made from.

const noChecksumFlag = "--no-checksum"

const mayBeMissing = "has no checksum, as a member's db file has none. It lacks the last writes, which are only in the WAL, " +
	"even if they were acknowledged. Every page in use has been read, but a changed byte inside a value cannot be seen"

func (r *restore) readSnapshot(ctx context.Context, last record.Restore) error {
	r.named = cmp.Or(r.options.Snapshot, last.Snapshot)
	byDefault := r.named == ""
	if byDefault {
		if r.named = r.Backups.NewestGood(ctx); r.named == "" {
			return Obstacle("this node knows of no good backup", "Name a store with --from, or a snapshot or a member's db file with --snapshot")
		}
	}
	if err := r.verify(ctx, last); err != nil {
		return err
	}
	r.job.File = r.made.File
	if r.job.Bare && !r.options.NoChecksum && r.job.Sum != last.Sum {
		return Obstacle(
			fmt.Sprintf("%q %s", r.named, mayBeMissing),
			fmt.Sprintf("It has revision %d. If there is no snapshot that is as new, add %s", r.job.Revision, noChecksumFlag),
		)
	}
	if byDefault && !r.options.Alone && len(r.job.Peers)+len(r.Known.PeerURLs) > 1 {
		return Obstacle("every member must be given the same file, so none is chosen for you", "To restore this node, and have the others rejoin it, add --alone. Or copy one to each node, and name it with --snapshot. This node's newest is "+words.Quote(r.named))
	}
	return checkVersion(r.job.Version, cmp.Or(r.Settings.Version(ctx), r.Known.Version))
}

// verify reads the file through, unless an earlier plan has. An interrupted run may have set it aside with the member.
func (r *restore) verify(ctx context.Context, last record.Restore) (err error) {
	places := r.placesOfSnapshot()
	if slices.Contains(places, r.made.Path) && r.made.Unchanged() {
		return nil
	}
	read := func(path string) (snapshot.File, error) {
		return snapshot.Verify(ctx, path, func(done, total int64) { r.Dialog.Progress("verifying", done, total) })
	}
	if last.Snapshot == r.named {
		for _, path := range places[1:] {
			if r.made.File, _ = read(path); r.made.Sum == last.Sum {
				return nil
			}
		}
	}
	if r.made.File, err = read(places[0]); err != nil {
		return cmp.Or(ctx.Err(), Obstacle(fmt.Sprintf("%q %v", r.named, err), "Name another snapshot"))
	}
	return nil
}

// placesOfSnapshot goes through staging for a file on the volume, which is not published during a restore.
// For a file inside the member, its place in each member that is set aside follows, the newest first.
func (r *restore) placesOfSnapshot() []string {
	onVolume, isOnVolume := kmount.Below(r.Data.SeenAt, kmount.Resolve(r.named))
	rest, isInMember := kmount.Below(r.Data.Inside, onVolume)
	if !isOnVolume || r.Data.IsBlank() {
		return []string{r.named}
	} else if !isInMember {
		return []string{filepath.Join(r.Data.Top, onVolume)}
	}
	members := append(paths.WithPrefix(r.Data.Path()+etcddir.SetAside), r.Data.Path())
	slices.Reverse(members)
	for i := range members {
		members[i] = filepath.Join(members[i], rest)
	}
	return members
}

// whereSnapshotLies is the path under which the operator finds the file after the restore.
func (r *restore) whereSnapshotLies() string {
	for _, path := range r.placesOfSnapshot()[1:] {
		moved := r.job.File
		if moved.Path = path; moved.Unchanged() {
			return r.Data.Shown() + strings.TrimPrefix(path, r.Data.Path())
		}
	}
	return r.named
}
