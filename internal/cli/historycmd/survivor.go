package historycmd

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/words"
)

// restore --alone, from the member's own data.

// ownExport ends the name of such a snapshot.
const ownExport = "own.db"

// wantsOwnData also holds for a run that follows one which was interrupted before it had replaced the member.
func (r *restoring) wantsOwnData() bool {
	known := r.record()
	last := known.Recovery.Restore
	namesOther := r.options.Snapshot != "" || r.from.URL != "" || r.timeline != "" || !r.at.IsZero()
	isInPlace := last.ClusterID != "" && last.ClusterID == known.Known().ClusterID
	return !namesOther && !isInPlace && (r.options.Alone || filepath.Base(last.Snapshot) == r.exportName()+ownExport)
}

// exportOwnData reports false if the member is lost, or set aside already.
func (r *restoring) exportOwnData(ctx context.Context) (done bool, _ error) {
	v := r.host.Open(ctx, r.volume)
	survivor, member, err := v.OwnData(ctx)
	if err != nil {
		if v.Unfinished(ctx) == "" {
			cli.NewNarrator().Say(fmt.Sprintf("This member's own data cannot be used, because %v. So its backups are.", err))
		}
		return false, nil
	} else if len(member.Listed) == 1 {
		return true, r.refuse(errors.New("this member is a cluster of one already. To go back to an earlier moment, add --at or --snapshot"))
	} else if err := r.checkFurthest(ctx, v); err != nil {
		return true, r.refuse(err)
	}
	// Where the operator has agreed to keep Secrets.
	dir := cmp.Or(r.workDir, v.Request.Staging)
	if backups := r.volume.Backups().Dir; r.workDir == "" && backups != "" && backup.CheckRoom("", backups, survivor.Size()) == nil && paths.IsThere(backups) {
		dir = backups
	}
	path, err := filepath.Abs(filepath.Join(dir, r.exportName()+ownExport))
	if err != nil {
		return true, err
	}
	o := &r.options
	o.Snapshot, o.Alone, o.Source = path, true, "This member's own data"
	talk := cli.NewNarrator()
	revision, err := survivor.Export(ctx, path, "Name another directory with --work-dir", func(done, total int64) error {
		talk.Progress("copying", done, total)
		return nil
	})
	if err != nil {
		return true, r.refuse(err)
	}
	o.Source = fmt.Sprintf("This member's own data, with all of its WAL, at revision %d", revision)
	o.CheckSource = func(context.Context) error {
		if survivor.HasGrown() {
			return gate.ErrChanged
		}
		return nil
	}
	if remote := r.newestRemote(); remote.Cluster == member.ClusterID && remote.Head() > revision {
		o.Seen = remote.Head()
		o.Dangers = append(o.Dangers, fmt.Sprintf("the remote store has newer data, up to revision %d. To restore that, add: --from remote --identity KEY", o.Seen))
	}
	return true, nil
}

// checkFurthest asks the other nodes' daemons, which answer while their etcd is down.
func (r *restoring) checkFurthest(ctx context.Context, v *volume.Volume) error {
	clusters, _ := r.host.Clusters(ctx, nil, func() status.Document { return status.Document{} }) // those that are lost do not answer
	own, _ := v.Status(ctx)                                                                       // the procedure reports that
	if own.Member == nil || own.Member.Last.Term == 0 {
		return nil
	}
	for _, c := range clusters {
		if name, last := c.AheadOf(*own.Member); name != "" && c.Spare < 0 { // with a quorum, the procedure refuses
			return fmt.Errorf("%[1]s is up, and has writes that this member lacks: its WAL ends at %[2]s, and the one here at %[3]s. "+
				"Start its etcd. To give its data up, stop mountgate there. To carry on from it, run on %[1]s instead: %[4]s",
				words.Plain(name), last, own.Member.Last, words.Command("restore", r.volume.Name, "--alone", "--peers-lost"))
		}
	}
	return nil
}
