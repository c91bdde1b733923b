package volumes

import (
	"cmp"
	"context"
	"fmt"
	"path/filepath"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/driver/claims"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What the API server knows of a volume that is blank or empty. No other volume ever waits for it.

// HistoryUnknown refuses a blank or empty volume while the API server cannot be asked.
const HistoryUnknown mounter.Reason = "HistoryUnknown"

func historyUnknown(id, what string, cause error) error {
	return &mounter.Refusal{
		Volume: id, Reason: HistoryUnknown, Found: fmt.Sprintf("%s, and the API server cannot be asked whether it has had data: %v", what, cause),
		Next: "Nothing was changed. Fix this; kubelet tries again by itself",
	}
}

// Stage formats no blank disk for a PV that another node has mounted. From then on, this node's own record counts.
func (n *Node) Stage(ctx context.Context, v mounter.Volume) error {
	if !n.isNewHere(ctx, v.ID) {
		return n.Disks.Stage(ctx, v)
	}
	pv, askErr := n.API.Find(ctx, v.ID)
	if v.HadData = pv.HasFilesystem; askErr != nil {
		v.Format = mounter.FormatNever
	}
	err := n.Disks.Stage(ctx, v)
	if askErr != nil && mounter.RefusedFor(err, mounter.DiskBlank) {
		return historyUnknown(v.ID, "its disk is blank", askErr)
	}
	if askErr == nil && n.hasSeenData(v.ID) {
		n.note(ctx, v.ID, func(p *record.Pod) { p.Claim = pv.Claim })
	}
	return err
}

func (n *Node) isNewHere(ctx context.Context, id string) bool {
	if n.API == nil || n.hasSeenData(id) {
		return false
	}
	r, _ := n.Records.Of(id).Load(ctx) // the publish reports that
	return r.Pod.Claim == record.Claim{}
}

func (n *Node) hasSeenData(id string) bool {
	disk, _ := state.RecordsIn(n.Records.StateDir).Load(id) // the stage reports that
	return disk.SawData
}

// recall finds out whether a volume with no member takes the place of one that had a member.
func (n *Node) recall(ctx context.Context, id string) error {
	r, _ := n.Records.Of(id).Load(ctx) // the check reports that
	if n.API == nil || r.Member != nil {
		return nil
	}
	var history claims.History
	pv, err := n.API.Find(ctx, id)
	if err == nil && pv.Claim.Name != "" {
		history, err = n.API.HistoryOf(ctx, pv.Claim)
	}
	if err != nil && r.Pod.NeverHadMember {
		return nil
	} else if err != nil {
		return historyUnknown(id, "it holds no etcd member", err)
	}
	return record.Update(ctx, n.Records.Of(id), func(r *record.Record) {
		r.Pod.Claim, r.Pod.NeverHadMember, r.Pod.FormerCluster = pv.Claim, history.Former.ClusterID == "", ""
		if history.Holds {
			r.Pod.FormerCluster = history.Former.ClusterID
		}
		if filepath.IsLocal(history.Former.Channel) { // the pod must start, for mountgate run to heal or restore it
			r.Pod.Channel = cmp.Or(r.Pod.Channel, history.Former.Channel)
		}
	})
}

// note changes what the record has of the pod. A disk that takes no write must not keep etcd down.
func (n *Node) note(ctx context.Context, id string, change func(*record.Pod)) {
	r, _ := n.Records.Of(id).Load(ctx) // the check reports that
	before := r.Pod
	if change(&r.Pod); r.Pod == before {
		return
	}
	if err := record.Update(ctx, n.Records.Of(id), func(r *record.Record) { change(&r.Pod) }); err != nil {
		klog.V(1).ErrorS(err, "Cannot save the member's record", "volume", id)
	}
}
