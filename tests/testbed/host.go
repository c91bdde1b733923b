package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Host is a machine whose etcd-main is behind the host gate.
type Host struct {
	*Process
	T                         T
	Dir, StateDir, Config     string
	Device, DataDir, Manifest string
	Staging                   string
	Args, Env                 []string
}

// NewHost writes a config whose device leads to disk, or dangles if that is
// nil. More lines of the config may follow.
func NewHost(t T, disk *Disk, more ...string) *Host {
	t.Helper()
	return NewHostIn(t, Dir(t), disk, more...)
}

// NewHostIn is NewHost with dir as its root disk.
func NewHostIn(t T, dir string, disk *Disk, more ...string) *Host {
	t.Helper()
	h := &Host{
		T: t, Dir: dir, StateDir: dir + "/state", Config: dir + "/host.yaml", Device: dir + "/by-id/disk",
		DataDir: dir + "/lib/etcd", Manifest: dir + "/kubernetes/manifests/etcd.yaml", Staging: dir + "/state-mnt/etcd-main",
	}
	Must(t, os.MkdirAll(filepath.Dir(h.Manifest), 0o755))
	h.Configure(more...)
	if disk != nil {
		Link(t, disk.Path, h.Device)
	}
	return h
}

// Configure writes the config anew.
func (h *Host) Configure(more ...string) {
	Write(h.T, h.Config, fmt.Sprintf("volumes:\n  - name: etcd-main\n    device: %s\n    dataDir: %s\n    manifest: %s\n%s\n",
		h.Device, h.DataDir, h.Manifest, strings.Join(more, "\n")))
}

// Command is the command line of a command on this host.
func (h *Host) Command(args ...string) *exec.Cmd {
	cmd := exec.Command(Binary(), append(args, "--config", h.Config, "--state-dir", h.StateDir)...)
	cmd.Env = append(os.Environ(), h.Env...)
	return cmd
}

// Start starts the daemon.
func (h *Host) Start() *Host {
	h.Process = Start(h.T, h.Command(append([]string{"host"}, h.Args...)...))
	return h
}

// Try runs a command, and returns its output.
func (h *Host) Try(args ...string) (out string, ok bool) {
	b, err := h.Command(args...).CombinedOutput()
	return string(b), err == nil
}

// Do runs a command that must succeed.
func (h *Host) Do(args ...string) string {
	h.T.Helper()
	out, ok := h.Try(args...)
	if !ok {
		h.T.Fatalf("mountgate %s failed:\n%s", args, out)
	}
	return out
}

// Fails runs a command that must fail, and mention each of the parts.
func (h *Host) Fails(command string, parts ...string) {
	h.T.Helper()
	out, ok := h.Try(strings.Fields(command)...)
	if ok {
		h.T.Fatalf("mountgate %s succeeded:\n%s", command, out)
	}
	Contains(h.T, out, parts...)
}

// Reboot takes away the daemon and the mounts.
func (h *Host) Reboot() {
	if h.Process != nil {
		h.Kill()
	}
	UnmountUnder(h.Dir)
}

// Status is etcd-main's entry in mountgate status.
func (h *Host) Status() mounter.Report { return Status(h.T, h.StateDir, "etcd-main") }

// Says returns the text of mountgate status.
func (h *Host) Says() string {
	h.T.Helper()
	out, err := CLI(h.StateDir, "status")
	Must(h.T, err)
	return out
}

// Pod is a manifest, shaped like kubeadm's, whose etcd keeps its data in the host's dataDir.
func Pod(version, dataDir string) string {
	return PodWith(version, dataDir, "--data-dir=/var/lib/etcd")
}

// PodWith is Pod with other flags. The container sees hostDir as /var/lib/etcd.
func PodWith(version, hostDir string, flags ...string) string {
	return fmt.Sprintf(`apiVersion: v1
kind: Pod
metadata:
  name: etcd
spec:
  containers:
  - name: etcd
    image: etcd:%s
    command: [etcd, %s]
    volumeMounts: [{name: etcd-data, mountPath: /var/lib/etcd}]
  volumes: [{name: etcd-data, hostPath: {path: %s, type: DirectoryOrCreate}}]
`, version, strings.Join(flags, ", "), hostDir)
}

// Put moves a manifest into place, as kubeadm does.
func (h *Host) Put(manifest string) {
	Write(h.T, h.Dir+"/new.yaml", manifest)
	Must(h.T, os.Rename(h.Dir+"/new.yaml", h.Manifest))
}

// Entry describes what kubelet would find: "absent", "dangling", or "link to" or "file of" and the text.
func (h *Host) Entry() string {
	info, err := os.Lstat(h.Manifest)
	if err != nil {
		return "absent"
	}
	text, err := os.ReadFile(h.Manifest)
	if err != nil {
		return "dangling"
	}
	return map[bool]string{true: "file of ", false: "link to "}[info.Mode().IsRegular()] + string(text)
}

// UntilEntry waits until Entry is want.
func (h *Host) UntilEntry(want string) {
	h.T.Helper()
	Eventually(h.T, "the manifest", func() error { return Expect(h.Entry(), want) })
}

// Expect is a check for Eventually.
func Expect[V comparable](got, want V) error {
	if got != want {
		return fmt.Errorf("got %v, want %v", got, want)
	}
	return nil
}

// CanStart reports whether kubelet would start an etcd that can write to dataDir.
func (h *Host) CanStart() bool {
	_, err := os.ReadFile(h.Manifest)
	at, _ := kmount.Look(h.DataDir)
	return err == nil && !at.Sealed
}
