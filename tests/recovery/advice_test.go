package recovery

import (
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestStatusSaysThatKubeletHasYetToStartEtcd(t *testing.T) {
	_, m := lone(t, QuorumOptions{})
	Lacks(t, m.Says(), "has yet to start")
	m.Kubelet.Off()
	Contains(t, m.Says(), ": open", "kubelet has yet to start etcd", "journalctl -u kubelet")
}
