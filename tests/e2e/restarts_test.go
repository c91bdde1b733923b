//go:build e2e

package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/mountgate/mountgate/pkg/mounter"
	"github.com/mountgate/mountgate/tests/lab/restarts"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var rounds = flag.Int("rounds", 3, "how many plain restarts the step restarts makes, and how many on a loss")

// restartsUnderCSI has a pod without mountgate run, so only the driver judges its starts.
func restartsUnderCSI(c cluster) {
	c.kube.Apply(`{apiVersion: storage.k8s.io/v1, kind: StorageClass, metadata: {name: restarted}, provisioner: csi.mountgate.io,
  volumeBindingMode: WaitForFirstConsumer, reclaimPolicy: Delete}`)
	c.soloEtcd("restarted", claim("restarted", "600Mi"), restarts.Nudger(c, nodeIP))
	c.untilServes("restarted", "key", "")
	var tally restarts.Tally
	r := restarts.New(c, c.plainPod("restarted"), &tally)
	for number := range *rounds {
		r.Run(number)
	}
	c.Log(&tally)
	c.kube.Remove("pod/restarted", "pvc/restarted")
}

func (c cluster) plainPod(name string) restarts.Site {
	const driver = "mountgate csi"
	id := c.volumeOf(name)
	staging := Status(c, stateDir, id).Staging
	send := func(sig syscall.Signal) func() error {
		return func() error {
			signal(driver, sig)
			return nil
		}
	}
	suspend := func() error { return restarts.Suspend(processes(driver)[0]) }
	var ended []int
	heard := map[string]bool{}
	return restarts.Site{
		EtcdClient: c.kube.EtcdOf(name), Name: name, DataDir: staging + "/data", Logs: "/var/log/pods/default_" + name + "_*/etcd/*.log",
		States: []restarts.State{
			{Name: "running", Listens: true},
			{Name: "suspended", Begin: suspend, Start: restarts.Waits, End: send(syscall.SIGCONT), Listens: true},
			{Name: "restarted", Begin: func() error {
				ended = processes(driver)
				return send(syscall.SIGTERM)()
			}},
		},
		UntilUp: func() {
			c.until("the driver", func() error {
				now := processes(driver)
				return Expect(len(now) == 1 && !slices.Contains(ended, now[0]), true)
			})
		},
		Said: func() (said string) {
			logs, _ := filepath.Glob("/var/log/pods/kube-system_mountgate-*/mountgate/*.log")
			Equal(c, "the driver has a log", len(logs) > 0, true)
			for _, log := range logs {
				text, _ := os.ReadFile(log)
				for line := range strings.Lines(string(text)) {
					if !heard[line] && strings.Contains(line, id) {
						heard[line], said = true, said+line
					}
				}
			}
			return said
		},
		UntilHeld: func(reason mounter.Reason, refused func() bool) {
			c.until("a start to fail", func() error { return Expect(refused(), true) })
			c.until("the verdict", func() error {
				refusal := Status(c, stateDir, id).Refusal
				if refusal == nil {
					return fmt.Errorf("there is no refusal, and no %s", reason)
				}
				return Expect(refusal.Reason, reason)
			})
		},
		// kubelet goes on trying, so the member arrives whole. The driver may set its flag again at any moment.
		PutBack: func(member string) {
			Run(c, "cp", "-a", member, staging+"/whole")
			c.until("the member to be back", func() error {
				return exec.Command("sh", "-ec", `cd "$0" && chattr -i data && rm -rf data/member && mv -T whole data/member`, staging).Run()
			})
		},
	}
}
