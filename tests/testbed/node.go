package testbed

import (
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// NodeID is the name of every test's node.
const NodeID = "node-a"

// Node is the real driver, and a client that plays kubelet.
type Node struct {
	*Process
	csi.NodeClient
	csi.ControllerClient
	Conn     *grpc.ClientConn
	T        T
	Dir      string
	StateDir string
	Socket   string
	Args     []string
	Env      []string
}

// NewNode returns a node whose driver is not started yet.
func NewNode(t T, args ...string) *Node {
	dir := Dir(t)
	return &Node{T: t, Dir: dir, StateDir: filepath.Join(dir, "state"), Socket: filepath.Join(dir, "sock", "csi.sock"), Args: args}
}

// StartNode starts the driver with the three flags that it needs, and args.
func StartNode(t T, args ...string) *Node {
	t.Helper()
	n := NewNode(t, args...)
	n.Restart()
	return n
}

// Command is the driver's command line.
func (n *Node) Command() *exec.Cmd {
	cmd := exec.Command(Binary(), append([]string{"csi", "--endpoint", "unix://" + n.Socket, "--node-id", NodeID, "--state-dir", n.StateDir}, n.Args...)...)
	cmd.Dir, cmd.Env = "/", append(os.Environ(), n.Env...)
	return cmd
}

// Restart kills the driver, if it runs, and starts it again.
func (n *Node) Restart() {
	n.T.Helper()
	if n.Process != nil {
		n.Kill()
	}
	n.Process = Start(n.T, n.Command())
	n.Connect()
}

// Connect waits for the socket and makes new clients.
func (n *Node) Connect() {
	n.T.Helper()
	Eventually(n.T, "the driver's socket", func() error {
		if n.Process != nil && !n.Alive() {
			n.T.Fatalf("the driver has exited")
		}
		conn, err := net.Dial("unix", n.Socket)
		if err == nil {
			err = conn.Close()
		}
		return err
	})
	conn, err := grpc.NewClient("unix://"+n.Socket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	Must(n.T, err)
	n.T.Cleanup(func() { _ = conn.Close() })
	n.Conn, n.NodeClient, n.ControllerClient = conn, csi.NewNodeClient(conn), csi.NewControllerClient(conn)
}

// LoseRecords removes all that the node remembers of its volumes.
func (n *Node) LoseRecords() {
	files, _ := filepath.Glob(filepath.Join(n.StateDir, "volumes", "*.json"))
	for _, file := range files {
		Must(n.T, os.Remove(file))
	}
}

// LoseRecord is LoseRecords for one volume.
func (n *Node) LoseRecord(id string) {
	Must(n.T, os.Remove(state.Records{Dir: filepath.Join(n.StateDir, "volumes")}.Path(id)))
}

// PowerOff takes away the driver, the mounts and the pool's loop devices.
func (n *Node) PowerOff() {
	n.T.Helper()
	n.Kill()
	UnmountUnder(filepath.Join(n.Dir, "kubelet"))
	Must(n.T, detachLoops(n.StateDir+"/"))
}

// Reboot is PowerOff, and a new driver.
func (n *Node) Reboot() {
	n.T.Helper()
	n.PowerOff()
	n.Restart()
}

// CLI runs a command on the node's state directory.
func (n *Node) CLI(args ...string) (string, error) { return CLI(n.StateDir, args...) }

// CLI runs a command on a state directory. Its error carries the output.
func CLI(stateDir string, args ...string) (string, error) {
	out, err := exec.Command(Binary(), append([]string{args[0], "--state-dir", stateDir}, args[1:]...)...).CombinedOutput()
	if err != nil {
		err = errors.Join(err, errors.New(string(out)))
	}
	return string(out), err
}

// MustCLI is CLI for a command that must succeed.
func (n *Node) MustCLI(args ...string) string {
	n.T.Helper()
	out, err := n.CLI(args...)
	Must(n.T, err)
	return out
}

// Status returns a volume's entry in mountgate status, which is empty if it has none.
func Status(t T, stateDir, id string) mounter.Report {
	t.Helper()
	out, err := CLI(stateDir, "status", "-o", "json")
	Must(t, err)
	return ReportIn(t, out, id)
}

// ReportIn is Status for the output of mountgate status -o json.
func ReportIn(t T, out, id string) mounter.Report {
	t.Helper()
	var doc struct{ Volumes, HostVolumes []mounter.Report }
	Must(t, json.Unmarshal([]byte(out), &doc))
	for _, r := range append(doc.Volumes, doc.HostVolumes...) {
		if r.ID == id {
			return r
		}
	}
	return mounter.Report{}
}

// Warns reports whether a report has a warning for the reason.
func Warns(r mounter.Report, reason mounter.Reason) bool {
	for _, w := range r.Warnings {
		if w.Reason == reason {
			return true
		}
	}
	return false
}

// Create makes a volume in a pool, and attaches it.
func (n *Node) Create(name, fsType string, size int64, parameters map[string]string) (*Volume, error) {
	v := n.volume(name, fsType)
	created, err := n.CreateVolume(context.Background(), &csi.CreateVolumeRequest{
		Name: name, CapacityRange: &csi.CapacityRange{RequiredBytes: size}, Parameters: parameters,
		VolumeCapabilities: []*csi.VolumeCapability{v.Capability()},
	})
	if err != nil {
		return nil, err
	}
	v.ID, v.Attributes = created.GetVolume().GetVolumeId(), created.GetVolume().GetVolumeContext()
	attached, err := n.ControllerPublishVolume(context.Background(), &csi.ControllerPublishVolumeRequest{
		VolumeId: v.ID, NodeId: NodeID, VolumeCapability: v.Capability(), VolumeContext: v.Attributes,
	})
	v.Context = attached.GetPublishContext()
	return v, err
}

// MustCreate is Create for a volume of DiskSize in the file pool.
func (n *Node) MustCreate(name, fsType string) *Volume {
	n.T.Helper()
	v, err := n.Create(name, fsType, DiskSize, nil)
	Must(n.T, err)
	return v
}

// Kubeconfig writes a kubeconfig for a test's own server, and returns its path.
func Kubeconfig(t T, server string) string {
	path := Dir(t) + "/kubeconfig"
	Write(t, path, `{clusters: [{name: c, cluster: {server: "`+server+`"}}], contexts: [{name: c, context: {cluster: c}}], current-context: c}`)
	return path
}

// WarnsOfLoss reports whether a report has any verdict that proves a loss.
func WarnsOfLoss(r mounter.Report) bool {
	return slices.ContainsFunc(verdict.Losses, func(loss mounter.Reason) bool { return Warns(r, loss) || r.Refusal != nil && r.Refusal.Reason == loss })
}
