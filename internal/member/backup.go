package member

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The warnings about backups.
const (
	BackupFailed   mounter.Reason = "BackupFailed"
	BackupDoubtful mounter.Reason = "BackupDoubtful"
	BackupsKept    mounter.Reason = "BackupsKept"
)

func (v *Volume) ledger() *ledger {
	l, _ := v.ledgers.Load(v.Config.Name) // without it, nothing is deleted
	return l
}

// NewestBackup returns when the newest good one was made, or zero.
func (v *Volume) NewestBackup() time.Time { return v.ledger().newestGood().Time }

// BackupDue returns how long it is until the next scheduled one.
func (v *Volume) BackupDue() time.Duration { return v.ledger().due(v.Backups, time.Now()) }

// TakeBackup saves a snapshot through the member's own API. It takes no lock that the gate needs.
// It calls confirm once nothing is known to stand in the way.
func (v *Volume) TakeBackup(ctx context.Context, to BackupPolicy, confirm func(plan string) error, progress snapshot.Progress) (made Backup, pruned []Backup, err error) {
	b := backupRun{Volume: v, dir: to.Dir}
	err = b.check(ctx)
	if err == nil {
		if err := confirm(fmt.Sprintf("A snapshot of etcd %s, about %s, will be saved in %s.", b.settings.Name, words.Size(b.source.DBBytes), to.Dir)); err != nil {
			return made, nil, err
		}
	}
	unlock, lockErr := v.ledgers.Lock(v.Config.Name)
	if errors.Is(lockErr, state.ErrLocked) {
		lockErr = errors.New("another backup of this volume is running; wait for it")
	}
	if lockErr != nil {
		return made, nil, cmp.Or(err, lockErr)
	}
	defer unlock()
	l, loadErr := v.ledgers.Load(v.Config.Name)
	if !state.Replaceable(loadErr) {
		return made, nil, cmp.Or(err, loadErr)
	}
	if err == nil {
		made, err = b.save(ctx, progress)
	}
	if err != nil {
		// A setup starts the daemon before etcd.
		if r, _ := v.recoveries.Load(v.Config.Name); to.Dir == v.Backups.Dir && ctx.Err() == nil && !r.Setup.Begun {
			l.Failure = err.Error()
			_ = v.ledgers.Save(l) // the cause matters more
		}
		return made, nil, err
	}
	l.Backups = slices.DeleteFunc(l.Backups, Backup.isGone)
	made, pruned = l.add(made, to.Keep)
	// What is to be kept goes on record before anything is deleted.
	if err := v.ledgers.Save(l); err != nil {
		return made, nil, fmt.Errorf("%s is saved, but could not be recorded: %w", made.Path, err)
	}
	for _, old := range pruned {
		err = errors.Join(err, durable.Remove(old.Path))
	}
	l.Backups = slices.DeleteFunc(l.Backups, Backup.isGone)
	return made, pruned, errors.Join(err, v.ledgers.Save(l))
}

// isGone also reports a file that is no longer the one that we wrote.
func (b Backup) isGone() bool {
	info, err := os.Lstat(b.Path)
	return errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() != b.Size
}

// backupRun is one attempt.
type backupRun struct {
	*Volume
	dir      string
	settings etcd.Settings
	source   cluster.Status
	from     snapshot.Source
	doubt    string
}

func (b *backupRun) check(ctx context.Context) error {
	rec, err := b.load()
	if err != nil {
		return err
	}
	f := b.look(ctx, rec)
	if b.settings, err = b.etcd(f.Running); err != nil {
		return fmt.Errorf("how etcd is reached is not known: %w", err)
	}
	if err := b.checkDisk(f); err != nil {
		return err
	}
	if err := b.findSource(ctx, f); err != nil {
		return err
	}
	switch known := f.evidence.Member; {
	case f.Verdict != nil:
		b.doubt = "the verdict " + string(f.Verdict.Reason) + " stands"
	case slices.ContainsFunc(f.Report.Warnings, isWipe):
		b.doubt = "the warning DataWiped stands"
	case !f.Verified && !f.notYetOurs() && !rec.Released:
		b.doubt = "the gate is not open"
	case known != nil && known.ClusterID != "" && known.ClusterID != b.source.ClusterID:
		b.doubt = "another cluster has answered"
	}
	return b.checkRoom(b.source.DBBytes)
}

// findSource: a member that has lost its quorum goes on answering. But one that has
// started with none answers only its peers, and may hold the cluster's last copy.
func (b *backupRun) findSource(ctx context.Context, f Facts) error {
	url := b.settings.OwnClientURLs()[0]
	b.source, b.from = cluster.Ask(ctx, b.settings, url), snapshot.FromMember(b.settings, url)
	if errors.Is(b.source.Err, cluster.ErrSilent) && f.Running {
		answers, _ := b.settings.Ask(ctx, b.settings.OwnPeerURLs())
		db := filepath.Join(b.settings.DataDir.Host, "member", "snap", "db")
		// The second wait is also its time to replay its log.
		if b.source = cluster.Ask(ctx, b.settings, url); errors.Is(b.source.Err, cluster.ErrSilent) && len(answers) > 0 {
			b.source, b.from = cluster.Status{ClusterID: answers[0].ClusterID, DBBytes: statOf(db).Size}, snapshot.FromFile(db)
		}
	}
	if b.source.Err != nil {
		return fmt.Errorf("etcd at %q gives no snapshot: %w", url, b.source.Err)
	}
	return nil
}

func (b *backupRun) checkDisk(f Facts) error {
	dir := kmount.Resolve(b.dir)
	_, inside := kmount.Below(f.DataDir, dir)
	_, staged := kmount.Below(b.Request.Staging, dir)
	on := blockdev.WholeNumber(deviceUnder(dir))
	if inside || staged || on != 0 && (on == blockdev.WholeNumber(f.Report.Device) || on == blockdev.WholeNumber(blockdev.NumberAt(f.Device))) {
		return fmt.Errorf("%s is on the volume's own disk, and would be lost with it; choose a directory on another", b.dir)
	}
	return nil
}

func (b *backupRun) checkRoom(need int64) error {
	var disk unix.Statfs_t
	if err := unix.Statfs(nearest(b.dir), &disk); err != nil {
		return &os.PathError{Op: "look at", Path: b.dir, Err: err}
	}
	if free, spare := int64(disk.Bavail)*disk.Bsize, spareOf(int64(disk.Blocks)*disk.Bsize); free < need+spare {
		return fmt.Errorf("there is not enough space in %s: the snapshot needs %s, %s must stay free, and it has %s; make room, as by deleting old backups and lowering keep",
			b.dir, words.Size(need), words.Size(spare), words.Size(free))
	}
	return nil
}

func (b *backupRun) save(ctx context.Context, progress snapshot.Progress) (made Backup, err error) {
	// Several nodes may share a directory.
	prefix := fmt.Sprintf("%s-%.4x", b.Config.Name, sha256.Sum256([]byte(b.Request.Identity+" "+b.settings.Name)))
	partial := filepath.Join(b.dir, "."+prefix+".partial")
	if err := cmp.Or(durable.MkdirAll(b.dir, 0o700), durable.Remove(partial)); err != nil {
		return made, err
	}
	f, err := os.OpenFile(partial, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return made, err
	}
	defer func() { _, _ = f.Close(), os.Remove(partial) }()
	made = Backup{Time: time.Now().UTC(), Doubt: b.doubt}
	db, err := snapshot.Save(ctx, b.from, f, func(done, total int64) error {
		progress(done, total)
		made.Size = done
		return b.checkRoom(total - done)
	})
	if err != nil {
		return made, fmt.Errorf("no snapshot was saved: %w", err)
	}
	made.Revision = db.Revision
	made.Path = filepath.Join(b.dir, fmt.Sprintf("%s-%s-rev%d.db", prefix, made.Time.Format("20060102T150405.000Z"), db.Revision))
	return made, durable.Rename(partial, made.Path)
}

// describeBackups goes by the ledger alone: the directory may be one that hangs.
func (v *Volume) describeBackups(r *mounter.Report) {
	l := v.ledger()
	warn := func(reason mounter.Reason, found, next string) {
		r.Warnings = append(r.Warnings, mounter.Warning{Reason: reason, Found: found, Next: next})
	}
	if newest := l.newestGood(); newest.Path != "" {
		r.Checks = append(r.Checks, mounter.Check{Name: "backup", OK: true, Detail: fmt.Sprintf("the newest verified one is %s old: %s", time.Since(newest.Time).Round(time.Second), newest.Path)})
	} else if v.Backups.Dir != "" {
		r.Checks = append(r.Checks, mounter.Check{Name: "backup", OK: true, Detail: "there is none yet in " + v.Backups.Dir})
	}
	if l.Failure != "" && v.Backups.Dir != "" {
		warn(BackupFailed, "the last backup has failed: "+l.Failure, "Cure the cause; it is tried again")
	}
	if len(l.Backups) > 0 && l.Backups[len(l.Backups)-1].Doubt != "" {
		warn(BackupDoubtful, "the last backup does not count, and none is deleted, because "+l.Backups[len(l.Backups)-1].Doubt,
			"If etcd has lost data, restore an earlier one. If not, cure that, or move the earlier ones away")
	} else if i := slices.IndexFunc(l.Backups, func(b Backup) bool { return b.Kept }); i >= 0 {
		warn(BackupsKept, "the revision has fallen once, so the backups from before that are never deleted, such as "+l.Backups[i].Path, "Move them away, or delete them")
	}
}
