package host

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os/exec"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// keyPair returns a Secret's data, for a certificate that ends at the given time.
func keyPair(t T, notAfter time.Time) map[string][]byte {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	template := &x509.Certificate{NotAfter: notAfter}
	cert, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	Must(t, err)
	der, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	return map[string][]byte{
		"tls.crt": pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: cert}),
		"tls.key": pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}),
	}
}

func TestCerts(t *testing.T) {
	t.Parallel()
	tomorrow := time.Now().Add(24 * time.Hour)
	good, expired := keyPair(t, tomorrow), keyPair(t, time.Now().Add(-time.Hour))
	mismatched := map[string][]byte{"tls.crt": good["tls.crt"], "tls.key": expired["tls.key"]}
	answers := []map[string][]byte{nil, expired, mismatched, good, mismatched}
	var asked atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch n := int(asked.Add(1)) - 1; {
		case n >= len(answers):
			<-r.Context().Done()
		case answers[n] == nil || r.URL.Path != "/api/v1/namespaces/openshift-etcd/secrets/peer-node-a.example":
			http.NotFound(w, r)
		default:
			w.Header().Set("Content-Type", "application/json")
			_ = json.NewEncoder(w).Encode(corev1.Secret{Data: answers[n]})
		}
	}))
	defer server.Close()
	dir := Dir(t)
	config := Kubeconfig(t, server.URL)
	const name = "system:etcd-peer:node-a.example"
	fetch := func(kubeconfig string) string {
		out := Run(t, Binary(), "certs", "--commonname", name, "--assetsdir", dir+"/assets", "--kubeconfig", kubeconfig)
		Equal(t, "the files", Names(t, dir+"/assets"), name+".crt "+name+".key")
		Equal(t, "the key", Read(t, dir+"/assets/"+name+".key"), string(good["tls.key"]))
		return out
	}
	Contains(t, fetch(config), "valid only from", "does not match")
	Equal(t, "the key's mode", Run(t, "stat", "-c", "%a", dir+"/assets/"+name+".key"), "600")
	Contains(t, fetch(config), "Keeping", "does not match")
	Contains(t, fetch(config), "Keeping", "deadline")
	Contains(t, fetch(dir+"/missing"), "Keeping")

	out, _ := exec.Command(Binary(), "certs", "--commonname", "../x", "--secret", "x", "--assetsdir", dir).CombinedOutput()
	Contains(t, string(out), "no slash")
}

func TestReady(t *testing.T) {
	t.Parallel()
	h := NewHost(t, NewDisk(t), "    owner: 1001:1001")
	h.Do("host", "--once")
	Run(t, "install", Binary(), h.Dir+"/mountgate")
	probe := func(dir, endpoint string) string {
		cmd := exec.Command(h.Dir+"/mountgate", "ready", "--data-dir", dir, "--endpoint", endpoint)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: 1001, Gid: 1001}}
		out, err := cmd.CombinedOutput()
		Equal(t, "the exit code agrees with "+string(out), err == nil, string(out) == "ready\n")
		return string(out)
	}
	etcd := StartEtcd(t, h.DataDir)
	Equal(t, "the probe", probe(h.DataDir, etcd.URL), "ready\n")
	Equal(t, "left in dataDir", Names(t, h.DataDir), "member")
	Contains(t, probe(h.Dir, etcd.URL), "not on its own disk")
	Run(t, "etcdctl", "--endpoints", etcd.URL, "member", "add", "absent", "--peer-urls", "http://127.0.0.1:1")
	Equal(t, "ready with no quorum", probe(h.DataDir, etcd.URL) == "ready\n", false)
	etcd.Kill()
	Contains(t, probe(h.DataDir, etcd.URL), "does not answer")

	// Before 3.5.11, etcd has only /health.
	mux := http.NewServeMux()
	mux.HandleFunc("/health", func(w http.ResponseWriter, _ *http.Request) { _, _ = fmt.Fprint(w, `{"health":"true"}`) })
	old := httptest.NewServer(mux)
	defer old.Close()
	Equal(t, "the probe of an old etcd", probe(h.DataDir, old.URL), "ready\n")
	Shutdown(t, h.DataDir)
	Contains(t, probe(h.DataDir, old.URL), "input/output error")
	h.Reboot()
	Contains(t, probe(h.DataDir, old.URL), "not mounted there")
}

// kubeadm serves etcd's metrics on [::1] under IPv6, and mounts a custom data directory at its own path.
func TestReadyFollowsItsEtcd(t *testing.T) {
	t.Parallel()
	h := NewHost(t, NewDisk(t))
	h.Do("host", "--once")
	cmd, url := EtcdCommand(h.DataDir, "--listen-metrics-urls", fmt.Sprint("http://[::1]:", Port()))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID}
	etcd := ServeEtcd(t, cmd, url)
	Equal(t, "the probe", Run(t, "nsenter", "--pid", "--target", fmt.Sprint(etcd.Pid), "unshare", "--mount-proc", "--propagation=slave", Binary(), "ready"), "ready")
}
