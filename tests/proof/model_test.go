package proof

import (
	"fmt"
	"os"
	"slices"
	"testing"

	"golang.org/x/sys/unix"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// belief is what kubelet thinks of a mount.
type belief int

const (
	down belief = iota
	uncertain
	up
)

// subject is a volume that holds data, with kubelet's view of it and its present faults.
type subject struct {
	*Volume
	disk              *Disk // nil in the pool
	fsUUID            string
	staged, published belief
	remembered        bool // the node has seen its data since the records were last lost
	atBlank           bool
	cures             []func()
}

type model struct {
	node     *Node
	subjects []*subject
	blank    *Disk
	damaged  *Disk
	sums     string
}

func TestModel(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		m := newModel(t)
		actions := map[string]func(*rapid.T){
			"restart":      func(*rapid.T) { m.node.Restart() },
			"reboot":       m.reboot,
			"lose records": m.loseRecords,
		}
		for name, action := range map[string]func(*rapid.T, *subject){
			"bring up": m.bringUp, "bring up again": m.bringUp, "take down": m.takeDown, "heal": m.heal,
			"repeat stage": func(t *rapid.T, s *subject) { s.call(t, s.Stage) },
			"unmount":      unmount, "cover": cover, "shut down": shutDown, "remount": remount, "hold": hold, "mislead": m.mislead,
		} {
			actions[name] = func(t *rapid.T) { action(t, m.subjects[rapid.IntRange(0, len(m.subjects)-1).Draw(t, "volume")]) }
		}
		t.Repeat(actions)
		for _, s := range m.subjects {
			m.heal(t, s)
		}
		// The second invariant: what held data was never formatted, nor replaced by a blank disk.
		for _, s := range m.subjects {
			Equal(t, "the filesystem", s.Status().FSUUID.String(), s.fsUUID)
			s.Down()
		}
		Equal(t, "the blank and the damaged disk", m.blank.Sum()+m.damaged.Sum(), m.sums)
	})
}

func newModel(t *rapid.T) *model {
	m := &model{node: StartNode(t), blank: NewDisk(t), damaged: NewDiskOfSize(t, 32<<20).Mkfs("ext4")}
	m.damaged.Poke(0, make([]byte, 4096))
	m.sums = m.blank.Sum() + m.damaged.Sum()
	for _, fs := range Filesystems {
		disk := NewDisk(t)
		m.subjects = append(m.subjects, &subject{Volume: m.node.Volume(fs, fs, disk), disk: disk})
	}
	m.subjects = append(m.subjects, &subject{Volume: m.node.MustCreate("pool", "ext4")})
	for _, s := range m.subjects {
		s.fsUUID, s.staged, s.published, s.remembered = s.Up().Fill().Status().FSUUID.String(), up, up, true
	}
	return m
}

// call fails the test on any code after which kubelet would not clean up.
func (s *subject) call(t *rapid.T, rpc func() error) bool {
	err := rpc()
	if err != nil && status.Code(err) != codes.Unavailable {
		t.Fatalf("volume %s: %v", s.ID, err)
	}
	t.Logf("%s: %v", s.ID, err)
	if s.staged == down {
		s.staged = uncertain
	}
	return err == nil
}

// bringUp makes kubelet's next calls: once staged, it repeats only publish.
func (m *model) bringUp(t *rapid.T, s *subject) {
	if s.staged != up {
		if !s.call(t, s.Stage) {
			return
		}
		s.staged, s.remembered = up, true
	}
	staging, _ := kmount.Look(s.Staging)
	target, _ := kmount.Look(s.Target)
	if !s.remembered && !staging.Mounted && !target.Sealed && (!target.Mounted || target.FSType == "tmpfs") {
		// With no record, no staging mount and no target in sight, it was never staged.
		s.staged = uncertain
		return
	}
	if s.published = max(s.published, uncertain); s.call(t, s.Publish) {
		s.published, s.remembered = up, true
		s.ShowsOwnData() // the first invariant
	}
}

func (*model) takeDown(t *rapid.T, s *subject) {
	if s.published != down {
		if s.published = uncertain; !s.call(t, s.Unpublish) {
			return
		}
	}
	if s.published, s.staged = down, uncertain; s.call(t, s.Unstage) {
		s.staged = down
	}
}

// heal checks the third invariant: once the faults are gone, retries alone bring the volume back.
func (m *model) heal(t *rapid.T, s *subject) {
	s.cure()
	s.published = min(s.published, uncertain)
	for range 3 {
		if m.bringUp(t, s); s.published == up {
			return
		}
	}
	t.Fatalf("volume %s has not come back: %v", s.ID, s.Publish())
}

func (s *subject) cure() {
	for _, cure := range slices.Backward(s.cures) {
		cure()
	}
	s.cures = nil
}

func (m *model) reboot(*rapid.T) {
	for _, s := range m.subjects {
		s.cure()
		s.staged, s.published = min(s.staged, uncertain), min(s.published, uncertain)
	}
	m.node.Reboot()
}

// A node with no record cannot tell a blank disk from a new volume's, so these two faults never meet.
func (m *model) loseRecords(*rapid.T) {
	if !slices.ContainsFunc(m.subjects, func(s *subject) bool { return s.atBlank }) {
		m.node.LoseRecords()
		for _, s := range m.subjects {
			s.remembered = false
		}
	}
}

func (m *model) mislead(t *rapid.T, s *subject) {
	if s.disk == nil {
		return
	}
	other := m.subjects[0].disk
	if other == s.disk {
		other = m.subjects[1].disk
	}
	switch wrong := []*Disk{other, m.damaged, m.blank, nil}[rapid.IntRange(0, 3).Draw(t, "disk")]; {
	case wrong == nil:
		_ = os.Remove(s.Context["devicePath"])
		s.Hurried = true
	case wrong != m.blank || s.remembered:
		s.LeadTo(wrong)
		s.atBlank = wrong == m.blank
	}
	s.cures = append(s.cures, func() {
		s.LeadTo(s.disk)
		s.atBlank, s.Hurried = false, false
	})
}

// mount draws one of the volume's paths, and reports whether its own filesystem is on top there.
func (s *subject) mount(t *rapid.T) (at kmount.Point, own bool) {
	at, _ = kmount.Look([]string{s.Staging, s.Target}[rapid.IntRange(0, 1).Draw(t, "path")])
	return at, at.Mounted && at.FSType != "tmpfs"
}

func unmount(t *rapid.T, s *subject) {
	if at, own := s.mount(t); own {
		Unmount(t, at.Path)
	}
}

func cover(t *rapid.T, s *subject) {
	if at, _ := s.mount(t); at.Exists && unix.Mount("tmpfs", at.Path, "tmpfs", 0, "") == nil {
		s.cures = append(s.cures, func() { Unmount(t, at.Path) })
	}
}

func shutDown(t *rapid.T, s *subject) {
	if at, own := s.mount(t); own && !at.Broken {
		Shutdown(t, at.Path)
	}
}

func remount(t *rapid.T, s *subject) {
	flags := uintptr(rapid.SampledFrom([]int{0, unix.MS_BIND}).Draw(t, "only the mount"))
	if at, own := s.mount(t); own {
		t.Log(fmt.Sprint("remount: ", unix.Mount("", at.Path, "", unix.MS_REMOUNT|unix.MS_RDONLY|flags, "")))
	}
}

func hold(t *rapid.T, s *subject) {
	if at, own := s.mount(t); own && !at.Broken {
		s.cures = append(s.cures, HoldIn(t, at.Path).Kill)
	}
}
