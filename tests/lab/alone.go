package lab

import (
	"github.com/mountgate/mountgate/tests/lab/restarts"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// NewLoners gives each machine kubeadm's etcd as a cluster of its own, under a kubelet with no API server and next to no backoff.
// Of the result, only Etcd is of use.
func NewLoners(l *Lab) *Cluster {
	c := &Cluster{Lab: l, Options: Options{Version: Current, Deb: DebIn(l, Root())}}
	c.images = map[Version][]string{Current: {Image(c, PauseImage, "pause"), Image(c, c.ImagesOf(Current)["etcd"], "etcd")}}
	for _, m := range c.Machines {
		c.Prepare(m)
		m.Follow("install.md", "A new kubeadm node")
		m.Write("/var/lib/kubelet/config.yaml", Read(c, Root()+"/tests/lab/testdata/alone.yaml"))
		m.Write("/etc/systemd/system/kubelet.service.d/alone.conf", "[Service]\nExecStart=\nExecStart=/usr/local/bin/kubelet --config=/var/lib/kubelet/config.yaml\n")
		m.Write(Patches+"/etcd1+strategic.yaml", "spec: {containers: [{name: etcd}, "+restarts.Nudger(c, lanIP)+"]}")
		// They share a CA, so that one client serves for all.
		m.Run(`mkdir -p /share/etcd /etc/kubernetes/pki/etcd
			[ ! -e /share/etcd/ca.key ] || cp /share/etcd/ca.* /etc/kubernetes/pki/etcd
			for phase in 'certs etcd-ca' 'certs etcd-server' 'certs etcd-peer' 'certs etcd-healthcheck-client' 'etcd local'; do
				kubeadm init phase $phase --config ` + c.Config(m, "init") + `
			done
			cp -r /etc/kubernetes/pki/etcd /share
			systemctl daemon-reload
			systemctl start kubelet`)
	}
	return c
}

// For returns the running machine for a test that goes on beside others. That may run commands on it, and no more.
func (m *Machine) For(t T) *Machine {
	own := *m
	own.Lab = &Lab{T: t, Share: m.Share}
	return &own
}
