package main

import (
	"context"
	"net"
	"os"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"
	mountutils "k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"
)

// baseline is what an ordinary node plugin does: it runs blkid, fsck and mount, and asks nothing of whose disk it is.
type baseline struct {
	csi.UnimplementedNodeServer
	*mountutils.SafeFormatAndMount
}

func serveBaseline(socket string) error {
	listener, err := net.Listen("unix", socket)
	if err != nil {
		return err
	}
	server := grpc.NewServer()
	csi.RegisterNodeServer(server, baseline{SafeFormatAndMount: mountutils.NewSafeFormatAndMount(mountutils.NewWithoutSystemd(""), utilexec.New())})
	return server.Serve(listener)
}

func (b baseline) NodeStageVolume(_ context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	fsType := r.GetVolumeCapability().GetMount().GetFsType()
	return &csi.NodeStageVolumeResponse{}, b.FormatAndMount(r.GetPublishContext()["devicePath"], r.GetStagingTargetPath(), fsType, nil)
}

func (b baseline) NodePublishVolume(_ context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	if err := os.MkdirAll(r.GetTargetPath(), 0o750); err != nil {
		return nil, err
	}
	return &csi.NodePublishVolumeResponse{}, b.Mount(r.GetStagingTargetPath(), r.GetTargetPath(), "", []string{"bind"})
}

func (b baseline) NodeUnpublishVolume(_ context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, mountutils.CleanupMountPoint(r.GetTargetPath(), b, true)
}

func (b baseline) NodeUnstageVolume(_ context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, b.Unmount(r.GetStagingTargetPath())
}
