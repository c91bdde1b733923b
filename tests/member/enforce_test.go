package member

import (
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func untilFrozen(t T, dir string, want bool) {
	t.Helper()
	Eventually(t, "the flag of "+dir, func() error {
		at, _ := kmount.Look(dir)
		return Expect(at.Sealed, want)
	})
}

// watch starts the daemon, and waits for its first pass.
func (r *rig) watch() (metrics string) {
	metrics = fmt.Sprint("127.0.0.1:", Port())
	r.Args = append(r.Args, "--metrics-address", metrics)
	r.Start()
	untilSeries(r.t, metrics, `mountgate_volume_state{state="open",volume="etcd-main"}`)
	return metrics
}

func untilSeries(t T, address, series string) {
	t.Helper()
	Eventually(t, series, func() error { return Expect(HasSeries(address, series+" 1"), true) })
}

func TestFrozenBeforeAnyVerdict(t *testing.T) {
	r := three(t)
	metrics := r.watch()
	// No pass can reach a verdict while the test has the volume's lock.
	unlock, err := state.WaitForLock(t.Context(), time.Minute, state.HostRecordsIn(state.HostDir(r.StateDir)).Lock, "etcd-main")
	Must(t, err)
	r.us.Kill()
	Must(t, os.Rename(r.Staging+"/data/member", r.Staging+"/set-aside"))
	untilFrozen(t, r.DataDir, true)
	r.cannotStart()
	Contains(t, r.Entry(), "link to")
	unlock()
	r.UntilEntry("absent")
	untilSeries(t, metrics, `mountgate_member_verdict{verdict="MemberMissing",volume="etcd-main"}`)

	r.Do("pause", "etcd-main")
	Must(t, os.Rename(r.Staging+"/set-aside", r.Staging+"/data/member"))
	r.Do("resume", "etcd-main")
	Eventually(t, "the gate", func() error { return Expect(r.CanStart(), true) })
}

func TestEtcdThatStartedBeforeTheLossGoesOn(t *testing.T) {
	// The freeze may be quicker than rm's last step.
	for name, lose := range map[string]string{"wiped": `rm -r member || [ -z "$(ls member)" ]`, "set-aside": "mv member member.bak", "no-log": "rm member/wal/*.wal"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, 1, "etcd")
			r.watch()
			Run(t, "sh", "-c", `cd "$0" && `+lose, r.DataDir)
			untilFrozen(t, r.DataDir, true)
			r.Fails("host --once", "etcd is held", "(Member")
			Contains(t, r.Entry(), "link to")
			r.write(1)
			r.us.Kill()
			r.cannotStart()
		})
	}
}

func TestEtcdThatStartedOnALossUnseenIsStopped(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.us.Kill()
	whole := r.copyOf(r.us)
	r.wipe()
	r.start(r.us)
	r.Fails("host --once", "MemberStale")
	Equal(t, "the manifest", r.Entry(), "absent")
	r.us.Kill()
	r.holds(verdict.Stale)
	r.putBack(whole)
	r.comesBack()
}

func TestWarnOpensAndKeepsSayingSo(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.Configure("    onLoss: warn")
	r.us.Kill()
	r.wipe()
	r.Do("host", "--once")
	Equal(t, "it warns", Warns(r.Status(), verdict.Missing), true)
	r.start(r.us)
	r.Do("host", "--once")
	r.write(30) // past the mark
	status := r.Status()
	Equal(t, "it still warns", status.State == mounter.StateOpen && Warns(status, verdict.Stale), true)

	// What was let start stays a warning under any policy, and the mark goes on from it.
	r.Configure("    onLoss: HOLD")
	r.us.Kill()
	r.Reboot()
	r.Do("host", "--once")
	Equal(t, "it warns under hold", Warns(r.Status(), verdict.Stale), true)
	older := r.copyOf(r.us)
	r.start(r.us)
	r.write(3)
	r.us.Kill()
	r.Do("host", "--once")
	newest := r.copyOf(r.us)
	r.putBack(older)
	r.holds(verdict.Stale)
	r.putBack(newest)
	r.Do("accept", "etcd-main", "--yes")
	r.opens()
	Equal(t, "it warns of a loss", WarnsOfLoss(r.Status()), false)
}

func TestNestedMemberAndItsOwnWALDirectory(t *testing.T) {
	t.Parallel()
	for _, lost := range []string{"etcd", "wal"} {
		r := &rig{t: t, program: "etcd", Host: NewHost(t, NewDiskOfSize(t, 1<<30))}
		r.us = newPeer("a", r.DataDir+"/etcd", []string{"--wal-dir=" + r.DataDir + "/wal"})
		r.us.flags = append(r.us.flags, "--initial-cluster="+r.initialCluster())
		r.declare()
		r.opens()
		r.start(r.us)
		r.write(3)
		r.comesBack()
		r.us.Stop()
		Must(t, os.Rename(r.DataDir+"/"+lost, r.DataDir+"/"+lost+"-old"))
		r.holds(verdict.Damaged)
	}
}

func TestDataAndWALOnTwoVolumes(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, program: "etcd", Host: NewHost(t, NewDiskOfSize(t, 1<<30))}
	r.Configure("  - name: etcd-wal", "    device: "+NewDiskOfSize(t, 1<<30).Path,
		"    dataDir: "+r.Dir+"/log", "    manifest: "+r.Manifest)
	r.us = newPeer("a", r.DataDir, []string{"--wal-dir=" + r.Dir + "/log/wal"})
	r.us.flags = append(r.us.flags, "--initial-cluster="+r.initialCluster())
	r.declare()
	r.opens()
	r.start(r.us)
	r.write(3)
	r.opens()
	r.comesBack()
	r.us.Stop()
	for volume, part := range map[string]string{"etcd-main": r.DataDir + "/member", "etcd-wal": r.Dir + "/log/wal"} {
		Must(t, os.Rename(part, part+"-old"))
		r.Fails("host --once", volume+": etcd is held", "(MemberMissing)")
		Equal(t, "the manifest", r.Entry(), "absent")
		r.Do("pause", volume)
		Must(t, os.Rename(part+"-old", part))
		r.Do("resume", volume)
		r.opens()
	}
	r.comesBack()
}

func TestWALDirectoryIsNotFrozenUnderItsEtcd(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, program: "etcd", Host: NewHost(t, NewDiskOfSize(t, 1<<30))}
	wal := r.DataDir + "/wal"
	r.us = newPeer("a", r.Dir+"/elsewhere", []string{"--wal-dir=" + wal})
	r.us.flags = append(r.us.flags, "--initial-cluster="+r.initialCluster())
	r.declare()
	r.Do("host", "--once")
	r.start(r.us)
	r.write(20)
	r.Do("host", "--once")
	r.us.Kill()
	Run(t, "rm", "-r", wal, r.us.dir)
	r.start(r.us)
	r.Do("pause", "etcd-main") // no verdict stops a process that a pause has seen
	r.Do("resume", "etcd-main")
	r.Configure("    onLoss: hold")
	r.Fails("host --once", "MemberStale")
	untilFrozen(t, wal, false)
	r.us.Kill()
	r.Fails("host --once", "MemberStale")
	untilFrozen(t, wal, true)
}

func TestBadPolicy(t *testing.T) {
	t.Parallel()
	NewHost(t, nil, "    onLoss: stop").Fails("host --validate", "line 6", `onLoss "stop": use warn, hold or rejoin`)
}

// kubeadm joins only into an empty directory.
func TestWipeThatTheFreezeOvertakesIsFinished(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.watch()
	r.us.Kill()
	Must(t, os.RemoveAll(r.DataDir+"/member/snap"))
	untilFrozen(t, r.DataDir, true)
	Contains(t, fmt.Sprint(os.RemoveAll(r.DataDir+"/member")), "operation not permitted")
	Eventually(t, "an empty directory", func() error { return Expect(Names(t, r.DataDir), "") })
	untilFrozen(t, r.DataDir, true)
	r.cannotStart()
}
