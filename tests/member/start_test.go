package member

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// Every start is judged first. A gate that is suspended sees no wipe, so only the check of the start can pass these tests.

// suspend stops a process, as a starved one is stopped.
func suspend(t T, p *Process) (resume func()) {
	Must(t, unix.Kill(p.Pid, unix.SIGSTOP))
	Eventually(t, "the process to stop", func() error {
		return Expect(strings.Contains(Read(t, fmt.Sprint("/proc/", p.Pid, "/status")), "(stopped)"), true)
	})
	resume = func() { _ = unix.Kill(p.Pid, unix.SIGCONT) }
	t.Cleanup(resume)
	return resume
}

// untilWaits returns once an etcd is in the call that the kernel holds.
func untilWaits(t T, etcd *Process, dataDir string) {
	t.Helper()
	Eventually(t, "etcd to wait for its verdict", func() error {
		Equal(t, "etcd is alive", etcd.Alive(), true)
		_, err := os.Lstat(dataDir + "/.touch")
		return err
	})
}

func isRefused(t T, etcd *Process) {
	t.Helper()
	Eventually(t, "etcd to give up", func() error { return Expect(etcd.Alive(), false) })
	Contains(t, etcd.Log(), ".touch")
	Lacks(t, etcd.Log(), "ready to serve")
}

func TestAStartWaitsForASuspendedDaemon(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		script string
		reason mounter.Reason
	}{
		"wiped":       {"rm -r member", verdict.Missing},
		"overwritten": {`cp "$1"/wal/*.wal member/wal && cp "$1"/snap/db member/snap`, verdict.Stale},
		"cut-short":   {"truncate -s 4096 member/snap/db", verdict.Damaged},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, 1, "etcd")
			r.us.Kill()
			older := r.copyOf(r.us)
			r.start(r.us)
			r.write(3)
			r.watch()
			resume := suspend(t, r.Process)
			r.us.Kill()
			Run(t, "sh", "-c", `cd "$0" && `+c.script, r.DataDir, older)
			r.launch(r.us)
			untilWaits(t, r.us.Process, r.DataDir)
			resume()
			isRefused(t, r.us.Process)
			r.refuses(c.reason)
			Lacks(t, Names(t, r.DataDir), ".touch") // kubeadm joins only into a directory that is empty
		})
	}
}

func TestARunningEtcdNeverWaits(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd", "--snapshot-count=5")
	Write(t, r.DataDir+"/server.crt", "etcd reads its key pair at every handshake")
	r.watch()
	resume := suspend(t, r.Process)
	Run(t, "timeout", "--signal=KILL", "30", "sh", "-ec", `echo >>"$0"; cat "$0"`, r.DataDir+"/server.crt")
	for i := range 70 { // past the end of a WAL segment
		Must(t, r.us.Put(fmt.Sprint("large", i%2), strings.Repeat("x", 1<<20)))
	}
	r.us.Etcdctl(t, "defrag")
	r.us.Snapshot(t)
	r.write(3)

	r.us.Kill()
	r.launch(r.us)
	untilWaits(t, r.us.Process, r.DataDir)
	resume()
	r.haveAll(r.us)
}

func TestNoEtcdStartsWhileTheDaemonIsStopped(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	for _, open := range []func(){
		func() { r.Do("host", "--once") },
		func() {
			r.Do("pause", "etcd-main")
			r.Do("resume", "etcd-main")
			r.cannotStart()
			r.Do("accept", "etcd-main", "--yes")
			Equal(t, "status warns", Warns(r.Status(), volume.GateStopped), true)
		},
		func() {
			r.watch()
			r.Stop()
			r.Do("pause", "etcd-main")
		},
	} {
		r.watch()
		Equal(t, "the daemon's exit code", r.Stop(), 0)
		r.write(1)
		Equal(t, "status", cmp.Or(r.Status().Refusal, &mounter.Refusal{}).Reason, volume.GateStopped)
		r.us.Kill()
		r.cannotStart()
		open()
		r.start(r.us)
		r.haveAll(r.us)
	}
}

func TestAFrozenDirectoryCannotBeMovedAsideWithItsParent(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, program: "etcd", Host: NewHost(t, NewDiskOfSize(t, 1<<30))}
	r.us = newPeer("a", r.DataDir+"/a/b", nil)
	r.us.flags = []string{"--initial-cluster=" + r.initialCluster()}
	r.declare()
	r.opens()
	r.start(r.us)
	r.write(1)
	r.watch()
	r.Stop()
	Equal(t, "the move is refused", errors.Is(os.Rename(r.DataDir+"/a", r.DataDir+"/aside"), unix.EPERM), true)
	r.comesBack()
}

func TestReleaseAfterAStartWasKilled(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.us.Kill()
	Write(t, r.DataDir+"/.touch", "")
	r.watch()
	r.Do("release", "etcd-main", "--yes")
	r.start(r.us)
	r.haveAll(r.us)
}

func TestAStartAfterResumeWaitsForASuspendedDaemon(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.Do("pause", "etcd-main")
	r.watch()
	resume := suspend(t, r.Process)
	r.Do("resume", "etcd-main")
	r.us.Kill()
	r.wipe()
	r.launch(r.us)
	untilWaits(t, r.us.Process, r.DataDir)
	resume()
	isRefused(t, r.us.Process)
}

// The test plays systemd: it keeps the descriptor that the daemon hands it, and runs the unit's ExecStopPost.
func TestAStartWaitsForADaemonThatWasKilled(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	systemd, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprint("@mountgate-notify-", Port())})
	Must(t, err)
	defer func() { _ = systemd.Close() }()
	daemon := r.Command("host")
	daemon.Env = append(os.Environ(), "NOTIFY_SOCKET="+systemd.LocalAddr().String())
	r.Process = Start(t, daemon)
	kept, text, control := -1, make([]byte, 4096), make([]byte, unix.CmsgSpace(4))
	for passed := false; !passed; {
		n, controlled, _, _, err := systemd.ReadMsgUnix(text, control)
		Must(t, err)
		if messages, _ := unix.ParseSocketControlMessage(control[:controlled]); len(messages) > 0 {
			Contains(t, string(text[:n]), "FDSTORE=1")
			fds, _ := unix.ParseUnixRights(&messages[0])
			kept = fds[0]
		}
		passed = strings.HasPrefix(string(text[:n]), "STATUS=")
	}
	r.Kill()
	r.write(1)
	r.us.Kill()
	r.wipe()
	r.launch(r.us)
	untilWaits(t, r.us.Process, r.DataDir)
	Contains(t, Read(t, Root()+"/deploy/host/mountgate.service"), "FileDescriptorStoreMax=1", "ExecStopPost=-/usr/bin/mountgate host --stopped")
	r.Do("host", "--stopped")
	Must(t, unix.Close(kept))
	isRefused(t, r.us.Process)
	r.launch(r.us)
	isRefused(t, r.us.Process)
}

// If systemd kept them while the daemon keeps failing, no pause would let etcd start.
func TestADaemonThatCannotStartDropsTheLastOnesMarks(t *testing.T) {
	t.Parallel()
	systemd, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: fmt.Sprint("@mountgate-notify-", Port())})
	Must(t, err)
	defer func() { _ = systemd.Close() }()
	daemon := exec.Command(Binary(), "host", "--no-such-flag")
	daemon.Env = append(os.Environ(), "NOTIFY_SOCKET="+systemd.LocalAddr().String(), "LISTEN_FDNAMES=mountgate-starts")
	Equal(t, "its exit code", Start(t, daemon).Wait(), 64)
	Must(t, systemd.SetReadDeadline(time.Now().Add(time.Second))) // it has been sent by now
	text := make([]byte, 4096)
	n, err := systemd.Read(text)
	Must(t, err)
	Equal(t, "its message", string(text[:n]), "FDSTOREREMOVE=1\nFDNAME=mountgate-starts")
}

func TestAStartIsJudgedByTheVolumeOfItsWAL(t *testing.T) {
	t.Parallel()
	r := &rig{t: t, program: "etcd", Host: NewHost(t, NewDiskOfSize(t, 1<<30))}
	r.Configure("  - name: etcd-wal", "    device: "+NewDiskOfSize(t, 1<<30).Path, "    dataDir: "+r.Dir+"/log", "    manifest: "+r.Manifest)
	r.us = newPeer("a", r.DataDir, []string{"--wal-dir=" + r.Dir + "/log/wal"})
	r.us.flags = append(r.us.flags, "--initial-cluster="+r.initialCluster())
	r.declare()
	r.opens()
	r.start(r.us)
	r.write(3)
	r.us.Kill()
	Run(t, "cp", "-a", r.Dir+"/log/wal", r.Dir+"/older")
	r.start(r.us)
	r.write(3)
	r.opens()
	r.watch()
	resume := suspend(t, r.Process)
	r.us.Kill()
	Run(t, "sh", "-c", `cp "$0"/older/*.wal "$0"/log/wal`, r.Dir)
	r.launch(r.us)
	untilWaits(t, r.us.Process, r.DataDir)
	resume()
	isRefused(t, r.us.Process)
	r.Fails("host --once", "etcd-wal: etcd is held", "(MemberStale)")
}

// kubelet may start a container from the manifest before last.
func TestAStartIsJudgedByItsOwnFlags(t *testing.T) {
	r := three(t)
	foundsAlone := r.us.args(r.us.dir)
	id := fmt.Sprintf("%x", r.us.Standing(t).Header.MemberID)
	r.us.Kill()
	r.wipe()
	r.others[0].Etcdctl(t, "member", "remove", id)
	r.others[0].Etcdctl(t, "member", "add", "a", "--peer-urls", r.us.peerURL)
	r.us.flags = []string{"--initial-cluster=" + r.initialCluster(), "--initial-cluster-state=existing"}
	r.declare()
	r.watch()
	isRefused(t, Start(t, exec.Command("etcd", foundsAlone...)))
	Eventually(t, "the gate", func() error { return Expect(r.CanStart(), true) })
	r.start(r.us)
	r.haveAll(r.us)
}

func TestAKernelThatCannotMakeAStartWait(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	without := func(cmd *exec.Cmd) *exec.Cmd {
		return exec.Command("strace", append([]string{"-f", "--seccomp-bpf", "-o", "/dev/null", "-e", "trace=fanotify_mark", "-e", "inject=fanotify_mark:error=EINVAL"}, cmd.Args...)...)
	}
	Equal(t, "this kernel warns", Warns(r.Status(), gate.NoStartCheck), false)
	out, err := without(exec.Command(Binary(), "status", "-o", "json", "--state-dir", r.StateDir)).Output()
	Must(t, err)
	Equal(t, "that one warns", Warns(ReportIn(t, string(out), "etcd-main"), gate.NoStartCheck), true)

	metrics := fmt.Sprint("127.0.0.1:", Port())
	daemon := without(r.Command("host", "--metrics-address", metrics))
	daemon.SysProcAttr = &unix.SysProcAttr{Setpgid: true}
	strace := Start(t, daemon)
	defer func() { _ = unix.Kill(-strace.Pid, unix.SIGKILL) }()
	untilSeries(t, metrics, `mountgate_volume_state{state="open",volume="etcd-main"}`)
	r.us.Kill()
	Must(t, os.Rename(r.Staging+"/data/member", r.Staging+"/set-aside"))
	untilFrozen(t, r.DataDir, true)
	r.cannotStart()
}

// servedPod returns a volume whose etcd the driver has seen at work.
func servedPod(t *testing.T, node *Node) (*Volume, *Etcd) {
	v := node.MustCreate("etcd", "ext4").Up()
	etcd := StartEtcd(t, v.Target)
	Must(t, etcd.Put("key", "kept"))
	Must(t, v.Publish())
	return v, etcd
}

func TestTheDriverRecordsAFirstMemberByItself(t *testing.T) {
	t.Parallel()
	for _, below := range []string{"", "/default.etcd"} {
		node := StartNode(t, "--check-interval", "1h")
		v := node.MustCreate("etcd", "ext4").Up()
		etcd := StartEtcd(t, v.Target+below)
		Eventually(t, "the record", func() error { return Expect(v.Status().Member.Mark.Term > 0, true) })
		etcd.Kill()
		_ = os.RemoveAll(v.Target + below + "/member") // the freeze may be quicker than its last step
		cmd, _ := EtcdCommand(v.Target + below)
		isRefused(t, Start(t, cmd))
	}
}

func TestAPodsStartWaitsForASuspendedDriver(t *testing.T) {
	t.Parallel()
	node := StartNode(t, "--check-interval", "1h")
	v, etcd := servedPod(t, node)
	other := node.MustCreate("other", "ext4").Up()
	for _, wiped := range []bool{false, true} {
		resume := suspend(t, node.Process)
		Must(t, etcd.Put("key", "kept"))
		other.Fill().ShowsOwnData() // a program that is no etcd never waits
		if etcd.Kill(); wiped {
			Must(t, os.RemoveAll(v.Target+"/member"))
		}
		cmd, url := EtcdCommand(v.Target)
		etcd = &Etcd{Process: Start(t, cmd), EtcdClient: EtcdClient{URL: url}}
		untilWaits(t, etcd.Process, v.Target)
		if resume(); wiped {
			isRefused(t, etcd.Process)
		} else {
			Eventually(t, "etcd", func() error { return etcd.Put("key", "kept") })
		}
	}
	Equal(t, "status", cmp.Or(v.Status().Refusal, &mounter.Refusal{}).Reason, verdict.Missing)
}

func TestNoPodsEtcdStartsWhileTheDriverIsStopped(t *testing.T) {
	t.Parallel()
	node := StartNode(t, "--check-interval", "1h")
	v, etcd := servedPod(t, node)
	other := node.MustCreate("other", "ext4").Up()
	Equal(t, "the driver's exit code", node.Stop(), 0)
	Must(t, etcd.Put("key", "newer"))
	other.Fill().ShowsOwnData()
	etcd.Kill()
	cmd, _ := EtcdCommand(v.Target)
	isRefused(t, Start(t, cmd))
	node.Restart()
	untilFrozen(t, v.Target, false)
	Serves(t, v.Target, "newer")

	node.Stop()
	node.MustCLI("release", v.ID)
	Must(t, os.MkdirAll(v.Target, 0o700))
	Run(t, "mount", v.Context["devicePath"], v.Target) // as another driver would
	Serves(t, v.Target+"/data", "newer")
}

func TestANewerRecordRefusesAndNamesItsRelease(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.us.Kill()
	r.Reboot()
	Run(t, "sh", "-c", `sed -i 's/"version": 2/"version": 3/; s/"release": "[^"]*"/"release": "v9.1"/' "$0"/host/records/*.json`, r.StateDir)
	r.Fails("host --once", "RecordTooNew", "v9.1")
	r.cannotStart()
	r.Fails("adopt etcd-main", "v9.1")
	r.Do("accept", "etcd-main", "--yes")
	r.comesBack()
}

func TestStatusWritesNoRecord(t *testing.T) {
	t.Parallel()
	r := newRig(t, 1, "etcd")
	r.Configure("    backup: {dir: " + r.Dir + "/backups}")
	r.Do("host", "--once")
	r.Do("backup", "etcd-main")
	Run(t, "sh", "-c", `rm "$0"/backups/*`, r.Dir)
	r.write(3)
	records := func() string {
		return Run(t, "sh", "-c", `find "$0" -name '*.json' | sort | xargs sha256sum`, r.StateDir)
	}
	before := records()
	Contains(t, r.Says(), "there is none yet")
	for _, flag := range []string{"--check", "--cluster"} {
		_, _ = CLI(r.StateDir, "status", flag)
	}
	Equal(t, "the records", records(), before)
}
