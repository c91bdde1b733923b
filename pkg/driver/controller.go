package driver

import (
	"cmp"
	"context"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/mountgate/mountgate/internal/driver/pool"
	"github.com/mountgate/mountgate/pkg/mounter"
)

type controller struct {
	csi.UnimplementedControllerServer
	*Driver
}

func (s controller) CreateVolume(ctx context.Context, r *csi.CreateVolumeRequest) (*csi.CreateVolumeResponse, error) {
	switch {
	case r.GetName() == "" || len(r.GetName()) > mounter.MaxIDLength:
		return nil, invalidf("name: give one of 1 to %d bytes", mounter.MaxIDLength)
	case len(r.GetVolumeCapabilities()) == 0:
		return nil, missing("the volume capability")
	case r.GetVolumeContentSource() != nil || len(r.GetMutableParameters()) > 0:
		return nil, invalidf("request: snapshots, clones and volume attribute classes are not supported; remove them from the claim")
	case !s.isHere(r.GetAccessibilityRequirements().GetRequisite()...):
		return nil, status.Errorf(codes.ResourceExhausted, "this pool is on node %s, which the topology rules out", s.config.NodeID)
	}
	c, err := parseClass(r.GetParameters(), r.GetVolumeCapabilities())
	if err != nil {
		return nil, err
	}
	size, limit, err := parseRange(r.GetCapacityRange())
	if err != nil {
		return nil, err
	}
	p := s.pools[c.pool]
	created, err := p.Create(ctx, p.ID(r.GetName()), pool.Request{Size: size, Limit: limit, FSType: c.FSType, SolidState: c.solidState})
	if err != nil {
		return nil, err
	}
	volume := s.describe(created)
	volume.VolumeContext = c.attributes
	return &csi.CreateVolumeResponse{Volume: volume}, nil
}

func (s controller) describe(v pool.Volume) *csi.Volume {
	return &csi.Volume{VolumeId: v.ID, CapacityBytes: v.Size, AccessibleTopology: []*csi.Topology{s.topology()}}
}

// DeleteVolume never touches a disk that no pool made, nor its record.
func (s controller) DeleteVolume(ctx context.Context, r *csi.DeleteVolumeRequest) (*csi.DeleteVolumeResponse, error) {
	id := r.GetVolumeId()
	if id == "" {
		return nil, missing("the volume id")
	}
	if p := s.poolOf(id); p != nil {
		if err := p.Delete(ctx, id); err != nil {
			return nil, err
		}
		return &csi.DeleteVolumeResponse{}, s.members.Drop(id)
	}
	return &csi.DeleteVolumeResponse{}, nil
}

func (s controller) ControllerPublishVolume(ctx context.Context, r *csi.ControllerPublishVolumeRequest) (*csi.ControllerPublishVolumeResponse, error) {
	if r.GetVolumeId() == "" || r.GetNodeId() == "" {
		return nil, missing("the volume id or the node id")
	}
	if _, err := parseCapability(r.GetVolumeCapability()); err != nil {
		return nil, err
	}
	if r.GetNodeId() != s.config.NodeID {
		return nil, status.Errorf(codes.NotFound, "this is node %s, which cannot attach a volume to node %.256s", s.config.NodeID, r.GetNodeId())
	}
	path, err := s.attach(ctx, r.GetVolumeId(), r.GetVolumeContext()[devicePathKey])
	if err != nil {
		return nil, err
	}
	return &csi.ControllerPublishVolumeResponse{PublishContext: map[string]string{devicePathKey: path}}, nil
}

func (s controller) ControllerUnpublishVolume(ctx context.Context, r *csi.ControllerUnpublishVolumeRequest) (*csi.ControllerUnpublishVolumeResponse, error) {
	if r.GetVolumeId() == "" {
		return nil, missing("the volume id")
	}
	if r.GetNodeId() != "" && r.GetNodeId() != s.config.NodeID {
		return &csi.ControllerUnpublishVolumeResponse{}, nil
	}
	return &csi.ControllerUnpublishVolumeResponse{}, s.detach(ctx, r.GetVolumeId())
}

func (s controller) ValidateVolumeCapabilities(_ context.Context, r *csi.ValidateVolumeCapabilitiesRequest) (*csi.ValidateVolumeCapabilitiesResponse, error) {
	if r.GetVolumeId() == "" || len(r.GetVolumeCapabilities()) == 0 {
		return nil, missing("the volume id or the volume capability")
	}
	if err := s.lookup(r.GetVolumeId()); err != nil && r.GetVolumeContext()[devicePathKey] == "" {
		return nil, err
	}
	if _, err := parseClass(r.GetParameters(), r.GetVolumeCapabilities()); err != nil {
		return &csi.ValidateVolumeCapabilitiesResponse{Message: err.Error()}, nil //nolint:nilerr // "No" is an answer, not a failure.
	}
	return &csi.ValidateVolumeCapabilitiesResponse{Confirmed: &csi.ValidateVolumeCapabilitiesResponse_Confirmed{
		VolumeContext: r.GetVolumeContext(), VolumeCapabilities: r.GetVolumeCapabilities(), Parameters: r.GetParameters(),
	}}, nil
}

// ListVolumes pages by id, so that a token outlives the volume that it names.
func (s controller) ListVolumes(_ context.Context, r *csi.ListVolumesRequest) (*csi.ListVolumesResponse, error) {
	token, limit := r.GetStartingToken(), int(r.GetMaxEntries())
	if limit < 0 {
		return nil, invalidf("max_entries: %d is negative", limit)
	}
	if token != "" && s.poolOf(token) == nil {
		return nil, status.Error(codes.Aborted, "the starting token is not one of this driver's; list again from the start")
	}
	var volumes []pool.Volume
	for _, p := range s.pools {
		some, err := p.List()
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, some...)
	}
	slices.SortFunc(volumes, func(a, b pool.Volume) int { return cmp.Compare(a.ID, b.ID) })
	volumes = slices.DeleteFunc(volumes, func(v pool.Volume) bool { return v.ID < token })
	response := &csi.ListVolumesResponse{}
	if limit > 0 && len(volumes) > limit {
		volumes, response.NextToken = volumes[:limit], volumes[limit].ID
	}
	for _, v := range volumes {
		response.Entries = append(response.Entries, &csi.ListVolumesResponse_Entry{Volume: s.describe(v)})
	}
	return response, nil
}

func (s controller) GetCapacity(_ context.Context, r *csi.GetCapacityRequest) (*csi.GetCapacityResponse, error) {
	if !s.isHere(r.GetAccessibleTopology()) {
		return &csi.GetCapacityResponse{}, nil
	}
	// A bad class is not refused here: with no capacity its claim would never
	// reach CreateVolume, whose error the user sees as an event.
	c, _ := parseClass(r.GetParameters(), nil)
	total, largest, err := s.pools[cmp.Or(c.pool, filesPool)].Capacity(pool.Request{FSType: c.FSType, SolidState: c.solidState})
	return &csi.GetCapacityResponse{AvailableCapacity: total, MaximumVolumeSize: wrapperspb.Int64(largest)}, err
}

func (controller) ControllerGetCapabilities(context.Context, *csi.ControllerGetCapabilitiesRequest) (*csi.ControllerGetCapabilitiesResponse, error) {
	response := &csi.ControllerGetCapabilitiesResponse{}
	for _, rpc := range []csi.ControllerServiceCapability_RPC_Type{
		csi.ControllerServiceCapability_RPC_CREATE_DELETE_VOLUME,
		csi.ControllerServiceCapability_RPC_PUBLISH_UNPUBLISH_VOLUME,
		csi.ControllerServiceCapability_RPC_LIST_VOLUMES,
		csi.ControllerServiceCapability_RPC_GET_CAPACITY,
		csi.ControllerServiceCapability_RPC_SINGLE_NODE_MULTI_WRITER,
	} {
		response.Capabilities = append(response.Capabilities, &csi.ControllerServiceCapability{
			Type: &csi.ControllerServiceCapability_Rpc{Rpc: &csi.ControllerServiceCapability_RPC{Type: rpc}},
		})
	}
	return response, nil
}
