package install

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Adopt brings a member under the gate: from dataDir if it lies there, and
// otherwise from the volume's disk. Only a's FSUUID and Subdir count.
func Adopt(a mounter.Adoption) volume.Procedure { return planAdopt(a).alone }

func planAdopt(a mounter.Adoption) planner {
	return func(ctx context.Context, s situation) (*procedure.Plan, error) {
		a := s.adoption(a.FSUUID, a.Subdir)
		if _, err := s.Volume.Record().Load(ctx); err != nil { // a newer one, which could not be kept up
			return nil, err
		}
		if a.Subdir != "" {
			if _, _, err := mounter.ParseParams(map[string]string{"subdir": a.Subdir}); err != nil {
				return nil, err
			}
			a.Subdir = filepath.Clean(a.Subdir)
		}
		switch {
		case s.Unfinished.Command != "" && s.Unfinished.Command != volume.AdoptCommand:
			return nil, s.UnfinishedMove()
		case a.Subdir != "" && s.Volume.Request.Subdir != "" && a.Subdir != s.Volume.Request.Subdir:
			return nil, fmt.Errorf("--subdir is %q, but the config's subdir is %q; correct the config, or take subdir out of it", a.Subdir, s.Volume.Request.Subdir)
		case a.Subdir == volume.ManifestsDir:
			return nil, fmt.Errorf("--subdir may not be %q, where the manifest is kept", a.Subdir)
		case s.Leftover != "":
			return nil, s.LeftoverMount()
		case volume.MovesWithinDisk(s.Unfinished):
			return s.planSink(s.Unfinished), nil
		case s.Unfinished.Command != "", len(s.Ungated) > 0 && s.UngatedOn == volume.BareDir:
			return s.planCopyIn(ctx, a)
		case len(s.Ungated) > 0 && s.UngatedOn == volume.OtherDisk:
			return nil, s.DataOnOtherDisk()
		}
		return s.planAdoptDisk(ctx, a)
	}
}

func (s situation) adoption(fsUUID uuid.UUID, subdir string) mounter.Adoption {
	return mounter.Adoption{ID: s.Name, Device: s.Device, Staging: s.Volume.Request.Staging, FSUUID: fsUUID, Subdir: subdir}
}

// nameSubdir records which directory is shown, on the node and on the disk.
func (s situation) nameSubdir(fsUUID uuid.UUID, subdir string) procedure.Action {
	return func(ctx context.Context) error {
		if err := s.Volume.Node.Disks.Adopt(ctx, s.adoption(fsUUID, subdir)); err != nil {
			return err
		}
		return s.Volume.Stage(ctx, s.Volume.Request)
	}
}

// showsMember is the last check of a move onto the volume, and makes what it finds the volume's member.
func (s situation) showsMember(subdir string) procedure.Action {
	return func(ctx context.Context) error {
		report, err := s.Volume.Node.Inspect(ctx, s.Name)
		if err != nil {
			return err
		} else if report.Subdir != subdir || report.Usage == nil {
			return fmt.Errorf("the disk is not staged with %q shown; see: mountgate status", subdir)
		}
		settings, _ := s.Volume.Etcd(s.Record, false)
		return s.adopted(ctx, subdir, volume.MemberInUse(report.Members, settings.Under(s.DataDir)))
	}
}

// adopted records which directory is shown, and its member, which may be nil.
func (s situation) adopted(ctx context.Context, subdir string, found *etcddir.Member) error {
	err := record.Update(ctx, s.Volume.Record(), func(r *record.Record) { r.Host.Shown = record.Mapping{Subdir: subdir, DataDir: s.DataDir} })
	if err != nil {
		return err
	}
	return s.Volume.Node.Adopted(ctx, s.Name, found, s.Volume.Policy)
}
