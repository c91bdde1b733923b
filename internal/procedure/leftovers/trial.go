package leftovers

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/words"
)

// The trial restore, without which nothing is deleted.

func (s Site) scratchIn(dir string) string {
	return filepath.Join(dir, "."+s.Volume+"-"+s.Backups.Node()+"-clean"+etcddir.Unfinished)
}

// checkRoom is for size bytes, and the WAL of a restored member.
func (s Site) checkRoom(what, dir string, size int64) error {
	free, err := room.Free(dir, s.scratchIn(dir))
	if err != nil {
		return err
	} else if err := room.Check(what, dir, size+procedure.WALRoom, free); err != nil {
		return procedure.Obstacle(err.Error(), s.HowToMakeRoom)
	}
	return nil
}

// checkRoomWithBackup is for a backup that has yet to be saved, and will be as large as the database.
func (s Site) checkRoomWithBackup() error {
	size := paths.Stat(filepath.Join(s.DataDir, "member", "snap", "db")).Size
	return s.checkRoom("a new backup and its trial restore", s.Backups.Schedule.Dir, size+max(size-s.Backups.NextPruned(), 0))
}

// prove restores the backup beside itself, and keeps nothing of that.
func (s Site) prove(ctx context.Context, b backup.Backup, d dialog.Dialog) error {
	dir := filepath.Dir(b.Path)
	scratch := s.scratchIn(dir)
	if err := os.RemoveAll(scratch); err != nil { // that of a run that was killed
		return err
	}
	defer func() { _ = os.RemoveAll(scratch) }()
	if err := s.checkRoom("a trial restore", dir, b.Size); err != nil {
		return err
	}
	progress := func(step string) snapshot.Progress { return func(done, total int64) { d.Progress(step, done, total) } }
	trial := etcddir.Peer{Name: "trial", PeerURLs: []string{"http://localhost:2380"}}
	file, err := snapshot.Verify(ctx, b.Path, progress("verifying"))
	if err == nil {
		err = snapshot.Restore{File: file, Bump: 1, InitialCluster: trial.Name + "=" + trial.PeerURLs[0]}.Build(ctx, trial, scratch, progress("restoring on trial"))
	}
	if err != nil && ctx.Err() == nil {
		return procedure.Obstacle(fmt.Sprintf("the backup %s does not restore: it %v", words.Plain(b.Path), err), "Check its disk. Then save another: "+s.HowToBackUp)
	}
	return err
}
