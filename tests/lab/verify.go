package lab

import (
	"context"
	"net"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/transport"

	"github.com/mountgate/mountgate/internal/kube"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// How a cluster is seen from outside: by its clients.

func (c *Cluster) api(ip string) *rest.RESTClient {
	config, err := kube.Config(c.Share + "/admin.conf")
	Must(c, err)
	config.Host, config.Timeout, config.QPS = "https://"+net.JoinHostPort(ip, apiPort), 5*time.Second, -1
	// A connection of its own, which the balancer places anew after a failure.
	config.Dial = (&net.Dialer{}).DialContext
	client, err := kube.New(config)
	Must(c, err)
	return client.Core
}

// StartWriter starts a new Writer, which knows nothing of earlier writes.
func (c *Cluster) StartWriter() {
	api := c.api(lanIP)
	c.Writer = StartWriter(c, func(key string) error {
		return api.Post().Namespace("default").Resource("configmaps").Body(&corev1.ConfigMap{ObjectMeta: metav1.ObjectMeta{Name: key}}).Do(context.Background()).Error()
	})
}

// Objects returns a function that lists the ConfigMaps which a machine's API server shows.
func (c *Cluster) Objects(m *Machine) func() (map[string]bool, error) {
	api := c.api(m.IP)
	return func() (map[string]bool, error) {
		var list corev1.ConfigMapList
		err := api.Get().Namespace("default").Resource("configmaps").Do(context.Background()).Into(&list)
		names := map[string]bool{}
		for _, item := range list.Items {
			names[item.Name] = true
		}
		return names, err
	}
}

// Etcd returns a client of a machine's member.
func (c *Cluster) Etcd(m *Machine) EtcdClient {
	pki := c.Share + "/etcd/"
	certified, err := transport.New(&transport.Config{TLS: transport.TLSConfig{CAFile: pki + "ca.crt", CertFile: pki + "healthcheck-client.crt", KeyFile: pki + "healthcheck-client.key"}})
	Must(c, err)
	return EtcdClient{URL: "https://" + net.JoinHostPort(m.IP, "2379"), Transport: certified}
}

// UseEtcdctl points a machine's etcdctl at another's member.
func (c *Cluster) UseEtcdctl(m, at *Machine) {
	const pki = "/etc/kubernetes/pki/etcd/"
	m.Set("ETCDCTL_ENDPOINTS="+c.Etcd(at).URL, "ETCDCTL_CACERT="+pki+"ca.crt", "ETCDCTL_CERT="+pki+"healthcheck-client.crt", "ETCDCTL_KEY="+pki+"healthcheck-client.key")
}

// Serves waits until these machines' API servers take writes, and have every one that was acknowledged.
func (c *Cluster) Serves(machines ...*Machine) {
	c.Helper()
	c.Writer.UntilMore(c)
	for _, m := range machines {
		c.Until(m.Name+"'s API server", func() error { return Expect(isReady(net.JoinHostPort(m.IP, apiPort)), true) })
		c.Writer.FindAllIn(c, m.Name, c.Objects(m))
	}
}

// Verify waits for a whole cluster, with all that was acknowledged.
func (c *Cluster) Verify() {
	c.Helper()
	c.Serves(c.Machines...)
	c.Kube().UntilIs("nodes", `{.items[*].status.conditions[?(@.type=="Ready")].status}`, "True True True")
	first := c.Machines[0]
	c.UseEtcdctl(first, first)
	Equal(c, "etcd's voters", strings.Count(first.Run("etcdctl member list"), ", false"), len(c.Machines))
	c.Logf("All %d acknowledged writes are on every node", len(c.Writer.Acknowledged()))
}

// Downtime runs a procedure, waits for the member to serve again, and logs its longest silence.
func (l *Lab) Downtime(procedure string, member EtcdClient, do func()) {
	l.Helper()
	serves := func() error {
		_, err := member.Get("any")
		return err
	}
	l.Until("etcd, before "+procedure, serves)
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	longest := make(chan time.Duration, 1)
	go func() {
		var silence time.Duration
		for last := time.Now(); ; time.Sleep(100 * time.Millisecond) {
			stopped := ctx.Err() != nil
			if serves() == nil || stopped {
				silence, last = max(silence, time.Since(last)), time.Now()
			}
			if stopped {
				longest <- silence
				return
			}
		}
	}()
	do()
	l.Until("etcd, after "+procedure, serves)
	stop()
	l.Logf("Downtime of %s: %.1f s", procedure, (<-longest).Seconds())
}
