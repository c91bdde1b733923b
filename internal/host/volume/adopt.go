package volume

import (
	"context"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

const adoptCommand = "adopt"

// Adopt brings a member under the gate: from dataDir if it lies there, and
// otherwise from the volume's disk. Only a's FSUUID and Subdir count.
func Adopt(a mounter.Adoption) Procedure {
	return func(ctx context.Context, s Situation) (*Plan, error) {
		plan, err := planAdopt(a)(ctx, s)
		if err == nil {
			plan.Steps = append(plan.Steps, func(ctx context.Context) error { return s.dropMark(ctx, s.Name, s.OnLoss) })
		}
		return plan, err
	}
}

func planAdopt(a mounter.Adoption) Procedure {
	return func(ctx context.Context, s Situation) (*Plan, error) {
		a := s.adoption(a.FSUUID, a.Subdir)
		if a.Subdir != "" {
			if _, _, err := mounter.ParseParams(map[string]string{"subdir": a.Subdir}); err != nil {
				return nil, err
			}
			a.Subdir = filepath.Clean(a.Subdir)
		}
		switch {
		case s.Unfinished.Command != "" && s.Unfinished.Command != adoptCommand:
			return nil, moveUnfinished(s.Name, s.Finisher)
		case a.Subdir != "" && s.Request.Subdir != "" && a.Subdir != s.Request.Subdir:
			return nil, fmt.Errorf("--subdir is %q, but the config's subdir is %q; correct the config, or take subdir out of it", a.Subdir, s.Request.Subdir)
		case a.Subdir == ManifestsDir:
			return nil, fmt.Errorf("--subdir may not be %q, where the manifest is kept", a.Subdir)
		case s.Leftover != "":
			return nil, leftoverMount(s.Facts)
		case s.Unfinished.sinks():
			return s.planSink(s.Unfinished), nil
		case s.Unfinished.Command != "", len(s.Ungated) > 0 && s.UngatedOn == BareDir:
			return s.planCopyIn(ctx, a)
		case len(s.Ungated) > 0 && s.UngatedOn == OtherDisk:
			return nil, dataOnOtherDisk(s.Facts)
		}
		return s.planAdoptDisk(ctx, a)
	}
}

// Adopt accepts a disk as a CSI volume's, and says first what it holds.
func (n *Node) Adopt(ctx context.Context, a mounter.Adoption, confirm func(plan string) error) error {
	c, err := n.candidate(ctx, a)
	if err != nil {
		return err
	}
	known, err := n.known(a.ID)
	if err != nil {
		return err
	}
	text := acceptance(a.ID, c)
	// The gate can adopt a disk that it cannot mount yet, and checks the subdir again when it does.
	disk, peekErr := peek(ctx, c.Device, c.FSType, kmount.SkipJournal, []string{a.Subdir}, nil)
	found := disk.members.Under(filepath.Clean(a.Subdir)).Likeliest()
	switch {
	case peekErr != nil:
		text = append(text, "What it holds is not known: "+peekErr.Error()+".")
	case found == nil && len(disk.members) > 0:
		return Facts{Name: a.ID}.refusal(mounter.DataElsewhere, fmt.Sprintf("the subdir %q holds no member; etcd's data lies in %s on the disk", a.Subdir, disk.members),
			untouched+"Give --subdir the directory that the pod is to see; . is the disk's root")
	default:
		text = append(text, whoseMember(known, found)...)
	}
	if err := confirm(strings.Join(text, "\n")); err != nil {
		return err
	}
	a.Device, a.FSUUID, a.Confirm = c.Device, c.FSUUID, nil
	if err := n.Gate.Adopt(ctx, a); err != nil {
		return err
	}
	if err := n.dropMark(ctx, a.ID, ""); err != nil {
		return err
	}
	// Which of several the pod sees is settled when the disk is mounted.
	gone := found == nil && peekErr == nil && c.FSUUID != c.Replaces
	return n.remember(ctx, a.ID, func(m *memory) { m.startOver(known, nil, gone) })
}

// startOver makes found the volume's member. If the known one is gone with its disk, the loss stands.
func (m *memory) startOver(known *sighting, found *etcddir.Member, gone bool) {
	m.Member, m.Lost = idsOf(found), ""
	if gone && known != nil {
		m.Member, m.Lost = known.pinned(), describeLoss(known, nil)
	}
}

func acceptance(id string, c mounter.Candidate) []string {
	text := []string{fmt.Sprintf("Volume %s will accept the %s filesystem %s (%s) on %s.", id, c.FSType, c.FSUUID, words.Size(c.Size), c.Device)}
	if c.Replaces == c.FSUUID {
		text = append(text, "It is the volume's already, so this acknowledges the warnings on it.")
	} else if c.Replaces != uuid.Nil {
		text = append(text, fmt.Sprintf("It replaces filesystem %s, which will be refused from now on.", c.Replaces))
	}
	if c.KnownAs != "" {
		text = append(text, fmt.Sprintf("Volume %s has the same UUID: go on only if this disk is a clone, or is leaving that volume.", c.KnownAs))
	}
	return text
}

// whoseMember compares the member on a disk with the one that this node has had.
func whoseMember(known *sighting, found *etcddir.Member) []string {
	switch {
	case known != nil && (found == nil || !known.hasIDsOf(*found)):
		return []string{"DANGER: " + doubtAbout(known, found) + "."}
	case found == nil:
		return []string{"The disk holds no member, so etcd will start empty."}
	}
	return []string{fmt.Sprintf("It holds %s.", nameOf(found.MemberID, found.ClusterID))}
}

// doubtAbout says why what a disk holds may not be the known member.
func doubtAbout(known *sighting, found *etcddir.Member) string {
	had := nameOf(known.MemberID, known.ClusterID)
	switch {
	case found == nil:
		return fmt.Sprintf("the disk holds no member, and this node had %s. etcd will start EMPTY", had)
	case known.MemberID == "":
		return fmt.Sprintf("the disk holds %s, and nothing shows that it is the one that this node had", nameOf(found.MemberID, found.ClusterID))
	}
	return fmt.Sprintf("the disk holds %s. That is not this node's, which is %s", nameOf(found.MemberID, found.ClusterID), had)
}

func (s Situation) adoption(fsUUID uuid.UUID, subdir string) mounter.Adoption {
	return mounter.Adoption{ID: s.Name, Device: s.Device, Staging: s.Request.Staging, FSUUID: fsUUID, Subdir: subdir}
}

// nameSubdir records which directory is shown, on the node and on the disk.
func (s Situation) nameSubdir(fsUUID uuid.UUID, subdir string) Action {
	return func(ctx context.Context) error {
		if err := s.Gate.Adopt(ctx, s.adoption(fsUUID, subdir)); err != nil {
			return err
		}
		return s.stage(ctx, s.Request)
	}
}

// showsMember is the last check of a move onto the volume, and makes what it finds the volume's member.
func (s Situation) showsMember(subdir string) Action {
	return func(ctx context.Context) error {
		report, err := s.inspect(ctx, s.Name)
		if err != nil {
			return err
		} else if report.Subdir != subdir || report.Usage == nil {
			return fmt.Errorf("the disk is not staged with %q shown; see: mountgate status", subdir)
		}
		settings, _ := s.etcd(false)
		found := sight{members: report.Members, etcdAt: settings.Under(s.DataDir)}.inUse()
		return s.remember(ctx, s.Name, func(m *memory) {
			m.Shown = mapping{Subdir: subdir, DataDir: s.DataDir}
			if len(report.Members) > 0 {
				m.startOver(nil, found, false)
			}
		})
	}
}
