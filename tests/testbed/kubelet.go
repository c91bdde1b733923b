package testbed

import (
	"cmp"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

// Programs are the etcds that the tests have, by version.
var Programs = map[string]string{"3.4": Root() + "/bin/tools/etcd-debs/usr/bin/etcd", "3.5": "etcd-3.5", "3.6": "etcd", "3.7": "etcd-3.7"}

// Kubelet stands in for the real one. It keeps the etcd of one manifest running, with no
// container and almost no backoff, and stops it when the manifest goes or changes.
type Kubelet struct {
	manifest string
	log      *os.File

	mu    sync.Mutex
	on    bool
	runs  string // the manifest of etcd
	etcd  *exec.Cmd
	ended chan struct{}
	// starts counts those of this manifest that have followed each other at once, and started is the time of the last.
	starts  int
	started time.Time
}

// After this many starts in a row, it slows down: an etcd that fails in a loop takes half a core.
const quickStarts, slowStartsApart = 5, 500 * time.Millisecond

// NewKubelet returns one that is off.
func NewKubelet(t T, manifest string) *Kubelet {
	log, err := os.CreateTemp(os.Getenv(scratchEnv), "log")
	Must(t, err)
	k, over := &Kubelet{manifest: manifest, log: log}, make(chan struct{})
	go func() {
		for tick := time.Tick(50 * time.Millisecond); ; {
			select {
			case <-over:
				return
			case <-tick:
				k.sync()
			}
		}
	}()
	t.Cleanup(func() {
		k.Off()
		close(over)
		if out := k.Log(); t.Failed() {
			t.Logf("output of the etcd of %s:\n%s", manifest, out[max(len(out)-2000, 0):])
		}
		_ = log.Close()
	})
	return k
}

func (k *Kubelet) alive() bool {
	select {
	case <-k.ended:
		return false
	default:
		return k.etcd != nil
	}
}

func (k *Kubelet) sync() {
	k.mu.Lock()
	defer k.mu.Unlock()
	text, _ := os.ReadFile(k.manifest)
	var pod corev1.Pod
	switch {
	case k.alive() && k.runs != string(text) && k.runs != "":
		_, k.runs = k.etcd.Process.Signal(syscall.SIGTERM), ""
	case k.alive() || !k.on || len(text) == 0:
	case k.runs == string(text) && k.starts >= quickStarts && time.Since(k.started) < slowStartsApart:
	case yaml.Unmarshal(text, &pod) != nil || len(pod.Spec.Containers) == 0:
	default:
		if k.runs != string(text) || time.Since(k.started) > 2*slowStartsApart {
			k.starts = 0
		}
		k.starts, k.started = k.starts+1, time.Now()
		c := pod.Spec.Containers[0]
		_, version, _ := strings.Cut(c.Image, ":")
		etcd, ended := exec.Command(cmp.Or(Programs[version], "etcd-"+version), c.Command[1:]...), make(chan struct{})
		etcd.Stdout, etcd.Stderr = k.log, k.log
		if c.SecurityContext != nil {
			etcd = AsUser(uint32(*c.SecurityContext.RunAsUser), etcd)
		}
		if etcd.Start() == nil {
			k.etcd, k.ended, k.runs = etcd, ended, string(text)
			go func() {
				_ = etcd.Wait()
				close(ended)
			}()
		}
	}
}

// AsUser has a command run as this user, and a group of the same number.
func AsUser(id uint32, cmd *exec.Cmd) *exec.Cmd {
	cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: id, Gid: id}}
	return cmd
}

// On lets it start etcd.
func (k *Kubelet) On() { k.Refuse(false) }

// Refuse has it start no etcd, and leaves the one that runs.
func (k *Kubelet) Refuse(refuse bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.on, k.starts = !refuse, 0
}

// Off kills etcd, and starts no other.
func (k *Kubelet) Off() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.on = false; k.alive() {
		_ = k.etcd.Process.Kill()
		<-k.ended
	}
}

// Pid is etcd's, or 0.
func (k *Kubelet) Pid() int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if !k.alive() {
		return 0
	}
	return k.etcd.Process.Pid
}

// Log returns all that its etcds have printed.
func (k *Kubelet) Log() string {
	text, _ := os.ReadFile(k.log.Name())
	return string(text)
}
