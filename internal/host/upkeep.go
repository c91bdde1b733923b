package host

import (
	"context"
	"errors"
	"slices"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/host/retire"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure/defrag"
	"github.com/mountgate/mountgate/internal/procedure/leftovers"
	"github.com/mountgate/mountgate/internal/room"
)

// The host's part in defrag and clean, neither of which stops etcd.

// Defrag learns from the other daemons how much room their disks have.
func (h *Host) Defrag(ctx context.Context, v Volume, compact bool, endpoints []string, d dialog.Dialog) (defrag.Result, error) {
	settings, survey, err := h.Open(ctx, v).Reach(ctx, endpoints...)
	if err != nil {
		return defrag.Result{}, err
	}
	return defrag.Run(ctx, defrag.Cluster{
		Volume: v.Name, Settings: settings, Status: "mountgate status --cluster",
		Survey: func(ctx context.Context) cluster.View { return survey(ctx).View },
		Free: func(ctx context.Context, m cluster.Member) (int64, bool) {
			if m.At(settings.OwnPeerURLs()) && settings.DataDir.Host != "" {
				free, err := room.Free(settings.DataDir.Host)
				return free, err == nil
			}
			usage := h.askDaemon(ctx, settings, m).HostVolume(v.Name).Usage
			if usage == nil {
				return 0, false
			}
			return usage.FreeBytes, true
		},
	}, compact, d)
}

// Clean leaves alone what no backup has: a former disk, files that the mount had hidden, and unless asked the earlier backups.
func (h *Host) Clean(ctx context.Context, v Volume, earlierBackups bool, d dialog.Dialog) (leftovers.Result, error) {
	m := h.Open(ctx, v)
	home := m.Home()
	settings, _ := m.Settings(ctx) // CheckHealthy has that error too
	backUpElsewhere := home.Backups.Command("backup", "--to", "DIRECTORY")
	site := leftovers.Site{
		Volume: v.Name, DataDir: settings.DataDir.Host, Paths: m.Leftovers(ctx), CheckHealthy: m.CheckHealthy, Lock: m.LockProcedure,
		Backups: home.Backups, EarlierBackups: earlierBackups, HowToBackUp: backUpElsewhere,
		HowToMakeRoom: "Make room there. Or save a backup on another disk, and then run this again: " + backUpElsewhere,
	}
	if schedule := home.Backups.Schedule; schedule.Dir != "" {
		site.HowToBackUp = home.Backups.Command("backup")
		site.BackUp = func(ctx context.Context) error {
			quiet := d
			quiet.Confirm = func(string) error { return nil }
			_, err := h.Backup(ctx, Volume(home.Config), backup.Request{Policy: schedule, Dialog: quiet})
			return err
		}
	}
	result, err := leftovers.Clean(ctx, site, d)
	if err == nil || errors.Is(err, outcome.ErrDryRun) {
		sayWhatIsLeft(ctx, m, earlierBackups && err != nil, d)
	}
	return result, err
}

// sayWhatIsLeft leaves the earlier backups out of a plan that would delete them.
func sayWhatIsLeft(ctx context.Context, m *volume.Volume, plansEarlierBackups bool, d dialog.Dialog) {
	report, _ := m.Status(ctx) // the clean has had that error
	for _, w := range report.Warnings {
		if w.Reason == volume.OldDiskKept || w.Reason == volume.HiddenFiles || w.Reason == backup.Kept && !plansEarlierBackups {
			d.Say("Left to you: " + w.Found + ". " + w.Next)
		}
	}
}

// Retire takes this node's member out of its cluster, and the gate away.
func (h *Host) Retire(ctx context.Context, v Volume, o retire.Options, d dialog.Dialog) error {
	released := h.Released()
	o.LastVolume = !slices.ContainsFunc(h.volumes, func(other Volume) bool { return other.Name != v.Name && !slices.Contains(released, other.Name) })
	return h.Do(ctx, v, retire.Own(o), d)
}
