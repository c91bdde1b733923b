package recovery

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// Losses that run could miss by itself, and what it sees together with the driver.

func (p *pod) restoreByHand(snapshot string) {
	initial := p.flags[len(p.flags)-1]
	Run(p.t, "etcdutl", "snapshot", "restore", snapshot, "--data-dir", p.newClaim().dir, "--name", p.name, initial,
		"--initial-advertise-peer-urls", p.peerURL, "--bump-revision=1000000000", "--mark-compacted")
	Run(p.t, "chown", "-R", fmt.Sprint(user), p.dir)
}

func TestRunStartsNoEmptyMemberAmongRestoredOnes(t *testing.T) {
	a, b, c := newPods(t, "3.6", "rejoin", nil)
	share("founded", a.start(), b.start(), c.start())
	snapshot := Dir(t) + "/snapshot.db"
	a.Etcdctl(t, "snapshot", "save", snapshot)
	c.newClaim()
	a.restoreByHand(snapshot)
	b.restoreByHand(snapshot)
	a.start()
	c.start().isHeld("MemberMissing")
	b.start()
	share("healed", a, b, c)
	c.Expect(t, "founded", "founded")
}

func TestWhatRunHasFoundOutlivesIt(t *testing.T) {
	a, b, c := newPods(t, "3.6", "rejoin", nil)
	share("founded", a.start(), b.start(), c.start())
	c.newClaim()
	b.newClaim().start().isHeld("MemberMissing")
	c.start().isHeld("MemberMissing")
	a.newClaim()
	for _, p := range []*pod{b, c} {
		p.Kill()
		p.start().isHeld("MemberMissing")
	}
	a.start().isHeld("no new cluster is bootstrapped")
}

// lonePod is a cluster of one.
func lonePod(t *testing.T) *pod {
	p, _, _ := newPods(t, "3.6", "hold", nil)
	p.flags = []string{"--initial-cluster=" + p.name + "=" + p.peerURL}
	return p
}

func TestRunHoldsALogThatEndsBeforeItsDatabase(t *testing.T) {
	p, older := lonePod(t), Dir(t)
	share("first", p.start())
	Run(t, "cp", "-a", p.dir+"/member/wal", older)
	share("second", p)
	p.Stop()
	Run(t, "cp", "-a", older+"/wal", p.dir+"/member")
	p.start().isHeld("MemberDamaged")
}

func TestRunReadsTheDatabaseOfAnEtcdThatKeepsExiting(t *testing.T) {
	p := lonePod(t)
	share("first", p.start())
	for i := range 40 {
		Must(t, p.Put(fmt.Sprint("key-", i, "."), strings.Repeat("x", 2000)))
	}
	p.Stop()
	db := []byte(Read(t, p.dir+"/member/snap/db"))
	for at := 0; at < len(db); at += 4096 {
		if strings.Contains(string(db[at:at+4096]), "key-20.") {
			clear(db[at : at+4096])
		}
	}
	Must(t, os.WriteFile(p.dir+"/member/snap/db", db, 0o600))
	p.start()
	Eventually(t, "the verdict", func() error {
		if !p.Alive() {
			p.start()
		}
		return Expect(strings.Contains(p.Log(), "MemberDamaged"), true)
	})
}

// claim is a pod's volume, on a node whose driver has the default settings.
type claim struct {
	*Volume
	disk *Disk
}

func onClaims(t *testing.T, pods ...*pod) map[*pod]claim {
	claims := map[*pod]claim{}
	for _, p := range pods {
		disk := NewDiskOfSize(t, 1<<30)
		v := StartNode(t).Volume(p.name, "ext4", disk)
		v.Group = fmt.Sprint(user)
		claims[p], p.dir = claim{v.Up(), disk}, v.Target
		p.start()
	}
	share("founded", pods...)
	for _, c := range claims {
		c.untilNoVerdict()
	}
	return claims
}

func (c claim) untilNoVerdict() {
	Eventually(c.Node.T, "the driver to know the member, and have no verdict", func() error {
		r := c.Status()
		if r.State != mounter.StateOpen || r.Member == nil || r.Member.Mark.Term == 0 {
			return fmt.Errorf("%+v", r)
		}
		for _, reason := range append(verdict.Losses, mounter.Rollback) {
			if Warns(r, reason) {
				return fmt.Errorf("%+v", r.Warnings)
			}
		}
		return nil
	})
}

func TestRunHealsUnderTheDriversHold(t *testing.T) {
	a, b, c := newPods(t, "3.6", "rejoin", nil)
	claims := onClaims(t, a, b, c)
	heals := func(p *pod, old uint64) {
		p.start().untilSays("It votes and serves")
		share("healed "+p.name, p, a, b, c)
		p.Expect(t, "founded", "founded")
		Equal(t, "it is a new member", p.Standing(t).Header.MemberID != old, true)
		claims[p].untilNoVerdict()
	}

	// Its container restarts, with no call to the driver.
	old := a.Standing(t).Header.MemberID
	a.Kill()
	Run(t, "sh", "-c", `rm -rf "$0"/* || true`, a.dir) // the freeze may be quicker than its last step
	heals(a, old)

	// Its pod is made anew, on a disk that was wiped meanwhile.
	old = b.Standing(t).Header.MemberID
	b.Stop()
	claims[b].Down()
	claims[b].disk.With(func(root string) { Run(t, "sh", "-c", `rm -rf "$0"/data/*`, root) })
	claims[b].Up()
	heals(b, old)

	// A second loss within the hour waits for the operator.
	a.Kill()
	Run(t, "sh", "-c", `rm -rf "$0"/member || true`, a.dir)
	a.start().isHeld("less than an hour after")
	claims[a].Node.MustCLI("accept", claims[a].ID, "--yes")
	a.untilSays("It votes and serves")
}

// The next leader knows nothing of what the last one had, so only the node's mark shows this.
func TestRunHoldsALeaderThatWasRolledBack(t *testing.T) {
	a, b, c := newPods(t, "3.6", "hold", nil)
	claims := onClaims(t, a, b, c)
	for _, p := range []*pod{a, b, c} {
		if st := p.Standing(t); st.Leader == st.Header.MemberID && p != a {
			a, b, c = p, a, map[*pod]*pod{b: c, c: b}[p]
			break
		}
	}
	older := Dir(t)
	Run(t, "cp", "-a", a.dir+"/member", older)
	for _, value := range []string{"1", "2", "3"} {
		share(value, a, b, c)
	}
	a.Kill()
	share("another leads", b, c)
	claims[a].Down()
	claims[a].disk.With(func(root string) {
		Run(t, "sh", "-c", `rm -r "$0"/data/member && cp -a "$1"/member "$0"/data`, root, older)
	})
	claims[a].Up()
	a.start().isHeld("MemberStale")
	Equal(t, "the driver's verdict", claims[a].Status().Refusal.Reason, verdict.Stale)

	// With no driver, the directory stays frozen, and no member is removed in vain.
	a.Kill()
	a.onLoss = "rejoin"
	claims[a].Node.Kill()
	a.start().isHeld("has frozen")
	claims[a].Node.Restart()
	share("replaced", b, a, c)
	a.Expect(t, "3", "3")
	claims[a].untilNoVerdict()
}

func TestRunFoundsNoClusterOnAClaimThatHadOne(t *testing.T) {
	p := lonePod(t)
	c := onClaims(t, p)[p]
	p.Stop()
	Run(t, "sh", "-c", `rm -rf "$0"/* || true`, p.dir)
	p.start().isHeld("MemberMissing")
	c.Node.MustCLI("accept", c.ID, "--yes")
	share("afresh", p)
	c.untilNoVerdict()
}

func TestRunAloneHoldsADirectoryThatWasEmptied(t *testing.T) {
	p := lonePod(t)
	share("first", p.start())
	p.Stop()
	share("second", p.start())
	p.Stop()
	Run(t, "find", p.dir, "-mindepth", "1", "-delete")
	p.start().isHeld("MemberMissing")
	Must(t, os.RemoveAll(p.dir+"/mountgate"))
	share("afresh", p)
}

func TestTheDriverKnowsANestedMemberFromItsFirstStart(t *testing.T) {
	p, v := lonePod(t), StartNode(t).Volume("a", "ext4", NewDiskOfSize(t, 1<<30))
	v.Group = fmt.Sprint(user)
	p.dir = v.Up().Target + "/first"
	share("first", p.start())
	Eventually(t, "the mark", func() error { // status would make one itself
		marks, _ := filepath.Glob(v.Node.StateDir + "/records/*.json")
		return Expect(len(marks) == 1 && strings.Contains(Read(t, marks[0]), `"witness"`), true)
	})

	// Its --data-dir changes, first with the data and then without.
	p.Stop()
	Run(t, "cp", "-a", p.dir, v.Target+"/second")
	p.dir = v.Target + "/second"
	share("second", p.start())
	p.Stop()
	for dir, verdict := range map[string]string{"first": "MemberStale", "third": "MemberMissing"} {
		p.dir = v.Target + "/" + dir
		p.start().isHeld(verdict)
		p.Kill()
	}
	p.dir = v.Target + "/second"
	share("again", p.start())

	// The directory itself goes, while the driver is away.
	p.Stop()
	v.Node.Kill()
	Run(t, "sh", "-c", `chattr -R -i "$0"; rm -rf "$0"/*`, v.Target)
	p.start().isHeld("no new cluster is bootstrapped")
}

func TestRunFindsTheDriverThroughASubPath(t *testing.T) {
	p, v := lonePod(t), StartNode(t, "--check-interval", "200ms").Volume("a", "ext4", NewDiskOfSize(t, 1<<30))
	sub := v.Up().Target + "/sub"
	Run(t, "install", "-d", "-o", fmt.Sprint(user), sub)
	Run(t, "mount", "--bind", sub, p.dir)
	share("first", p.start())
	Eventually(t, "the channel", func() error { return Expect(strings.Contains(Names(t, p.dir), "mountgate"), true) })
	claim{Volume: v}.untilNoVerdict()
	p.Stop()
	Run(t, "sh", "-c", `rm -rf "$0"/* || true`, p.dir)
	p.start().isHeld("MemberMissing")
}

func TestAPodThatNoLongerUsesRunIsJudgedByTheDriver(t *testing.T) {
	p := lonePod(t)
	c := onClaims(t, p)[p]
	p.Stop()
	c.Down()
	c.Up()
	Equal(t, "the driver's exit code", c.Node.Stop(), 0)
	cmd, _ := EtcdCommand(c.Target)
	plain := Start(t, cmd)
	Eventually(t, "etcd to give up", func() error { return Expect(plain.Alive(), false) })
	Contains(t, plain.Log(), ".touch")

	// Once run has asked again, it needs no driver.
	c.Node.Restart()
	share("second", p.start())
	c.Node.Stop()
	p.Stop()
	share("third", p.start())
}
