package testbed

import (
	"context"
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// Volume holds what kubelet would send for a volume.
type Volume struct {
	Node            *Node
	ID, FSType      string
	Staging, Target string
	Context         map[string]string // the publish context
	Attributes      map[string]string
	Flags           []string
	Group           string
	Mode            csi.VolumeCapability_AccessMode_Mode
	ReadOnly        bool
	Deadline        time.Duration
	// Hurried has a call try short deadlines first, which soon end the driver's wait for a disk.
	Hurried bool
}

func (n *Node) volume(id, fsType string) *Volume {
	n.T.Helper()
	dir := filepath.Join(n.Dir, "kubelet", fmt.Sprintf("%.4x", sha256.Sum256([]byte(id))))
	// The spaces catch a reader of the mount table that forgets to unescape.
	v := &Volume{
		Node: n, ID: id, FSType: fsType, Staging: filepath.Join(dir, "global mount"), Target: filepath.Join(dir, "a pod", "mount"),
		Attributes: map[string]string{}, Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER, Deadline: time.Minute,
	}
	Must(n.T, os.MkdirAll(v.Staging, 0o755))
	Must(n.T, os.MkdirAll(filepath.Dir(v.Target), 0o755))
	return v
}

// Volume returns a volume whose device path is a link to disk, or dangles if that is nil.
func (n *Node) Volume(id, fsType string, disk *Disk) *Volume {
	n.T.Helper()
	v := n.volume(id, fsType)
	v.Context = map[string]string{"devicePath": filepath.Join(filepath.Dir(v.Staging), "by-id", "disk")}
	if disk != nil {
		v.LeadTo(disk)
	}
	return v
}

// LeadTo points the volume's device path at a disk, as udev would.
func (v *Volume) LeadTo(disk *Disk) { Link(v.Node.T, disk.Path, v.Context["devicePath"]) }

// Link atomically makes path a link to target.
func Link(t T, target, path string) {
	t.Helper()
	Must(t, os.MkdirAll(filepath.Dir(path), 0o755))
	Must(t, os.Symlink(target, path+".new"))
	Must(t, os.Rename(path+".new", path))
}

// Capability is the volume capability of its requests.
func (v *Volume) Capability() *csi.VolumeCapability {
	return &csi.VolumeCapability{
		AccessMode: &csi.VolumeCapability_AccessMode{Mode: v.Mode},
		AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{FsType: v.FSType, MountFlags: v.Flags, VolumeMountGroup: v.Group}},
	}
}

func call[Request, Response, Option any](v *Volume, rpc func(context.Context, Request, ...Option) (Response, error), request Request) error {
	within := func(deadline time.Duration) error {
		ctx, stop := context.WithTimeout(context.Background(), deadline)
		defer stop()
		_, err := rpc(ctx, request)
		return err
	}
	for deadline := 2 * time.Second; v.Hurried && deadline < v.Deadline; deadline *= 2 {
		err := within(deadline)
		if status.Code(err) != codes.DeadlineExceeded {
			return err
		}
		time.Sleep(deadline) // a busy machine is still at work on that call
	}
	return within(v.Deadline)
}

// Stage calls NodeStageVolume.
func (v *Volume) Stage() error {
	return call(v, v.Node.NodeStageVolume, &csi.NodeStageVolumeRequest{
		VolumeId: v.ID, StagingTargetPath: v.Staging, VolumeCapability: v.Capability(), PublishContext: v.Context, VolumeContext: v.Attributes,
	})
}

// Publish calls NodePublishVolume.
func (v *Volume) Publish() error {
	return call(v, v.Node.NodePublishVolume, &csi.NodePublishVolumeRequest{
		VolumeId: v.ID, StagingTargetPath: v.Staging, TargetPath: v.Target, VolumeCapability: v.Capability(),
		PublishContext: v.Context, VolumeContext: v.Attributes, Readonly: v.ReadOnly,
	})
}

// Unpublish calls NodeUnpublishVolume.
func (v *Volume) Unpublish() error {
	return call(v, v.Node.NodeUnpublishVolume, &csi.NodeUnpublishVolumeRequest{VolumeId: v.ID, TargetPath: v.Target})
}

// Unstage calls NodeUnstageVolume.
func (v *Volume) Unstage() error {
	return call(v, v.Node.NodeUnstageVolume, &csi.NodeUnstageVolumeRequest{VolumeId: v.ID, StagingTargetPath: v.Staging})
}

// Expand calls NodeExpandVolume.
func (v *Volume) Expand(size int64) error {
	return call(v, v.Node.NodeExpandVolume, &csi.NodeExpandVolumeRequest{VolumeId: v.ID, VolumePath: v.Target, CapacityRange: &csi.CapacityRange{RequiredBytes: size}})
}

// Delete calls DeleteVolume.
func (v *Volume) Delete() error {
	return call(v, v.Node.DeleteVolume, &csi.DeleteVolumeRequest{VolumeId: v.ID})
}

// Up stages and publishes the volume.
func (v *Volume) Up() *Volume {
	v.Node.T.Helper()
	Must(v.Node.T, v.Stage())
	Must(v.Node.T, v.Publish())
	return v
}

// Down unpublishes and unstages the volume, which must leave nothing behind.
func (v *Volume) Down() *Volume {
	t := v.Node.T
	t.Helper()
	Must(t, v.Unpublish())
	Must(t, v.Unstage())
	Equal(t, "mounts left", len(MountsUnder(filepath.Dir(v.Staging))), 0)
	Equal(t, "left in the pod's directory", Names(t, filepath.Dir(v.Target)), "")
	return v
}

// Fill writes the volume's id at its target.
func (v *Volume) Fill() *Volume {
	v.Node.T.Helper()
	Must(v.Node.T, TryWrite(filepath.Join(v.Target, "whose"), v.ID))
	return v
}

// ShowsOwnData ends the test unless the target has what Fill wrote, and can be written.
func (v *Volume) ShowsOwnData() *Volume {
	t := v.Node.T
	t.Helper()
	Equal(t, "the data at the target", Read(t, filepath.Join(v.Target, "whose")), v.ID)
	Must(t, TryWrite(filepath.Join(v.Target, "scribble"), "x"))
	return v
}

// Status is the volume's entry in mountgate status.
func (v *Volume) Status() mounter.Report { return Status(v.Node.T, v.Node.StateDir, v.ID) }

// Code ends the test unless err has the gRPC code and mentions each of the parts.
func Code(t T, err error, code codes.Code, parts ...string) {
	t.Helper()
	if status.Code(err) != code {
		t.Fatalf("got %v, want the code %s", err, code)
	}
	Contains(t, err.Error(), parts...)
}

// Refused ends the test unless err is a refusal after which kubelet cleans up.
func Refused(t T, err error, reason mounter.Reason, parts ...string) {
	t.Helper()
	Code(t, err, codes.Unavailable, append(parts, "("+string(reason)+")")...)
}
