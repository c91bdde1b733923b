package faults

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"

	"github.com/mountgate/mountgate/pkg/mounter"
	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestBadStageRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t, "")
	attribute := func(key, value string) func(*Volume) {
		return func(v *Volume) { v.Attributes = map[string]string{key: value} }
	}
	device := func(path string) func(*Volume) {
		return func(v *Volume) { v.Context = map[string]string{"devicePath": path} }
	}
	for want, spoil := range map[string]func(*Volume){
		"volume id: it is missing":        func(v *Volume) { v.ID = "" },
		"limit of 1024":                   func(v *Volume) { v.ID = strings.Repeat("x", 1025) },
		"staging path must be an abs":     func(v *Volume) { v.Staging = "staging" },
		"limit of 4095":                   func(v *Volume) { v.Staging = strings.Repeat("/x", 2100) },
		"must be a directory":             func(v *Volume) { v.Staging = r.disk.File },
		"use ext4 or xfs":                 func(v *Volume) { v.FSType = "btrfs" },
		"ReadWriteOnce":                   func(v *Volume) { v.Mode = csi.VolumeCapability_AccessMode_MULTI_NODE_MULTI_WRITER },
		"numeric group":                   func(v *Volume) { v.Group = "wheel" },
		`rejects the mount flag "nosuch"`: func(v *Volume) { v.Flags = []string{"nosuch=hunter2"} },
		"would bypass":                    func(v *Volume) { v.Flags = []string{"source=/dev/null"} },
		"make them agree":                 func(v *Volume) { v.FSType = "ext4"; attribute("fsType", "xfs")(v) },
		"no device path":                  device(""),
		"device path must be an abs":      device("-F"),
		"/dev/null is not a block":        device("/dev/null"),
		".img is not a block":             device(r.disk.File),
		"blank, unrecognized or never":    attribute("format", "always"),
		"uid:gid":                         attribute("owner", "etcd"),
		"inside the volume":               attribute("subdir", "../x"),
		"blkid prints":                    attribute("fsUUID", "7"),
	} {
		v := *r.v
		spoil(&v)
		r.disk.Untouched(func() { Code(t, v.Stage(), codes.InvalidArgument, want) })
	}
	_, err := r.node.NodeStageVolume(context.Background(), &csi.NodeStageVolumeRequest{
		VolumeId: "a", StagingTargetPath: r.v.Staging, PublishContext: r.v.Context, Secrets: map[string]string{"key": "hunter2"},
		VolumeCapability: &csi.VolumeCapability{AccessType: &csi.VolumeCapability_Block{Block: &csi.VolumeCapability_BlockVolume{}}},
	})
	Code(t, err, codes.InvalidArgument, "raw block")
	Contains(t, r.node.MustCLI("status"), "No volume")
	Equal(t, "a secret in the log", strings.Contains(r.node.Log(), "hunter2"), false)
}

func TestOpaqueIDsAndLetterCase(t *testing.T) {
	t.Parallel()
	node := StartNode(t)
	for _, id := range []string{"../../x", "-rf $(reboot) 'é'", "/subscriptions/" + strings.Repeat("a.b/", 200)} {
		disk := NewDisk(t)
		v := node.Volume(id, "XFS", nil)
		// A static PV has no publish context of its own.
		v.Context, v.Attributes = nil, map[string]string{"devicePath": disk.Path, "FSTYPE": "Xfs", "format": " BLANK", "storage.kubernetes.io/csiProvisionerIdentity": "1"}
		v.Up().Fill().Down().Up().ShowsOwnData().Down()
		v.Attributes = map[string]string{"devicePath": NewDisk(t).Path}
		err := v.Stage()
		Refused(t, err, mounter.DiskBlank)
		// The cure can be pasted into a shell.
		_, cure, _ := strings.Cut(err.Error(), "run: mountgate forget ")
		Run(t, "sh", "-c", `"$0" forget --state-dir "$1" `+cure, Binary(), node.StateDir)
		v.Up().Down()
	}
	Equal(t, "the state directory", Names(t, node.StateDir), "audit pool records volumes")
}

func TestWrongFSType(t *testing.T) {
	t.Parallel()
	r := newRig(t, "xfs")
	r.v.Up().Fill().Down().FSType = "ext4"
	r.disk.Untouched(func() { Refused(t, r.v.Stage(), mounter.WrongFSType) })
	r.v.FSType = ""
	r.v.Up().ShowsOwnData()
}

func TestStartUp(t *testing.T) {
	t.Parallel()
	node := StartNode(t)
	Equal(t, "the socket's mode", stat(t, node.Socket), "0:0 600")
	Equal(t, "beside the socket", Names(t, filepath.Dir(node.Socket)), "csi.sock")
	Must(t, os.Symlink(node.Dir+"/kubelet", node.Dir+"/link"))
	Must(t, os.Mkdir(node.Dir+"/kubelet", 0o755))
	for want, args := range map[string][]string{
		"another process serves": nil,
		"unix:///PATH":           {"--endpoint", "tcp://127.0.0.1:1"},
		"is not a socket":        {"--endpoint", "unix://" + node.Dir},
		"all, node or":           {"--mode", "both"},
		"invalid node id":        {"--node-id", ""},
		"kubeadm reset":          {"--kubelet-dir", node.Dir + "/link", "--state-dir", node.Dir + "/kubelet/state"},
	} {
		out, err := exec.Command(Binary(), append(node.Command().Args[1:], args...)...).CombinedOutput()
		Equal(t, "it failed", err != nil, true)
		Contains(t, string(out), want)
	}

	_, err := StartNode(t, "--mode", "node").GetCapacity(context.Background(), &csi.GetCapacityRequest{})
	Code(t, err, codes.Unimplemented)
}

func TestAPIServerDown(t *testing.T) {
	t.Parallel()
	node := StartNode(t, "--kubeconfig", Kubeconfig(t, fmt.Sprint("http://127.0.0.1:", Port())))
	node.MustCreate("a", "").Up().Fill().ShowsOwnData().Down()
}

func TestAliasesThatRepeatALongValue(t *testing.T) {
	t.Parallel()
	repeated := "[&a !!binary " + strings.Repeat("QUFB", 50_000) + strings.Repeat(",*a", 100_000) + "]"
	capped := func(h *Host, args ...string) (string, int) {
		p := Start(t, exec.Command("prlimit", append([]string{"--data=536870912"}, h.Command(args...).Args...)...))
		code := p.Wait()
		return p.Log(), code
	}
	out, code := capped(NewHost(t, nil, "    mountOptions: "+repeated), "host", "--validate")
	Equal(t, "the exit code", code, 1)
	Contains(t, out, "aliases")

	h := NewHost(t, NewDisk(t))
	h.Put(Pod("v1", h.DataDir) + "  imagePullSecrets: " + repeated + "\n")
	_, code = capped(h, "host", "--once")
	Equal(t, "the exit code with such a manifest", code, 0)
	Equal(t, "it warns", Warns(h.Status(), "EtcdUnknown"), true)
}

func TestDaysAreADuration(t *testing.T) {
	t.Parallel()
	for _, every := range []string{"1d", "1D12h", "0.5d", "2w"} {
		h := NewHost(t, nil, "    backup: {dir: /b, every: "+every+"}")
		h.Do("host", "--validate", "--rejoin-after", every, "--check-interval", every)
	}
	NewHost(t, nil).Fails("host --validate --rejoin-after 1y", "such as")
}
