//go:build ha

package ha

import (
	"flag"
	"os"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab"
	"github.com/mountgate/mountgate/tests/lab/restarts"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var rounds = flag.Int64("rounds", 8, "how many plain restarts TestRestarts makes, and how many on a loss")

// A round is mostly a wait for kubelet, so the machines share them out.
func TestRestarts(t *testing.T) {
	c := lab.NewLoners(newLab(t))
	var tally restarts.Tally
	var taken atomic.Int64
	var all sync.WaitGroup
	for _, m := range c.Machines {
		client, failed := c.Etcd(m), t.Failed
		all.Go(func() {
			t.Run(m.Name, func(t *testing.T) {
				r := restarts.New(t, staticPodOn(m.For(t), client), &tally)
				for next := taken.Add(1); next <= *rounds && !failed(); next = taken.Add(1) {
					r.Run(int(next - 1))
				}
			})
		})
	}
	all.Wait()
	t.Log(&tally)
}

func staticPodOn(m *lab.Machine, client EtcdClient) restarts.Site {
	do := func(script string) func() error {
		return func() error {
			_, err := m.Try(script)
			return err
		}
	}
	// On a busy machine, threads go on for a while after the signal.
	suspend := do(`pid=$(systemctl show --value -p MainPID mountgate)
		systemctl kill --kill-who=main --signal STOP mountgate
		while [ -n "$(grep -L stopped /proc/$pid/task/*/status)" ]; do sleep 0.01; done`)
	// It returns once systemd has noticed, so that the unit is not taken for active.
	kill := do(`pid=$(systemctl show --value -p MainPID mountgate)
		systemctl kill --kill-who=main --signal KILL mountgate
		while [ "$(systemctl show --value -p MainPID mountgate)" = "$pid" ]; do sleep 0.05; done`)
	restart := do("systemctl restart mountgate")
	return restarts.Site{
		EtcdClient: client, Name: m.Name, DataDir: m.Path(lab.DataDir), Logs: m.Path("/var/log/pods/kube-system_etcd-*/etcd/*.log"),
		States: []restarts.State{
			{Name: "running", Listens: true},
			{Name: "killed", Begin: kill},
			{Name: "suspended", Begin: suspend, Start: restarts.Waits, End: do("systemctl kill --kill-who=main --signal CONT mountgate"), Listens: true},
			// Only the descriptor that systemd keeps holds this start until ExecStopPost has run.
			{Name: "killed as a start waits", Begin: suspend, Start: restarts.Waits, End: kill},
			{Name: "restarted", Begin: restart},
			{Name: "restarted as a start waits", Begin: suspend, Start: restarts.Waits, End: restart},
			{Name: "stopped", Begin: do("systemctl stop mountgate"), Start: restarts.Fails, End: do("systemctl start mountgate")},
			{Name: "reinstalled", Begin: do(`dpkg -i "$DEB"`)},
		},
		UntilUp: func() { m.Until("the daemon", do("systemctl is-active mountgate")) },
		Said:    func() string { return m.Run("journalctl --sync && journalctl -u mountgate --cursor-file /run/said") },
		UntilHeld: func(reason mounter.Reason, refused func() bool) {
			m.Until("kubelet to give the pod up", func() error {
				refused()
				if _, err := os.Lstat(m.Path(lab.Manifest)); err == nil {
					return Expect("a manifest", "none")
				}
				return Expect(m.Run("crictl pods --quiet --state ready 2>/dev/null")+m.EtcdPid(), "")
			})
			m.UntilRefused(reason)
		},
		PutBack: func(member string) {
			m.Run("mountgate pause etcd-main")
			Run(m, "sh", "-ec", `rm -rf "$1" && cp -a "$0" "$1"`, member, m.Path(lab.DataDir+"/member"))
			m.Run("mountgate resume etcd-main")
		},
	}
}
