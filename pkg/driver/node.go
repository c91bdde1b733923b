package driver

import (
	"cmp"
	"context"
	"errors"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/pkg/mounter"
)

type node struct {
	csi.UnimplementedNodeServer
	*Driver
}

func (s node) NodeStageVolume(ctx context.Context, r *csi.NodeStageVolumeRequest) (*csi.NodeStageVolumeResponse, error) {
	v, _, err := s.parseVolume(r)
	if err != nil {
		return nil, err
	}
	if err := s.members.Stage(ctx, v); err != nil {
		return nil, err
	}
	// A cloud restores a snapshot into a larger disk, and no NodeExpand follows. A small filesystem still serves etcd.
	if s.cloud != nil && !v.ReadOnly {
		if _, err := s.gate.Expand(ctx, v.ID, v.Staging, 0, nil); err != nil {
			klog.ErrorS(err, "Cannot grow the filesystem to its disk's size", "volume", v.ID)
		}
	}
	return &csi.NodeStageVolumeResponse{}, nil
}

func (s node) NodePublishVolume(ctx context.Context, r *csi.NodePublishVolumeRequest) (*csi.NodePublishVolumeResponse, error) {
	v, a, err := s.parseVolume(r)
	pod, podErr := parsePod(r.GetVolumeContext())
	if err = cmp.Or(err, podErr); err == nil {
		err = s.members.Publish(ctx, v, mounter.Target{Path: r.GetTargetPath(), ReadOnly: r.GetReadonly(), Exclusive: a.exclusive, Group: a.group}, pod)
	}
	return &csi.NodePublishVolumeResponse{}, keepCleanup(r.GetTargetPath(), err)
}

func (s node) NodeUnpublishVolume(ctx context.Context, r *csi.NodeUnpublishVolumeRequest) (*csi.NodeUnpublishVolumeResponse, error) {
	return &csi.NodeUnpublishVolumeResponse{}, s.members.Unpublish(ctx, r.GetVolumeId(), r.GetTargetPath())
}

func (s node) NodeUnstageVolume(ctx context.Context, r *csi.NodeUnstageVolumeRequest) (*csi.NodeUnstageVolumeResponse, error) {
	return &csi.NodeUnstageVolumeResponse{}, s.gate.Unstage(ctx, r.GetVolumeId(), r.GetStagingTargetPath())
}

func (s node) NodeGetVolumeStats(ctx context.Context, r *csi.NodeGetVolumeStatsRequest) (*csi.NodeGetVolumeStatsResponse, error) {
	if r.GetVolumePath() == "" {
		return nil, missing("the volume path")
	}
	u, err := s.gate.Usage(ctx, r.GetVolumeId(), r.GetVolumePath())
	return &csi.NodeGetVolumeStatsResponse{Usage: []*csi.VolumeUsage{
		{Unit: csi.VolumeUsage_BYTES, Total: u.TotalBytes, Used: u.UsedBytes, Available: u.FreeBytes},
		{Unit: csi.VolumeUsage_INODES, Total: u.TotalInodes, Used: u.TotalInodes - u.FreeInodes, Available: u.FreeInodes},
	}}, err
}

// NodeExpandVolume grows a pool's file too: the resizer has no per-node mode, so
// no controller call would reach this node.
func (s node) NodeExpandVolume(ctx context.Context, r *csi.NodeExpandVolumeRequest) (*csi.NodeExpandVolumeResponse, error) {
	if r.GetVolumePath() == "" {
		return nil, missing("the volume path")
	}
	size, _, err := parseRange(r.GetCapacityRange())
	if err != nil {
		return nil, err
	}
	id := r.GetVolumeId()
	var growDisk func() error
	if p := s.poolOf(id); p != nil {
		growDisk = func() error { return p.Grow(id, size) }
	}
	size, err = s.gate.Expand(ctx, id, r.GetVolumePath(), size, growDisk)
	if s.cloud != nil && errors.Is(err, mounter.ErrDiskTooSmall) {
		return nil, status.Error(codes.Unavailable, err.Error()) // the kernel may not have heard of the new size yet
	}
	return &csi.NodeExpandVolumeResponse{CapacityBytes: size}, err
}

func (s node) NodeGetInfo(ctx context.Context, _ *csi.NodeGetInfoRequest) (*csi.NodeGetInfoResponse, error) {
	id, segments, err := s.whereAmI(ctx)
	if err == nil { // kubelet is registering us
		go s.untaint(context.WithoutCancel(ctx))
	}
	return &csi.NodeGetInfoResponse{NodeId: id, AccessibleTopology: &csi.Topology{Segments: segments}}, err
}

func (node) NodeGetCapabilities(context.Context, *csi.NodeGetCapabilitiesRequest) (*csi.NodeGetCapabilitiesResponse, error) {
	response := &csi.NodeGetCapabilitiesResponse{}
	for _, rpc := range []csi.NodeServiceCapability_RPC_Type{
		csi.NodeServiceCapability_RPC_STAGE_UNSTAGE_VOLUME,
		csi.NodeServiceCapability_RPC_GET_VOLUME_STATS,
		csi.NodeServiceCapability_RPC_EXPAND_VOLUME,
		csi.NodeServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
		csi.NodeServiceCapability_RPC_VOLUME_MOUNT_GROUP,
		csi.NodeServiceCapability_RPC_GET_VOLUME_HEALTH,
		csi.NodeServiceCapability_RPC_GET_STORAGE_HEALTH,
	} {
		response.Capabilities = append(response.Capabilities, &csi.NodeServiceCapability{
			Type: &csi.NodeServiceCapability_Rpc{Rpc: &csi.NodeServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}
