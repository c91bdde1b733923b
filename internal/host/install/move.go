package install

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/config"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The checks and the plan of a move to another disk. Its steps are in move_steps.go.

// CannotMove is its refusal.
const CannotMove mounter.Reason = "CannotMove"

// MoveOptions are the operator's choices.
type MoveOptions struct {
	// Device may be empty while a move is unfinished. The old disk's then gives that up.
	Device           string
	Config, StateDir string
	Timeout          time.Duration
}

// Moved is the result of a move.
type Moved struct {
	Device    string `json:"device,omitempty"`
	OldDevice string `json:"oldDevice,omitempty"`
}

// move takes a volume's data to another disk.
type move struct {
	situation
	record.Move
	options MoveOptions
	result  *Moved
	// target is the disk that the volume ends on: To, or From for a move that is given up.
	target state.DiskAt
	// config is the volume's, once the file has been changed.
	config config.Volume
	// forgets means that what the node has noted of an earlier new disk is in the way.
	forgets bool
	// slowDisk is a warning, or "".
	slowDisk string
}

// Move copies a volume to a blank disk, makes that the volume's, and changes the config. The old disk is not written to.
func Move(o MoveOptions, result *Moved) volume.Procedure {
	return func(ctx context.Context, s volume.Situation) (*procedure.Plan, error) {
		m := &move{situation: situation{Situation: s, stops: true}, Move: s.Record.Recovery.Move, options: o, result: result}
		plan, err := m.plan(ctx)
		return plan, procedure.Refuse(s.Name, CannotMove, err)
	}
}

func isSameDisk(a, b string) bool {
	return a == b || blockdev.NumberAt(a) != 0 && blockdev.NumberAt(a) == blockdev.NumberAt(b)
}

func (m *move) plan(ctx context.Context) (*procedure.Plan, error) {
	device := cmp.Or(m.options.Device, m.To.Device)
	onlyEnds := m.Underway() && isSameDisk(device, m.Device) // its end opens the gate, if the gate agrees
	switch unfinished := m.Volume.Unfinished(ctx); {
	case m.Unfinished.Command == volume.MoveCommand:
		return m.planToFinish(device)
	case m.Unfinished.Command != "":
		return nil, m.UnfinishedMove()
	case unfinished != "" && unfinished != volume.MoveCommand:
		return nil, procedure.Obstacle("a "+unfinished+" has not finished", "First run: "+words.Command(unfinished, m.Name))
	case device == "":
		return nil, outcome.WrongCall.Errorf("name the new disk with --device; to list the blank ones, run: mountgate setup")
	case m.Phase != volume.Open && !m.isOnlyFrozen() && !onlyEnds, m.Verdict != nil && m.Reason != "", m.Files.Unknown != "":
		return nil, procedure.Obstacle("the gate does not show a valid member on a working disk, so there is nothing to copy", "For the next step, run: mountgate status")
	case m.MountedDevice() != m.Device:
		return nil, procedure.Obstacle(
			fmt.Sprintf("%s names %s, but the data is on %s", m.options.Config, m.Device, m.MountedDevice()),
			"Put "+m.MountedDevice()+" there as the device, and run this again. The move changes the config itself",
		)
	case isSameDisk(device, m.Device):
		return m.planToStay(), nil
	}
	m.Move = record.Move{
		From: state.DiskAt{Device: m.Device, FSUUID: m.Report.FSUUID}, To: state.DiskAt{Device: blockdev.StableName(device)},
		Subdir: m.Report.Subdir, Restarts: m.Restarts || m.Running,
	}
	text, err := m.check(ctx)
	return &procedure.Plan{
		Text: text, Intent: procedure.Intent{Command: volume.MoveCommand}, Claim: m.claim,
		Prepare: []procedure.Action{m.stop, m.copy, m.stoppedIn(m.DataDir)}, Steps: m.steps(), Record: m.record, End: m.end,
	}, err
}

// claim is what can be done while etcd runs.
func (m *move) claim(ctx context.Context) error {
	if err := m.prepareDisk(ctx); err != nil {
		return err
	}
	return m.halt(ctx)
}

// isOnlyFrozen is a volume as a stopped daemon or a killed move leaves it, which the next pass opens.
func (m *move) isOnlyFrozen() bool {
	return m.Phase == volume.Held && m.Verified && !m.Holds && m.Flagged
}

// planToStay also ends a move that had finished but for its last words, or that had changed nothing but the new disk.
func (m *move) planToStay() *procedure.Plan {
	if m.Underway() && m.To.FSUUID == m.Report.FSUUID {
		m.target = m.To
		return &procedure.Plan{Text: []string{"The interrupted move of " + m.Name + " will be finished."}, End: m.end}
	} else if m.Underway() {
		m.target = m.From
		record := func(rec *state.HostRecord) { rec.NoteOldDisk(m.To) }
		return &procedure.Plan{Text: []string{"The move to " + m.To.Device + " will be given up."}, Steps: []procedure.Action{m.dropNewDisk}, Record: record, End: m.end}
	}
	return &procedure.Plan{Text: []string{fmt.Sprintf("Volume %s is on %s already, so nothing will be changed.", m.Name, m.Device)}}
}

// planToFinish goes on to the new disk, or back to the old one.
func (m *move) planToFinish(device string) (*procedure.Plan, error) {
	text := "The interrupted move to " + m.To.Device + " will be finished."
	switch {
	case !m.Underway():
		return nil, procedure.Obstacle("the record of the unfinished move is lost", "Put the disk with the newest data in the config, and run: "+words.Command("forget", m.Name))
	case volume.FilesystemOn(state.DiskAt{Device: device, FSUUID: m.To.FSUUID}) != "": // it may have another name since a reboot
		m.To.Device = blockdev.StableName(device)
		m.target = m.To
	case volume.FilesystemOn(state.DiskAt{Device: device, FSUUID: m.From.FSUUID}) != "":
		m.From.Device = blockdev.StableName(device)
		m.target, text = m.From, "The interrupted move will be given up, and etcd goes on from "+m.From.Device+"."
	default:
		return nil, procedure.Obstacle(
			fmt.Sprintf("a move from %s to %s has not finished, and neither disk's filesystem is found on %s", m.From.Device, m.To.Device, device),
			"Attach the new disk, and run this again. To go back to the old one, run: "+words.Command(volume.MoveCommand, m.Name, "--device", m.From.Device),
		)
	}
	if _, err := m.editedConfig(); err != nil {
		return nil, err
	}
	return &procedure.Plan{Text: []string{text}, Intent: m.Unfinished, Steps: m.steps(), Record: m.record, End: m.end}, nil
}

func (m *move) check(ctx context.Context) (text []string, err error) {
	m.target = state.DiskAt{Device: m.To.Device, FSUUID: uuid.New()} // that of a filesystem which has yet to be made
	disk, err := m.checkNewDisk(ctx)
	if err != nil {
		return nil, err
	} else if _, err := m.editedConfig(); err != nil {
		return nil, err
	} else if err := m.checkNoMountBelow(); err != nil {
		return nil, err
	}
	if disk.Blank {
		text = append(text, fmt.Sprintf("%s (%s) is blank, and will be FORMATTED.", m.To.Device, words.Size(disk.Size)))
	}
	text = append(text,
		fmt.Sprintf("The data of %s will be copied from %s to %s, and compared. %s will then name the new disk.", m.Name, m.From.Device, m.To.Device, m.options.Config),
		"The old disk keeps its copy, with every Secret, until you erase it.")
	wasEncrypted, _ := blockdev.Encryption(m.Report.Device)
	if _, isEncrypted := blockdev.Encryption(blockdev.NumberAt(m.To.Device)); wasEncrypted && !isEncrypted {
		text = append(text, "WARNING: the old disk is encrypted, and no encryption is seen under the new one.")
	}
	if !m.Running {
		return text, nil
	}
	settings, _ := m.Volume.Settings(ctx) // then no member answers
	dangers, err := checkPeers(ctx, settings)
	return slices.Concat(text, []string{stopsEtcd}, dangers), err
}

// newDisk is the request that stages the new disk beside the old one, under a name that no volume can have.
func (m *move) newDisk() mounter.Volume {
	request := m.Volume.Request
	request.ID, request.Staging, request.Devices = request.ID+"+new", request.Staging+"+new", []string{m.To.Device}
	request.FSUUID, request.Subdir = uuid.Nil, m.Subdir
	if request.Format == mounter.FormatNever { // that is about the config's device
		request.Format = mounter.FormatBlank
	}
	return request
}

// checkNewDisk takes a blank disk, or one on which an interrupted move has left only its unfinished copy.
func (m *move) checkNewDisk(ctx context.Context) (mounter.Finding, error) {
	request := m.newDisk()
	disk, err := m.Volume.Node.Disks.Examine(ctx, request)
	if m.forgets = err != nil; m.forgets {
		request.ID += "+other"
		disk, err = m.Volume.Node.Disks.Examine(ctx, request)
	}
	erase := "Name a blank disk. If nothing on this one is needed, erase it: " + words.Erase(m.To.Device)
	switch refusal, refused := errors.AsType[*mounter.Refusal](err); {
	case refused && refusal.Reason == mounter.Unrecognized:
		return disk, procedure.Obstacle(refusal.Found, erase)
	case refused: // its own cure would change the volume's disk, or erase one that is in use
		return disk, procedure.Obstacle(refusal.Found, "Name a blank disk. To list the disks, run: mountgate setup")
	case err != nil:
		return disk, err
	case disk.FSUUID == m.From.FSUUID:
		return disk, procedure.Obstacle(m.To.Device+" is a clone of the volume's disk", erase)
	}
	if dir := m.Volume.Backups.Schedule.Dir; dir != "" && blockdev.ShareADisk(deviceUnder(dir), blockdev.NumberAt(m.To.Device)) {
		return disk, procedure.Obstacle(m.To.Device+" is on the same disk as the backups in "+dir, "Name another disk")
	}
	size, err := treecopy.Size(m.DataDir)
	if err := room.Check("the copy", m.To.Device, size+procedure.WALRoom/2, room.OnBlankDisk(disk.Size)); err != nil { // etcd adds a segment at once
		return disk, procedure.Obstacle(err.Error(), "Name a larger disk")
	}
	if disk.Blank || err != nil {
		return disk, err
	}
	_, err = gate.Peek(ctx, m.To.Device, disk.FSType, kmount.ReplayJournal, nil, func(root string, holds gate.Disk) error {
		if entries, _ := os.ReadDir(filepath.Join(root, m.Subdir)); len(entries)+len(holds.Members) > 0 {
			return procedure.Obstacle(m.To.Device+" has been this volume's disk, and holds a copy of etcd's data", erase)
		}
		return nil
	})
	return disk, err
}

// editedConfig returns the file's text for the target.
func (m *move) editedConfig() ([]byte, error) {
	text, err := etcd.ReadFile(m.options.Config)
	if err == nil {
		text, m.config, err = config.WithDisk(text, m.options.StateDir, m.Name, m.target)
	}
	if err == nil {
		err = system.CheckWritable(kmount.Resolve(m.options.Config))
	}
	if err != nil {
		return nil, procedure.Obstacle(m.options.Config+" cannot be given the new disk: "+err.Error(), "Fix this, and run this again")
	}
	return text, nil
}
