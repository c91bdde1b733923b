package driver

import (
	"context"
	"fmt"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc"

	"github.com/mountgate/mountgate/internal/driver/attacher"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
)

// serveAttachments answers this node's VolumeAttachments with ControllerPublish.
func (d *Driver) serveAttachments(ctx context.Context) {
	a := attacher.Attacher{
		Client: d.kube, Driver: d.config.Name, Node: d.config.NodeID, Attach: d.publishForAttachment,
		Detach: func(ctx context.Context, publishContext map[string]string) error {
			return d.detach(ctx, d.volumeAt(publishContext[devicePathKey]))
		},
	}
	a.Run(ctx)
}

func (d *Driver) publishForAttachment(ctx context.Context, id string, attributes map[string]string) (map[string]string, error) {
	request := &csi.ControllerPublishVolumeRequest{
		VolumeId: id, NodeId: d.config.NodeID, VolumeContext: attributes,
		// The claim's own capability is judged at stage, where the pod's events show the result.
		VolumeCapability: &csi.VolumeCapability{
			AccessType: &csi.VolumeCapability_Mount{Mount: &csi.VolumeCapability_MountVolume{}},
			AccessMode: &csi.VolumeCapability_AccessMode{Mode: csi.VolumeCapability_AccessMode_SINGLE_NODE_MULTI_WRITER},
		},
	}
	var response *csi.ControllerPublishVolumeResponse
	info := &grpc.UnaryServerInfo{FullMethod: csi.Controller_ControllerPublishVolume_FullMethodName}
	_, err := d.intercept(ctx, request, info, func(ctx context.Context, _ any) (_ any, err error) {
		response, err = controller{Driver: d}.ControllerPublishVolume(ctx, request)
		return response, err
	})
	if err != nil {
		return nil, err
	}
	device, err := blockdev.Open(response.GetPublishContext()[devicePathKey])
	if err != nil {
		return nil, fmt.Errorf("on node %s, %w; attach the disk, or correct devicePath", d.config.NodeID, err)
	}
	device.Close()
	return response.GetPublishContext(), nil
}
