package lab

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mountgate/mountgate/internal/kubectl"
	. "github.com/mountgate/mountgate/tests/testbed"
)

// StatefulSet is the one called etcd, in a namespace of its own, which kubectl and helm then take by default.
type StatefulSet struct {
	*Cluster
	// Writer is nil until StartWriter.
	Writer *Writer
	// namespaces are those that it has been in, the present one last.
	namespaces []string
	// secure is nil while clients have no certificate.
	secure atomic.Pointer[http.Transport]
}

// SetNamespace enforces the restricted Pod Security level.
const SetNamespace = "store"

// smallSet fits a machine's root disk several times.
const smallSet = "storage: {size: 400Mi}\nbackup: {size: 100Mi}\n"

// SetWithRoomToClean has room for the trial restore too.
const SetWithRoomToClean = "storage: {size: 400Mi}\nbackup: {size: 250Mi}\n"

// PrepareDriver starts DNS, and gives each machine the images of both charts.
func (c *Cluster) PrepareDriver() {
	c.StartDNS(c.T)
	if !c.hasChartImages {
		images := ChartImages(c.T)
		for _, m := range c.Machines {
			m.Import(images...)
		}
		c.hasChartImages = true
	}
}

// NewSet installs the driver, and makes the namespace. The manual's VALUES is /share/values.yaml.
func (c *Cluster) NewSet() *StatefulSet {
	s := &StatefulSet{Cluster: c}
	c.PrepareDriver()
	Write(c, c.Share+"/values.yaml", smallSet)
	_ = os.Symlink(Binary(), c.Share+"/"+kubectl.Name) // an earlier set may have made it
	Must(c, os.Setenv("PATH", c.Share+":"+os.Getenv("PATH")))
	s.Sh("helm install mountgate deploy/chart -n kube-system")
	s.MoveTo(SetNamespace)
	return s
}

// MoveTo makes a namespace, and works in that from now on.
func (s *StatefulSet) MoveTo(namespace string) {
	s.namespaces = append(s.namespaces, namespace)
	s.Sh("kubectl config set-context --current --namespace " + namespace)
	s.MakeNamespace()
}

func (s *StatefulSet) namespace() string { return s.namespaces[len(s.namespaces)-1] }

// MakeNamespace makes it, with nothing in it.
func (s *StatefulSet) MakeNamespace() {
	s.Sh("kubectl create namespace " + s.namespace() + " && kubectl label namespace " + s.namespace() + " pod-security.kubernetes.io/enforce=restricted")
}

// Command is a script of the operator's, who is in the checkout.
func (s *StatefulSet) Command(script string) *exec.Cmd {
	cmd := exec.Command("timeout", fmt.Sprint(2*Patience.Seconds()), "bash", "-ec", script)
	cmd.Dir, cmd.Env = Root(), append(os.Environ(), "VALUES="+s.Share+"/values.yaml", "FILE="+s.Share+"/etcd.db")
	return cmd
}

// Try runs one, and returns its output.
func (s *StatefulSet) Try(script string) (string, error) {
	out, err := s.Command(script).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", script, err, out)
	}
	return strings.TrimSpace(string(out)), err
}

// Sh is Try for a script that must succeed.
func (s *StatefulSet) Sh(script string) string {
	s.Helper()
	out, err := s.Try(script)
	Must(s, err)
	return out
}

// Manual returns the commands under a heading of the page on StatefulSets.
func (s *StatefulSet) Manual(heading string) string { return CommandsOf(s, "statefulset.md", heading) }

// Install follows the manual.
func (s *StatefulSet) Install() *StatefulSet {
	s.Helper()
	s.Sh(s.Manual("3. Start etcd"))
	s.UseTLS()
	return s
}

// UseTLS gives the clients their Secret.
func (s *StatefulSet) UseTLS() {
	file := func(name string) []byte {
		text, err := base64.StdEncoding.DecodeString(s.Kube().Get("secret/etcd-client-tls", "{.data."+strings.ReplaceAll(name, ".", `\.`)+"}"))
		Must(s, err)
		return text
	}
	pair, err := tls.X509KeyPair(file("tls.crt"), file("tls.key"))
	Must(s, err)
	config := &tls.Config{Certificates: []tls.Certificate{pair}, RootCAs: x509.NewCertPool(), ServerName: "etcd-client." + s.namespace() + ".svc"}
	config.RootCAs.AppendCertsFromPEM(file("ca.crt"))
	s.secure.Store(&http.Transport{TLSClientConfig: config})
}

func (s *StatefulSet) clientAt(ip string) EtcdClient {
	if secure := s.secure.Load(); secure != nil {
		return EtcdClient{URL: "https://" + ip + ":2379", Transport: secure}
	}
	return EtcdClient{URL: "http://" + ip + ":2379"}
}

// Client returns one of a pod's etcd.
func (s *StatefulSet) Client(pod string) EtcdClient {
	return s.clientAt(cmp.Or(s.Kube().Get("pod/"+pod, "{.status.podIP}"), "127.0.0.1"))
}

// StartWriter starts a new Writer, which moves on to the next pod after an error.
func (s *StatefulSet) StartWriter() {
	var ips []string
	s.Writer = StartWriter(s.T, func(key string) error {
		if len(ips) == 0 {
			ips = strings.Fields(cmp.Or(s.Kube().Get("pods -l app=etcd", "{.items[*].status.podIP}"), "127.0.0.1"))
		}
		client := s.clientAt(ips[0])
		client.Timeout = time.Second // the address of a pod that is gone says nothing
		err := client.Put(key, "x")
		if err != nil {
			ips = ips[1:]
		}
		return err
	})
}

// Report is that of kubectl mountgate status.
func (s *StatefulSet) Report() (r kubectl.Report, _ error) {
	out, err := s.Try("kubectl mountgate status -o json")
	return r, cmp.Or(err, json.Unmarshal([]byte(out), &r))
}

// UntilAdvised waits for the next step to have these words, and returns it.
func (s *StatefulSet) UntilAdvised(words string) (next string) {
	s.Helper()
	s.Until("status to say "+words, func() error {
		r, err := s.Report()
		if next = r.Next; err == nil && !strings.Contains(next, words) {
			return fmt.Errorf("it says:\n%s", r)
		}
		return err
	})
	return next
}

// allServe is the advice that has no cure, but perhaps that for a node with several members.
var allServe = regexp.MustCompile(`^[^.]* can be lost\.($| But NODE)`)

// UntilWhole waits for as many pods and voters, and for no other member. Each must have every write that was acknowledged.
func (s *StatefulSet) UntilWhole(replicas int) (r kubectl.Report) {
	s.Helper()
	s.Kube().UntilIs("statefulset/etcd", "{.status.replicas} {.status.readyReplicas} {.status.updatedReplicas}", fmt.Sprint(replicas, replicas, replicas))
	s.Until("every member to serve", func() (err error) {
		if r, err = s.Report(); err != nil {
			return err
		} else if Expect([4]int{len(r.Pods), len(r.Cluster.Members), r.Cluster.Voters, r.Cluster.Spare}, [4]int{replicas, replicas, replicas, (replicas - 1) / 2}) != nil || !allServe.MatchString(r.Next) {
			return fmt.Errorf("status says:\n%s", r)
		}
		return nil
	})
	for _, p := range r.Pods {
		if s.Writer != nil {
			s.Writer.FindAllIn(s, p.Name, func() (map[string]bool, error) { return s.Client(p.Name).Keys() })
		}
	}
	return r
}

// MachineOf returns the one that has a pod.
func (s *StatefulSet) MachineOf(pod string) *Machine {
	s.Helper()
	node := s.Kube().Get("pod/"+pod, "{.spec.nodeName}")
	for _, m := range s.Machines {
		if m.Name == node {
			return m
		}
	}
	s.Fatalf("%s is on no machine", pod)
	return nil
}

// DeleteOldVolumes frees the room of those whose claims are gone.
func (s *StatefulSet) DeleteOldVolumes() {
	s.Helper()
	s.Sh(`for pv in $(kubectl get pv -o jsonpath='{.items[?(@.status.phase=="Released")].metadata.name}'); do
		kubectl patch pv $pv -p '{"spec": {"persistentVolumeReclaimPolicy": "Delete"}}' || true
	done`)
}

// Remove takes away all that NewSet has begun, and every volume.
func (s *StatefulSet) Remove() {
	s.Helper()
	for _, namespace := range s.namespaces {
		s.Kube().Remove("namespace/" + namespace)
	}
	s.Until("the volumes to go", func() error {
		s.DeleteOldVolumes()
		return Expect(s.Kube().Get("pv", "{.items[*].metadata.name}"), "")
	})
	s.Sh("helm uninstall mountgate -n kube-system --wait && kubectl config set-context --current --namespace default")
}
