package volume

import (
	"context"
	"fmt"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/history/capture"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/moment/summary"
)

// TakeBackup saves a snapshot of the volume's member.
func (v *Volume) TakeBackup(ctx context.Context, request backup.Request) (backup.Result, error) {
	return v.Backups.Take(ctx, request, func(ctx context.Context) (m backup.Member, _ error) {
		rec, err := v.Load()
		if err != nil {
			return m, err
		}
		f := v.Look(ctx, rec)
		m = backup.Member{
			Known: f.Record.Known(), Running: f.Running, Birth: f.Files.Birth, SettingUp: f.Record.Recovery.Setup.Begun,
			Lost: f.Verdict != nil, GateShut: !f.Verified && !f.NotYetOurs() && !rec.Released,
			IsOnItsDisk: func(dir string) bool { return v.isOnDisk(dir, f) },
		}
		if m.Settings, err = v.Etcd(f.Record, f.Running); err != nil {
			return m, fmt.Errorf("how etcd is reached is not known: %w", err)
		}
		return m, nil
	})
}

func (v *Volume) isOnDisk(dir string, f Facts) bool {
	_, inside := kmount.Below(f.DataDir, dir)
	_, staged := kmount.Below(v.Request.Staging, dir)
	on := blockdev.WholeNumber(paths.DeviceUnder(dir))
	return inside || staged || on != 0 && (on == blockdev.WholeNumber(f.Report.Device) || on == blockdev.WholeNumber(blockdev.NumberAt(f.Device)))
}

// MemberName is "" while it is not known.
func (v *Volume) MemberName() string {
	settings, _, _ := v.reach(context.Background()) // a pass reports the error
	return settings.Name
}

// History is how that stands, or zero. It touches no store.
func (v *Volume) History() summary.Status {
	if v.Backups.Schedule.Dir == "" {
		return summary.Status{}
	}
	return capture.Load(v.Backups.StateDir, v.Config.Name)
}
