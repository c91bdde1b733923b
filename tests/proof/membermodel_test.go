package proof

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// memberModel is a real etcd behind a gate with the default settings, whose member is wiped, rolled back and swapped.
type memberModel struct {
	*Host
	disk *Disk
	etcd *Etcd // nil while it is stopped
	// The member's history is a count of writes. There is one: to run on an old copy ends the newer ones.
	written int // the last write
	marked  int // the last write that a check has seen committed
	// copies were taken of the stopped member. While whole is false, the last one is the member as etcd left it.
	copies   []memberCopy
	whole    bool // the disk holds the member as etcd left it
	stranger string
}

type memberCopy struct {
	dir     string
	written int
}

// TestMemberModel: etcd never starts behind what was committed at the last check,
// and a member that has lost nothing is never held.
func TestMemberModel(t *testing.T) {
	t.Parallel()
	stranger := Dir(t)
	Seed(t, stranger, "another's", "--initial-cluster-token=another")
	rapid.Check(t, func(t *rapid.T) {
		m := &memberModel{disk: NewDiskOfSize(t, 512<<20), whole: true, stranger: stranger + "/member"}
		m.Host = NewHost(t, m.disk)
		m.Put(Pod("v1", m.DataDir))
		m.check(t)
		m.write(t)
		m.check(t)
		t.Repeat(map[string]func(*rapid.T){
			"check":       m.check,
			"write":       m.write,
			"write again": m.write,
			"kill etcd":   func(*rapid.T) { m.kill() },
			"reboot":      m.reboot,
			"wipe":        func(t *rapid.T) { m.replace(t, func() string { return "" }) },
			"swap":        func(t *rapid.T) { m.replace(t, func() string { return m.stranger }) },
			"roll back":   m.rollBack,
			"put back":    m.putBack,
		})
		m.putBack(t)
		m.write(t)
	})
}

// check is one pass, and the second invariant.
func (m *memberModel) check(t *rapid.T) {
	out, open := m.Try("host", "--once")
	if m.whole && !open {
		t.Fatalf("a member that lost nothing is held:\n%s", out)
	}
	if m.whole {
		m.marked = m.written
	} else if open { // an old copy that no mark speaks against is now the member
		m.start(t)
	}
}

// start is a kubelet that ignores the manifest, and the first invariant.
func (m *memberModel) start(t *rapid.T) {
	if m.etcd != nil {
		return
	}
	cmd, url := EtcdCommand(m.DataDir)
	etcd, value := &Etcd{Process: Start(t, cmd), EtcdClient: EtcdClient{URL: url}}, ""
	Eventually(t, "etcd to serve or to give up", func() (err error) {
		if value, err = etcd.Get("key"); !etcd.Alive() {
			return nil
		}
		return err
	})
	if !etcd.Alive() {
		Equal(t, "etcd fails behind an open gate", m.CanStart(), false)
		return
	}
	has, _ := strconv.Atoi(value)
	if has < m.marked {
		t.Fatalf("etcd has started on %q, behind write %d", value, m.marked)
	}
	m.etcd, m.written, m.whole = etcd, has, true
	m.copies = slices.DeleteFunc(m.copies, func(c memberCopy) bool { return c.written > has })
}

func (m *memberModel) write(t *rapid.T) {
	if m.start(t); m.etcd != nil {
		m.written++
		Must(t, m.etcd.Put("key", fmt.Sprint(m.written)))
		Must(t, m.etcd.Put("next", "the log marks a write as committed only with the next"))
	}
}

func (m *memberModel) kill() {
	if m.etcd != nil {
		m.etcd.Kill()
		m.etcd = nil
	}
}

func (m *memberModel) reboot(t *rapid.T) {
	m.kill()
	m.Reboot()
	if rapid.Bool().Draw(t, "the gate is quicker than kubelet") {
		m.check(t)
	}
}

// replace puts a copy, or nothing, in the member's place: while the machine is off, or with a check right after it.
func (m *memberModel) replace(t *rapid.T, source func() string) {
	m.kill()
	change := func(root string) {
		if m.whole {
			m.copies = append(m.copies, memberCopy{Dir(t) + "/member", m.written})
			Run(t, "cp", "-a", "--sparse=always", root+"/data/member", m.copies[len(m.copies)-1].dir)
		}
		Run(t, "chattr", "-i", root+"/data")
		Must(t, os.RemoveAll(root+"/data/member"))
		from := source()
		if m.whole = from == m.copies[len(m.copies)-1].dir; from != "" {
			Run(t, "cp", "-a", from, root+"/data")
		}
	}
	if len(MountsUnder(m.Staging)) > 0 && rapid.Bool().Draw(t, "mounted") {
		change(m.Staging)
		m.check(t)
		return
	}
	m.Reboot()
	m.disk.With(change)
	m.reboot(t)
}

func (m *memberModel) rollBack(t *rapid.T) {
	m.replace(t, func() string { return m.copies[rapid.IntRange(0, len(m.copies)-1).Draw(t, "copy")].dir })
}

func (m *memberModel) putBack(t *rapid.T) {
	m.replace(t, func() string { return m.copies[len(m.copies)-1].dir })
	m.check(t)
}
