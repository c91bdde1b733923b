//go:build ha

package ha

import (
	"flag"
	"fmt"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/tests/lab"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var settle = flag.Duration("settle", 5*time.Minute, "how long what is undeleted must stay")

// useBucket gives a machine the manual's variables for one.
func useBucket(m *lab.Machine, b *Bucket) {
	m.Set("STORE="+b.URL, "KEY=/share/key.txt", "AWS_ENDPOINT_URL="+b.Endpoint, "AWS_ACCESS_KEY_ID="+AccessKey, "AWS_SECRET_ACCESS_KEY="+SecretKey)
}

// withBucket returns new machines, which encrypt their Secrets and keep their history in a bucket.
func withBucket(t *testing.T) (*lab.Cluster, *Bucket) {
	c := lab.NewCluster(newLab(t), lab.Options{EncryptsSecrets: true})
	b := c.NewBucket()
	for _, m := range c.Machines {
		useBucket(m, b)
		m.Write("/etc/mountgate/s3", Read(t, b.Credentials))
		m.Write("/etc/mountgate/host.yaml", fmt.Sprintf("volumes:\n  - {name: etcd-main, device: %s, dataDir: %s, manifest: %s, backup: {dir: /var/backups/etcd, remote: %s}}\n",
			lab.DiskPath, lab.DataDir, lab.Manifest, strings.Replace(b.Remote(), b.Credentials, "/etc/mountgate/s3", 1)))
		m.Run("systemctl restart mountgate")
	}
	first := c.Machines[0]
	first.UntilWarned("HistoryKeyUnproved")
	c.Until("the proof of the key", func() error {
		_, err := first.Try(CommandsOf(t, "history.md", "3. Prove the key"))
		return err
	})
	allOpen(c.Lab)
	return c, b
}

const shop = `
{apiVersion: v1, kind: Namespace, metadata: {name: shop}}
---
{apiVersion: apps/v1, kind: Deployment, metadata: {name: web, namespace: shop}, spec: {replicas: 2, selector: {matchLabels: {app: web}},
  template: {metadata: {labels: {app: web}}, spec: {tolerations: [{operator: Exists}], containers: [{name: pause, image: "` + PauseImage + `"}]}}}}
---
{apiVersion: v1, kind: Service, metadata: {name: web, namespace: shop}, spec: {selector: {app: web}, ports: [{port: 80}]}}
---
{apiVersion: v1, kind: Secret, metadata: {name: password, namespace: shop}, stringData: {password: canary-of-the-shop}}
---
{apiVersion: v1, kind: ServiceAccount, metadata: {name: robot, namespace: shop}}
---
{apiVersion: example.com/v1, kind: Widget, metadata: {name: one, namespace: shop}, spec: {colour: blue}}`

func openShop(c *lab.Cluster) {
	c.Kube().Apply(`{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: widgets.example.com}, spec: {group: example.com, scope: Namespaced,
  names: {plural: widgets, kind: Widget}, versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	c.Kube().Do("wait", "--for=condition=Established", "crd/widgets.example.com")
	c.Kube().Apply(shop)
	c.Kube().Rollout("-n shop deployment/web")
}

// shopAsItIs tells each object from one that was made anew.
func shopAsItIs(c *lab.Cluster) string {
	return c.Kube().Get("namespace/shop", "{.metadata.uid} {.status.phase}\n") +
		c.Kube().Get("-n shop deployments,replicasets,services,secrets,serviceaccounts,widgets", `{range .items[*]}{.kind} {.metadata.uid} {.data.password}{.spec.clusterIP}{.spec.colour};{end}`)
}

func TestANamespaceIsUndeletedAndAllMachinesAreRebuilt(t *testing.T) {
	c, b := withBucket(t)
	first := c.Machines[0]
	openShop(c)
	before, token := shopAsItIs(c), strings.TrimSpace(c.Kube().Do("create", "token", "robot", "-n", "shop", "--duration=2h"))
	Contains(t, before, "Active", "Deployment", "ReplicaSet", "Service ", "Secret", "blue")

	pids := func() string { return first.EtcdPid() + " " + c.Machines[1].EtcdPid() + " " + c.Machines[2].EtcdPid() }
	etcds := pids()
	c.Kube().Do("delete", "namespace", "shop")
	first.Set("NAMESPACE=shop")
	timed(t, "an undelete", func() { t.Log(first.Follow("history.md", "Undelete")) })
	c.Kube().Rollout("-n shop deployment/web")
	time.Sleep(*settle)
	Equal(t, "the namespace", shopAsItIs(c), before)
	Contains(t, c.Kube().Get("-n shop endpointslices", "{.items[*].endpoints[*].targetRef.name}"), "web-")
	Equal(t, "the etcds", pids(), etcds)
	verify(c)
	t.Log("The longest gap between two writes:", c.Writer.LongestGap())

	cut := time.Now()
	lab.PowerCut(c.Machines...)
	c.Writer.Stop()
	for _, path := range FilesBelow(b.Dir, "") {
		Lacks(t, Read(t, path), "canary", "/registry/", "PRIVATE KEY")
	}
	for _, m := range c.Machines {
		m.Reinstall()
		c.Prepare(m)
		useBucket(m, b)
	}
	timed(t, "a rebuild of the first machine", func() {
		t.Log(first.Follow("history.md", "1. Fetch the keys", "2. Restore etcd", "3. Start the control plane"))
	})
	// From here on, all goes by the old admin.conf.
	missing, err := c.Writer.MissingFrom(c.Objects(first))
	Must(t, err)
	for _, key := range missing {
		Equal(t, key+" was sent within 2 s of the end", cut.Sub(TimeOf(key)) < 2*time.Second, true)
	}
	t.Logf("%d of %d acknowledged writes are lost", len(missing), len(c.Writer.Acknowledged()))
	Equal(t, "the namespace", shopAsItIs(c), before)
	Contains(t, first.Run("kubectl --kubeconfig /dev/null --server https://"+first.IP+":6443 --certificate-authority /etc/kubernetes/pki/ca.crt --token "+token+" auth whoami"), "shop:robot")

	c.StartWriter()
	first.Set("OLD_NODES=node2 node3")
	join := first.Follow("history.md", "4. Join the others")
	join = strings.TrimSpace(join[strings.LastIndex(join, "kubeadm join"):])
	for _, m := range c.Machines[1:] {
		m.Follow("install.md", "A new kubeadm node")
		m.Write("/etc/kubernetes/pki/encryption.yaml", first.Run("cat /root/rebuild/needed/etc/kubernetes/pki/encryption.yaml"))
		m.Run(join + " --ignore-preflight-errors=SystemVerification")
	}
	Run(t, "cp", "-r", first.Path("/etc/kubernetes/pki/etcd"), c.Share)
	verify(c)
	c.Kube().Rollout("-n shop deployment/web")
}

func TestAClusterGoesBackToAMoment(t *testing.T) {
	onCluster(t, func(c *lab.Cluster, first, second, third *lab.Machine) {
		c.Until("the history", func() error {
			_, err := first.Try("mountgate status | grep 'history: '")
			return err
		})
		c.Writer.Stop()
		time.Sleep(time.Second) // a moment is when this node had received a change
		first.Set("WHEN=" + time.Now().Format(time.RFC3339Nano))
		restored(c, func() {
			for _, m := range []*lab.Machine{second, third} {
				m.Follow("history.md", "1. Stop etcd on each other node")
				Equal(c, m.Name+"'s etcd", m.EtcdPid(), "")
			}
			said := first.Follow("history.md", "2. Restore on this node")
			t.Log(said)
			untilAdvised(first, "No more members can be lost")
			rejoin := regexp.MustCompile(`mountgate rejoin .*`).FindString(said)
			for _, m := range []*lab.Machine{second, third} {
				Contains(c, m.Run(rejoin+" --yes"), "It votes and serves")
			}
		})
		for _, m := range c.Machines {
			m.UntilWarned(backup.Kept)
			Contains(c, m.Follow("maintenance.md", "Backups from before a restore"), "of an earlier history", "Deleted")
			Equal(c, m.Name+" still warns", Warns(m.Status(), backup.Kept), false)
			m.Run("mountgate history verify")
		}
	})
}

func TestSetIsRestoredToAMomentInAnotherNamespace(t *testing.T) {
	withDriver(t, func(s *lab.StatefulSet) {
		b, values := s.NewBucket(), s.Share+"/values.yaml"
		install := func(remote string) {
			s.Sh("kubectl create secret generic s3 --from-literal=AWS_ACCESS_KEY_ID=" + AccessKey + " --from-literal=AWS_SECRET_ACCESS_KEY=" + SecretKey)
			Write(t, values, fmt.Sprintf("storage: {size: 400Mi}\nbackup: {size: 100Mi, remote: {endpoint: %s, credentialsSecret: s3%s}}\n", b.Endpoint, remote))
			s.Install()
		}
		until := func(script, words string) {
			s.Until(script, func() error {
				out, _ := s.Try(script)
				if !strings.Contains(out, words) {
					return fmt.Errorf("want %q in: %s", words, out)
				}
				return nil
			})
		}
		install(fmt.Sprintf(", url: %s, recipients: [%s]", b.URL, b.Recipient))
		s.StartWriter()
		key := " --identity " + b.Identity
		until("kubectl mountgate history verify --from remote"+key, "restores this store")
		until("kubectl mountgate status", "Remote history")

		s.Until("a write", func() error { return s.Client("etcd-0").Put("/app/config", "good") })
		time.Sleep(time.Second)
		moment := time.Now()
		Must(t, s.Client("etcd-0").Delete("/app/config"))
		Contains(t, s.Sh("kubectl mountgate undelete --prefix /app/ --yes"), "Put 1 key back")
		s.Client("etcd-1").Expect(t, "/app/config", "good")
		Must(t, s.Client("etcd-0").Put("/app/config", "bad"))
		until("kubectl mountgate history changes --from remote --prefix /app/ --keys"+key, "changed  /app/config")
		Contains(t, s.Sh(`kubectl mountgate history export --at "`+moment.Format(time.RFC3339Nano)+`" --out "$FILE" -o json && etcdutl snapshot status "$FILE" && rm "$FILE"`), `"revision"`)

		s.Writer.Stop()
		s.Sh("kubectl scale statefulset etcd --replicas=0 && kubectl wait --for=delete pod -l app=etcd --timeout=3m")
		s.MoveTo("copy")
		install("")
		t.Setenv("STORE", b.URL)
		t.Setenv("KEY", b.Identity)
		t.Setenv("WHEN", moment.Format(time.RFC3339Nano))
		timed(t, "a restore from the bucket", func() { t.Log(s.Sh(CommandsOf(t, "history.md", "A StatefulSet"))) })
		s.StartWriter()
		s.UntilWhole(3)
		for _, pod := range []string{"etcd-0", "etcd-1", "etcd-2"} {
			s.Client(pod).Expect(t, "/app/config", "good")
		}
	})
}
