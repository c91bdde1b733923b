package setup

import (
	"fmt"
	"os"
	"os/exec"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

const k3sDB = "/var/lib/rancher/k3s/server/db"

func installK3s(t *testing.T) {
	Write(t, "/etc/systemd/system/k3s.service", "[Service]\nExecStart=/usr/local/bin/k3s server\n")
}

// After its first start, k3s writes no initial-* setting into etcd's config file, which lies on the gated volume.
func TestAK3sThatHasBeenRestarted(t *testing.T) {
	setup, disk := usualPlaces(t), NewDisk(t)
	installK3s(t)
	url, peerURL := fmt.Sprint("http://127.0.0.1:", Port()), fmt.Sprint("http://127.0.0.1:", Port())
	ServeEtcd(t, exec.Command("etcd", append(EtcdArgs("a", k3sDB+"/etcd", url, peerURL), "--initial-cluster=a="+peerURL)...), url).Stop()
	Write(t, k3sDB+"/etcd/config", fmt.Sprintf("{name: a, data-dir: %s/etcd, listen-peer-urls: %q, listen-client-urls: %q, advertise-client-urls: %[3]q}", k3sDB, peerURL, url))
	start := func() *Etcd {
		k3s := exec.Command("etcd", "--config-file", k3sDB+"/etcd/config")
		k3s.Args[0] = "k3s server"
		return ServeEtcd(t, k3s, url)
	}

	k3s := start()
	Contains(t, setup("--device", disk.Path, "--dry-run"), "THE CLUSTER WILL BE DOWN", k3sDB+"/snapshots", "etcd-snapshot-dir", "dir: /var/backups/etcd")
	k3s.Stop()
	out := setup("--device", disk.Path)
	Contains(t, out, "Set up")
	Lacks(t, out, "kubeadm")
	start()
	Run(t, Binary(), "host", "--once")
	Equal(t, "the check", Run(t, Binary(), "status", "--check"), "OK: etcd-main: open")
	Contains(t, Run(t, Binary(), "status", "--cluster"), "a (here)", "leader")
}

func TestAK3sThatSetupCannotServe(t *testing.T) {
	setup, blank, shared := usualPlaces(t), NewDisk(t), NewDisk(t).Mkfs("ext4")
	installK3s(t)
	shared.Mount("/var/lib/rancher")
	Write(t, k3sDB+"/state.db", "")
	Contains(t, setup("--device", blank.Path), "keeps its data in SQLite")
	Must(t, os.Remove(k3sDB+"/state.db"))
	Contains(t, setup("--device", shared.Path), "more than etcd depends on it")
}
