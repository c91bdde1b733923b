package testbed

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/statefulset"
)

// Set is a StatefulSet with no Kubernetes: each pod is a mountgate run --statefulset, on a claim of a real driver.
type Set struct {
	T   T
	API *API
	// Pods are by ordinal, and stay when they are scaled away.
	Pods     []*SetPod
	Replicas int
	// Flags and Env are more of mountgate run's, and Program is etcd.
	Flags, Env []string
	Program    string
	// NoDriver gives the pods plain directories.
	NoDriver bool

	node                           *Node
	restore                        string
	clientPort, peerPort, gatePort int
}

// SetPod is one of a Set.
type SetPod struct {
	*Process
	EtcdClient
	Name, Dir, BackupDir, Socket string
	// Claim is nil without a driver.
	Claim *Volume

	set     *Set
	address string
}

const podUser = 2379

// NamePods gives the pods of every Set their host names. It needs OwnSystem.
func NamePods(t T) {
	hosts := "127.0.0.1 localhost\n"
	for i := range 7 {
		hosts += fmt.Sprintf("127.0.1.%d etcd-%d.etcd.test\n", i+1, i)
	}
	Write(t, "/etc/hosts", hosts)
}

// NewSet returns one with no pod yet.
func NewSet(t T) *Set {
	s := &Set{T: t, API: NewAPI(t), Program: "etcd", clientPort: Port(), peerPort: Port(), gatePort: Port()}
	s.API.NewNamespace()
	return s
}

func (s *Set) store() {
	s.API.Set("/apis/apps/v1/namespaces/default/statefulsets/etcd", "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: etcd, annotations: {%s: %q}}, spec: {replicas: %d}}",
		statefulset.RestoreAnnotation, s.restore, s.Replicas)
}

// Ask puts a restore on it.
func (s *Set) Ask(r statefulset.Restore) {
	text, _ := json.Marshal(r)
	s.restore = string(text)
	s.store()
}

// Scale does what the controller does: it starts the pods that are missing, and ends all others at once.
func (s *Set) Scale(replicas int) *Set {
	s.Replicas = replicas
	s.store()
	for i := len(s.Pods); i < replicas; i++ {
		p := &SetPod{Name: fmt.Sprint("etcd-", i), set: s, address: fmt.Sprint("127.0.1.", i+1), Socket: s.ownedDir() + "/run.sock"}
		p.URL = fmt.Sprint("http://", p.address, ":", s.clientPort)
		s.Pods = append(s.Pods, p.NewClaim().NewBackupClaim())
	}
	var leaving sync.WaitGroup
	for i, p := range s.Pods {
		if runs := p.Process != nil && p.Alive(); i < replicas && !runs {
			p.Start()
		} else if i >= replicas && runs {
			leaving.Go(func() {
				_ = unix.Kill(p.Pid, unix.SIGTERM)
				p.Wait()
			})
		}
	}
	leaving.Wait()
	return s
}

// ownedDir is a mount of its own, as a pod's volume is.
func (s *Set) ownedDir() string {
	dir := Dir(s.T)
	Must(s.T, os.Chown(dir, podUser, podUser))
	Run(s.T, "mount", "--bind", dir, dir)
	return dir
}

// NewClaim kills the pod, and gives it a new claim for its data.
func (p *SetPod) NewClaim() *SetPod {
	s := p.set
	if p.Process != nil {
		p.Kill()
	}
	if s.NoDriver {
		p.Dir = s.ownedDir()
		return p
	}
	if s.node == nil {
		s.node = s.API.StartNode("node1")
	} else if p.Claim != nil {
		p.Claim.Down()
	}
	p.Claim = s.API.Claim(s.node, "data-"+p.Name, p.Name)
	p.Claim.Group = fmt.Sprint(podUser)
	p.Dir = p.Claim.Up().Target
	return p
}

// NewBackupClaim counts from the pod's next start.
func (p *SetPod) NewBackupClaim() *SetPod {
	p.BackupDir = p.set.ownedDir()
	return p
}

// Gate is where the pod serves its probes and metrics.
func (p *SetPod) Gate() string { return fmt.Sprint(p.address, ":", p.set.gatePort) }

// Command is the container's. It gives root up by itself, so that a Trap can be set first.
func (p *SetPod) Command() *exec.Cmd {
	s := p.set
	run := []string{
		"run", "--statefulset=default/etcd", "--claim=data-" + p.Name, "--on-loss=rejoin", "--backup-dir=" + p.BackupDir, "--backup-every=0",
		"--metrics-address=" + p.Gate(), "--socket=" + p.Socket, "--kubeconfig=" + s.API.Kubeconfig,
	}
	etcd := EtcdArgs(p.Name, p.Dir, p.URL, fmt.Sprint("http://", p.address, ":", s.peerPort))
	etcd = append(etcd, fmt.Sprint("--initial-advertise-peer-urls=http://", p.Name, ".etcd.test:", s.peerPort))
	asUser := []string{fmt.Sprint("--reuid=", podUser), fmt.Sprint("--regid=", podUser), "--clear-groups", Binary()}
	cmd := exec.Command("setpriv", slices.Concat(asUser, run, s.Flags, []string{"--", s.Program}, etcd)...)
	cmd.Env = append(os.Environ(), s.Env...)
	return cmd
}

// Start runs its container.
func (p *SetPod) Start() *SetPod {
	p.Process = Start(p.set.T, p.Command())
	return p
}

// Ready is its readiness probe.
func (p *SetPod) Ready() error {
	response, err := http.Get("http://" + p.Gate() + "/readyz")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if why, _ := io.ReadAll(response.Body); response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", p.Name, why)
	}
	return nil
}

// Call asks the pod as kubectl mountgate does.
func Call[Out, In any](p *SetPod, verb string, argument In) (out Out, _ error) {
	text, _ := json.Marshal(argument)
	answer, err := exec.Command(Binary(), "call", "--socket="+p.Socket, verb, string(text)).CombinedOutput()
	if err != nil {
		return out, errors.New(string(answer))
	}
	return out, json.Unmarshal(answer, &out)
}

// UntilHeld waits for a hold that has these words.
func (p *SetPod) UntilHeld(words string) {
	p.set.T.Helper()
	Within(p.set.T, Patience, p.Name+" to be held", func() error {
		status, err := Call[statefulset.PodStatus](p, statefulset.CallStatus, struct{}{})
		if err == nil && !strings.Contains(status.Hold.String(), words) {
			err = fmt.Errorf("want %q in %q", words, status.Hold)
		}
		return err
	})
}

// UntilWarned waits for a warning with this reason.
func (p *SetPod) UntilWarned(reason string) {
	p.set.T.Helper()
	Within(p.set.T, Patience, p.Name+" to warn of "+reason, func() error {
		status, err := Call[statefulset.PodStatus](p, statefulset.CallStatus, struct{}{})
		return cmp.Or(err, Expect(slices.ContainsFunc(status.Warnings, func(w statefulset.Problem) bool { return w.Reason == reason }), true))
	})
}

// UntilWhole waits for every pod to be ready, with a member for each and no other. They must have all that the writer has.
func (s *Set) UntilWhole(w *Writer) *Set {
	s.T.Helper()
	for _, p := range s.Pods[:s.Replicas] {
		Within(s.T, Patience, p.Name+" to be ready", p.Ready)
	}
	Within(s.T, Patience, "the members", func() error {
		list := s.Pods[0].List(s.T)
		return Expect([2]int{len(list.Members), list.Learners()}, [2]int{s.Replicas, 0})
	})
	for _, p := range s.Pods[:s.Replicas] {
		if w != nil {
			w.FindAllIn(s.T, p.Name, p.Keys)
		}
	}
	return s
}

// PlanRestore returns what kubectl mountgate would ask for, to restore a new backup of the pod.
func (p *SetPod) PlanRestore() statefulset.Restore {
	var saved statefulset.Backup
	Eventually(p.set.T, "a backup", func() (err error) {
		saved, err = Call[statefulset.Backup](p, statefulset.CallBackup, statefulset.BackupRequest{})
		return err
	})
	return p.preview(statefulset.Restore{Snapshot: saved.Name})
}

// PlanToGoOn returns what kubectl mountgate would ask for, to go on from the pod as the last survivor.
func (p *SetPod) PlanToGoOn() statefulset.Restore {
	name := statefulset.ExportName(p.Name, true)
	saved, err := Call[statefulset.Survivor](p, statefulset.CallSurvivor, name)
	Must(p.set.T, err)
	return p.preview(saved.Restore(p.Name, name))
}

func (p *SetPod) preview(r statefulset.Restore) statefulset.Restore {
	plan, err := Call[statefulset.Plan](p, statefulset.CallPreview, r)
	Must(p.set.T, err)
	return plan.Restore
}

// UntilRestored waits for every pod to vote in the cluster of a restore.
func (s *Set) UntilRestored(r statefulset.Restore) {
	s.T.Helper()
	for _, p := range s.Pods[:s.Replicas] {
		Within(s.T, Patience, p.Name+" to be restored", func() error {
			status, err := Call[statefulset.PodStatus](p, statefulset.CallStatus, struct{}{})
			return cmp.Or(err, Expect(status.ClusterID, r.ClusterID), p.Ready())
		})
	}
	s.UntilWhole(nil)
}
