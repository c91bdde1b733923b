package run

import (
	"context"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/capture"
	"github.com/mountgate/mountgate/internal/history/rebuild"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/retry"
)

// A pod's history. The commands that read it run beside the keeper, in a process of their own.

func (k *keeper) newRecorder() *capture.Recorder {
	return capture.New(capture.Site{
		Backups: k.pod.backups, Remote: k.pod.Remote,
		Settings:     func(context.Context) (etcd.Settings, error) { return k.settings, nil },
		Rebuild:      func(etcd.Settings) ([]rebuild.File, error) { return nil, nil },
		AwaitedMount: func(string) string { return "" },
	})
}

func (k *keeper) keepHistory(ctx context.Context) {
	go retry.Every(ctx, checkEvery*4, func() { k.metrics.SetHistory(k.Name(), k.recorder.Status()) })
	k.recorder.Run(ctx)
}

// history is zero if backups are not scheduled.
func (k *keeper) history() summary.Status {
	if k.recorder == nil {
		return summary.Status{}
	}
	return k.recorder.Status()
}

// Home is what a command in the pod needs to know of its member.
type Home struct {
	// Dir has the backups, and Folder is this pod's in it.
	Dir, Folder string
	Remote      history.Remote
	Settings    etcd.Settings
	Client      etcd.Credentials
}

// CallHome is the verb that returns it.
const CallHome = "home"

func (k *keeper) home(context.Context, struct{}) (Home, error) {
	b := k.pod.backups
	return Home{Dir: b.Schedule.Dir, Folder: backup.HistoryFolder(b.Volume, b.Node()), Remote: k.pod.Remote, Settings: k.settings, Client: k.settings.Client}, nil
}
