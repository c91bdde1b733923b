package run

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/statefulset"
)

// A pod's backups, which lie on a claim of their own.

func (k *keeper) backUpOnSchedule(ctx context.Context) {
	k.pod.backups.OnSchedule(ctx, func() string { return k.here().ClusterID }, func(request backup.Request) (backup.Result, error) {
		if !k.shown.Load().served {
			return backup.Result{}, backup.ErrNotNeeded
		}
		return k.takeBackup(ctx, request)
	})
}

func (k *keeper) takeBackup(ctx context.Context, request backup.Request) (backup.Result, error) {
	defer retry.Wake(k.wake) // for the metrics
	request.AwaitedMount = func(string) string { return "" }
	return k.pod.backups.Take(ctx, request, func(context.Context) (backup.Member, error) {
		now, data := k.shown.Load(), k.settings.DataDir.Host
		m := backup.Member{Settings: k.settings, Running: true, IsOnItsDisk: func(dir string) bool { return kmount.PlaceOf(dir).Mountpoint == kmount.PlaceOf(data).Mountpoint }}
		if now.held != (hold{}) {
			return m, fmt.Errorf("etcd does not run: %s", now.held)
		}
		m.Birth, _ = etcddir.Birth(filepath.Join(data, "member", "snap")) // without it, the files alone are compared
		return m, nil
	})
}

func (k *keeper) backUpNow(ctx context.Context, r statefulset.BackupRequest) (statefulset.Backup, error) {
	result, err := k.takeBackup(ctx, backup.Request{Policy: k.pod.Backups, AcceptHistory: r.AcceptHistory, Dialog: dialog.Unattended(say)})
	if result.Accepted {
		_, err = k.logged(ctx, "HistoryAccepted", r.By, statefulset.Plan{Text: []string{"The backups of the cluster as it is now count."}}, err)
	}
	saved := describeBackup(result.Made)
	saved.Accepted = result.Accepted
	return saved, err
}

func describeBackup(b backup.Backup) statefulset.Backup {
	described := statefulset.Backup{Name: filepath.Base(b.Path), Time: b.Time, Size: b.Size, Revision: b.Revision, Doubt: b.Doubt.String()}
	if b.Left {
		described.Doubt = "it is of a cluster that was given up"
	}
	return described
}

func (k *keeper) backupPath(name string) (string, error) {
	if name != filepath.Base(name) || filepath.Ext(name) != ".db" {
		return "", fmt.Errorf("%.200q is no name of a backup", name)
	}
	return filepath.Join(k.pod.Backups.Dir, name), nil
}

func (k *keeper) download(name string, to io.Writer) error {
	path, err := k.backupPath(name)
	if err != nil {
		return err
	}
	f, err := os.Open(path)
	if err != nil {
		return err
	}
	defer f.Close()
	_, err = io.Copy(to, f)
	return err
}

// upload takes the place of the last one. A restore verifies the file.
func (k *keeper) upload(from io.Reader) (statefulset.Backup, error) {
	uploaded := statefulset.Backup{Name: k.Name() + "-uploaded.db"}
	path := filepath.Join(k.pod.Backups.Dir, uploaded.Name)
	if err := durable.Sweep(path, k.pod.Backups.Dir); err != nil {
		return uploaded, err
	}
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(k.pod.Backups.Dir), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return uploaded, err
	}
	defer func() { _ = f.Cleanup() }()
	if uploaded.Size, err = io.Copy(f, from); err != nil {
		return uploaded, err
	}
	return uploaded, errors.Join(f.CloseAtomicallyReplace(), durable.SyncDir(k.pod.Backups.Dir))
}
