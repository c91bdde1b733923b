package recovery

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// fakeSystemctl gives a member's commands a systemctl that runs script, and returns its calls so far.
func fakeSystemctl(m *Member, script string) (calls func() string) {
	dir := Dir(m.T)
	Write(m.T, dir+"/calls", "")
	Write(m.T, dir+"/systemctl", fmt.Sprintf("#!/bin/sh\necho \"$*\" >>%s/calls\n%s\n", dir, script))
	Must(m.T, os.Chmod(dir+"/systemctl", 0o755))
	m.Env = []string{"PATH=" + dir + ":" + os.Getenv("PATH")}
	return func() string { return Read(m.T, dir+"/calls") }
}

// As kubespray has it: the unit's etcd is a script, whose container reads the file of variables for itself.
func TestAUnitWhoseEtcdIsAScript(t *testing.T) {
	q := quorum(t, QuorumOptions{})
	a, b, _ := q.Three()
	a.Wipe()
	a.Kubelet.Off()
	const unit = "/etc/systemd/system/scripted.service"
	script, variables := a.Dir+"/bin/etcd", ""
	for _, arg := range append(EtcdArgs(a.Name, a.DataDir, a.URL, a.PeerURL), "--initial-cluster="+q.InitialCluster(), "--initial-cluster-state=new") {
		name, value, _ := strings.Cut(arg[2:], "=")
		variables += "ETCD_" + strings.ToUpper(strings.ReplaceAll(name, "-", "_")) + "=" + value + "\n"
	}
	program, err := exec.LookPath("etcd")
	Must(t, err)
	Write(t, a.Dir+"/etcd.env", variables)
	Write(t, script, fmt.Sprintf("#!/bin/sh\nexec env -i $(cat %s/etcd.env) %s \"$@\"\n", a.Dir, program))
	Must(t, os.Chmod(script, 0o755))
	Write(t, unit, fmt.Sprintf("[Service]\nEnvironmentFile=%s/etcd.env\nExecStart=%s\n", a.Dir, script))
	Write(t, unit+".d/etcd-gate.conf", Read(t, Root()+"/deploy/host/etcd-gate.conf"))
	Write(t, a.Config, strings.Replace(Read(t, a.Config), "    manifest: "+a.Manifest+"\n", "", 1))
	calls, members := fakeSystemctl(a, ""), fmt.Sprint(b.List(t).Members)

	Run(t, "chattr", "+i", a.Dir+"/etcd.env")
	out, _ := a.Try(strings.Fields(rejoin + " --timeout=5s")...)
	Run(t, "chattr", "-i", a.Dir+"/etcd.env")
	Contains(t, out, "CannotRejoin")
	Equal(t, "the members after a refusal", fmt.Sprint(b.List(t).Members), members)

	command := startRejoin(a)
	Eventually(t, "the start", func() error { return Expect(strings.Contains(calls(), "start ") || !command.Alive(), true) })
	Start(t, exec.Command("sh", "-c", "exec $(cat "+unit+" "+unit+".d/* | sed -n 's/^ExecStart=//p' | tail -1)"))
	succeeds(t, command)
	q.IsWhole(nil)
}

func TestWhatACommandHasStoppedIsStarted(t *testing.T) {
	t.Parallel()
	m := NewQuorum(t, QuorumOptions{Size: 1}).Members[0]
	command := restore + " --snapshot " + m.Backup()
	Write(t, strings.Replace(m.Manifest, "etcd.yaml", "kube-apiserver.yaml", 1), "spec: {containers: [{command: [no-such-apiserver]}]}")
	kubeletRuns := func(calls func() string) error {
		return Expect(strings.Contains(calls(), "stop -- kubelet") && strings.HasSuffix(calls(), "start --no-block -- kubelet.service\n"), true)
	}
	m.Wipe()

	// The root disk takes no write from the moment that kubelet is stopped.
	calls := fakeSystemctl(m, fmt.Sprintf(`[ "$1" != stop ] || find %s -type d -exec chattr +i {} +`, m.StateDir))
	_, ok := m.Try(strings.Fields(command)...)
	Run(t, "find", m.StateDir, "-type", "d", "-exec", "chattr", "-i", "{}", "+")
	Equal(t, "the restore has succeeded", ok, false)
	Must(t, kubeletRuns(calls))

	calls = fakeSystemctl(m, `[ "$1" != stop ] || kill -9 $PPID`)
	m.Fails(command)
	m.Start()
	Eventually(t, "the daemon to start kubelet", func() error { return kubeletRuns(calls) })

	fakeSystemctl(m, "")
	m.Do(strings.Fields(command)...)
	m.Has("key", "first")
}

func TestWhatAKilledRestoreLeavesIsNamed(t *testing.T) {
	t.Parallel()
	m := NewQuorum(t, QuorumOptions{Size: 1}).Members[0]
	command := strings.Fields(restore + " --snapshot " + m.Backup())
	pid := m.Kubelet.Pid()
	Must(t, syscall.Kill(pid, syscall.SIGSTOP))
	killed := Start(t, m.Command(command...))
	untilLogs(killed, t, "Stopping etcd")
	killed.Kill()
	Must(t, syscall.Kill(pid, syscall.SIGCONT))
	m.Do("host", "--once")
	Contains(t, fmt.Sprint(m.Status().Warnings), "OriginalKept", m.Staging+"/mountgate-restore.tmp")

	m.Do(command...)
	Lacks(t, Names(t, m.Staging), ".tmp")
	Lacks(t, m.Says(), "RecoveryUnfinished")
}
