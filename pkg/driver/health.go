package driver

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/container-storage-interface/spec/lib/go/csi"

	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/pkg/mounter"
)

func (s node) NodeGetVolumeHealth(ctx context.Context, r *csi.NodeGetVolumeHealthRequest) (*csi.NodeGetVolumeHealthResponse, error) {
	id := r.GetVolumeId()
	if id == "" {
		return nil, missing("the volume id")
	}
	report, err := s.members.Report(ctx, id)
	if errors.Is(err, mounter.ErrUnknownVolume) {
		err = s.lookup(id) // nothing is known against a pool's volume that was never staged
	}
	health := &csi.VolumeHealth{VolumeId: id}
	add := func(status csi.VolumeHealthErrorType, reason mounter.Reason, message string) {
		health.HealthStatuses = append(health.HealthStatuses, &csi.VolumeHealth_VolumeHealthEntry{Status: status, Reason: string(reason), Message: message})
	}
	if report.State == mounter.StateShut {
		add(csi.VolumeHealthErrorType_INACCESSIBLE, report.Refusal.Reason, report.Refusal.Error())
	}
	for _, w := range report.Warnings {
		if w.Reason == mounter.Rollback || slices.Contains(verdict.Losses, w.Reason) {
			add(csi.VolumeHealthErrorType_DATA_LOSS, w.Reason, w.String())
		} else {
			add(csi.VolumeHealthErrorType_DEGRADED, w.Reason, w.String())
		}
	}
	return &csi.NodeGetVolumeHealthResponse{VolumeHealth: health}, err
}

func (s node) NodeGetStorageHealth(context.Context, *csi.NodeGetStorageHealthRequest) (*csi.NodeGetStorageHealthResponse, error) {
	reasons := map[string]string{filesPool: "FilePoolFull", disksPool: "DiskUnreadable"}
	response := &csi.NodeGetStorageHealthResponse{}
	for _, name := range slices.Sorted(maps.Keys(s.pools)) {
		if problem := s.pools[name].Problem(); problem != "" {
			response.BackendHealth = append(response.BackendHealth, &csi.NodeGetStorageHealthResponse_StorageBackendHealth{
				Status: csi.StorageHealthErrorType_STORAGE_DEGRADED, Reason: reasons[name], Message: problem,
			})
		}
	}
	return response, nil
}
