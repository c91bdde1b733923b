package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/containerd/continuity/sysx"
	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// planAdoptDisk takes over a disk with the member where it lies.
func (s situation) planAdoptDisk(ctx context.Context, a mounter.Adoption) (*procedure.Plan, error) {
	c, err := s.Volume.Node.Disks.Candidate(ctx, a)
	if err != nil {
		return nil, err
	}
	known := s.Record.Member
	l := s.surroundings(cmp.Or(a.Subdir, s.Volume.Request.Subdir))
	if l.Disk, err = gate.Peek(ctx, c.Device, c.FSType, s.journalOf(c.FSUUID), []string{l.asked, filepath.Join(l.asked, l.etcdAt), l.belowMountpoint}, nil); err != nil {
		return nil, err
	}
	inService := c.FSUUID == c.Replaces && s.Phase != volume.Released && l.Stored != "" && l.Stored != "."
	shown := cmp.Or(l.asked, l.Stored)
	unchanged := shown == l.Stored || s.Verified && shown == s.Report.Subdir
	if !inService || !unchanged {
		var refusal *mounter.Refusal
		if shown, refusal = decideShown(l); refusal != nil {
			return nil, refusal
		}
	}
	found := l.memberUnder(shown)
	losesMember := gate.Lacks(known, found) && !inService
	plan := &procedure.Plan{Text: append(gate.DescribeAdoption(s.Name, c), gate.WhoseMember(known, found)...)}
	cannotTell := known != nil && known.MemberID == "" && c.Replaces != uuid.Nil && c.Replaces != c.FSUUID
	if (losesMember || cannotTell) && a.FSUUID == uuid.Nil {
		return nil, s.Refusal(mounter.WrongDisk, gate.DoubtAbout(known, found),
			untouched+"Attach this node's own disk. To take this one all the same, name it: "+words.Command(volume.AdoptCommand, s.Name, "--fs-uuid", c.FSUUID.String()))
	}
	if found != nil {
		plan.Text = append(plan.Text, "etcd will find it in "+filepath.Join(s.DataDir, found.Path)+".")
	}
	if !s.Verified {
		if err := s.checkStopped(l.Members, c.Device); err != nil {
			return nil, err
		}
	}
	a.FSUUID, a.Subdir = c.FSUUID, shown
	remember := func(ctx context.Context) error { return s.adopted(ctx, shown, found) }
	if shown != "." {
		plan.Steps = []procedure.Action{func(ctx context.Context) error { return s.Volume.Node.Disks.Adopt(ctx, a) }, remember, s.sealDataDir}
		return plan, nil
	}
	into := unusedName(l.Names)
	// An adopt that has accepted the disk and left no intent was interrupted in its own move into data/.
	if c.FSUUID == c.Replaces && s.Volume.Request.FSUUID == uuid.Nil && cmp.Or(l.Stored, ".") == "." && len(l.Members.Under(defaultSubdir)) == 0 {
		into = defaultSubdir
	}
	sink := s.planSink(procedure.Intent{Command: volume.AdoptCommand, FSUUID: c.FSUUID, Subdir: into})
	plan.Text = append(plan.Text, fmt.Sprintf("All that lies at the disk's root will be moved into %s/, which is shown at %s.", sink.Intent.Subdir, s.DataDir))
	sink.Text, sink.Prepare = plan.Text, []procedure.Action{s.sealDataDir}
	return sink, nil
}

// sealDataDir also creates one that went with the disk's old mount, behind a link or not.
func (s situation) sealDataDir(context.Context) error { return mounter.Seal(s.DataDir) }

// surroundings gathers what the node, and not the disk, says of a layout.
func (s situation) surroundings(asked string) layout {
	settings, _ := s.Volume.Etcd(s.Record, false) // unknown is an answer
	l := layout{volume: s.Name, dataDir: s.DataDir, asked: asked, etcdAt: settings.Under(s.DataDir)}
	above := paths.Nearest(s.DataDir)
	names, err := volume.HiddenBy(above)
	if above == s.DataDir {
		l.mountpointInside = err != nil || slices.ContainsFunc(names, func(name string) bool {
			info, err := os.Lstat(filepath.Join(above, name))
			return err == nil && info.IsDir() && !gate.NotEtcds(name)
		})
	} else if err == nil && len(names) == 0 {
		l.belowMountpoint, _ = kmount.Below(above, s.DataDir)
	}
	return l
}

func unusedName(taken []string) string {
	name := defaultSubdir
	for n := 2; slices.Contains(taken, name); n++ {
		name = fmt.Sprint(defaultSubdir, "-", n)
	}
	return name
}

func (s situation) planSink(intent procedure.Intent) *procedure.Plan {
	accept := s.adoption(intent.FSUUID, "")
	return &procedure.Plan{
		Text:   []string{fmt.Sprintf("The interrupted move of the disk's root into %s/ will be finished.", intent.Subdir)},
		Intent: intent,
		Steps: []procedure.Action{
			func(ctx context.Context) error { return s.Volume.Node.Disks.Adopt(ctx, accept) },
			func(ctx context.Context) error {
				return s.withRoot(ctx, s.wholeDisk(), func(root *kmount.Dir, _ mounter.Report) error { return s.sink(root, intent.Subdir) })
			},
			s.nameSubdir(intent.FSUUID, intent.Subdir),
			s.showsMember(intent.Subdir),
		},
	}
}

// wholeDisk is the request that stages the disk with no say in what lies where.
func (s situation) wholeDisk() mounter.Volume {
	request := s.Volume.Request
	request.Layout, request.Subdir = mounter.LayoutDefault, "."
	return request
}

// sink moves what the root holds into subdir. Members go last, so that they are
// still seen at the root if the record of an interrupted move is lost.
func (s situation) sink(root *kmount.Dir, subdir string) error {
	members, err := etcddir.Find(root.Pinned())
	if err := cmp.Or(err, s.checkStopped(members, root.Path)); err != nil {
		return err
	}
	if err := makeLike(filepath.Join(root.Pinned(), subdir), root); err != nil {
		return err
	}
	entries, err := os.ReadDir(root.Pinned())
	if err != nil {
		return err
	}
	for _, last := range []bool{false, true} {
		for _, e := range entries {
			name := e.Name()
			isMember := name == "member" || len(members.Under(name)) > 0
			if name == subdir || name == "lost+found" || name == volume.ManifestsDir || isMember != last {
				continue
			}
			if err := unix.Renameat2(root.Fd(), name, root.Fd(), subdir+"/"+name, unix.RENAME_NOREPLACE); err != nil {
				return &os.PathError{Op: "move", Path: filepath.Join(root.Path, name), Err: err}
			}
		}
	}
	return errors.Join(durable.SyncDir(filepath.Join(root.Pinned(), subdir)), root.File.Sync())
}

// makeLike makes a directory that lets in whoever model does: by owner, mode, ACL and label.
func makeLike(path string, model *kmount.Dir) error {
	var st unix.Stat_t
	if err := unix.Fstat(model.Fd(), &st); err != nil {
		return err
	}
	if err := os.Mkdir(path, 0o700); err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	names, err := sysx.Listxattr(model.Pinned())
	err = errors.Join(err, os.Chown(path, int(st.Uid), int(st.Gid)), unix.Chmod(path, st.Mode&0o7777))
	for _, name := range names {
		if value, getErr := sysx.Getxattr(model.Pinned(), name); !strings.HasPrefix(name, "trusted.mountgate.") {
			if getErr != nil {
				err = errors.Join(err, getErr)
			} else if setErr := sysx.Setxattr(path, name, value, 0); !errors.Is(setErr, unix.EOPNOTSUPP) {
				err = errors.Join(err, setErr)
			}
		}
	}
	return err
}
