// Package volumes is the CSI driver's site of the gate. The driver has the record and the privilege.
// It knows none of etcd's settings, so it asks no peer: mountgate run does, in the pod.
package volumes

import (
	"cmp"
	"context"
	"path/filepath"
	"sync"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/driver/claims"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Node is the gate of a node's CSI volumes.
type Node struct {
	*gate.Node
	// API is nil with no cluster, and in a command.
	API   *claims.API
	turns sync.Map // a *sync.Mutex for each volume, so that an older verdict is never enforced after a newer one
}

// New opens the one that the options describe.
func New(options mounter.Options) (*Node, error) {
	node, err := gate.NewNode(options)
	return &Node{Node: node}, err
}

// site is a volume that is staged, and works.
type site struct {
	node   *Node
	report mounter.Report
	// policy is that of a publish, which the record has yet to take, or "".
	policy record.OnLoss
}

func (s site) Name() string         { return s.report.ID }
func (s site) Record() record.Store { return s.node.Records.Of(s.report.ID) }

func (s site) Dirs(r record.Record) gate.Dirs {
	dirs := gate.DirsOn(s.report, "", etcd.Settings{}, r.Known())
	dirs.Place = cmp.Or(r.Pod.Place, dirs.Place)
	if claim := r.Pod.Claim; claim.Name != "" {
		dirs.Called = "claim " + claim.Name
	}
	return dirs
}

func (s site) Etcd(r record.Record) gate.Etcd {
	return gate.Etcd{OnLoss: cmp.Or(s.policy, s.node.Policy(r)), ChecksItself: r.Pod.UsesRun, Exempt: isBeingReplaced(r), FormerCluster: r.Pod.FormerCluster}
}

func (s site) Cures(r record.Record) verdict.Cures {
	c := verdict.Cures{Accept: words.Command("accept", s.Name()), PutBack: "as gate.md says under How a hold is enforced"}
	c.Otherwise = "and the other members have a quorum, remove this one and add it again on a new claim; if they have none, keep this claim, which may hold the last copy"
	if r.Pod.Channel != "" {
		c.Otherwise = "see the pod's events: with --on-loss rejoin, mountgate run replaces the member once the others have a quorum"
	} else if r.Pod.FormerCluster != "" && r.Member == nil {
		c.Otherwise = "restore a snapshot: too few of that cluster's claims still have their members. The old volumes may be retained; see kubectl get pv"
	}
	if claim := r.Pod.Claim; claim.Name != "" {
		c.Accept = statefulset.Command("accept", claim.Namespace, claim.Name)
	}
	return c
}

// defaultFile tells every command on the node that its driver's default is Warn.
func (n *Node) defaultFile() string { return filepath.Join(n.Records.StateDir, "warn-by-default") }

// SetDefaultOnLoss is the driver's choice for the volumes that name no policy.
func (n *Node) SetDefaultOnLoss(policy record.OnLoss) error {
	if policy == record.Hold {
		return durable.Remove(n.defaultFile())
	}
	return durable.Save(n.defaultFile(), n.Records.StateDir, nil)
}

// Policy returns the one that a volume was last published with, or the default.
func (n *Node) Policy(r record.Record) record.OnLoss {
	if paths.IsThere(n.defaultFile()) {
		return cmp.Or(r.Pod.OnLoss, record.Warn)
	}
	return cmp.Or(r.Pod.OnLoss, record.Hold)
}

// Publish judges the member first, and shows a new target only if that has worked and holds nothing. It never
// refuses one under a running pod. A pod that mountgate run starts gets its frozen directory, so that it can heal.
// Of pod, only OnLoss, Name and UID count.
func (n *Node) Publish(ctx context.Context, v mounter.Volume, t mounter.Target, pod record.Pod) error {
	return n.Disks.PublishIf(ctx, v, t, func(report mounter.Report, published bool) error {
		s := site{node: n, report: report, policy: n.Policy(record.Record{Pod: pod})}
		// A new pod is not taken to use mountgate run until that has spoken.
		n.note(ctx, v.ID, func(p *record.Pod) {
			p.OnLoss, p.Name, p.UID, p.UsesRun = pod.OnLoss, pod.Name, pod.UID, p.UsesRun && published
		})
		if !published && len(report.Members) == 0 && s.policy != record.Warn {
			if err := n.recall(ctx, v.ID); err != nil {
				return err
			}
		}
		f, err := n.enforce(ctx, s)
		if !published && (f.Verdict != nil || n.API != nil) {
			defer n.CheckSoon(v.ID) // for the metrics, and for the API server
		}
		if f.RolledForward {
			go func() { _ = n.AcknowledgeRollback(context.WithoutCancel(ctx), v.ID) }() // once this call has ended
		}
		refusal := err
		if f.Holds && (f.Record.Pod.Channel == "" || err != nil) {
			refusal = f.Verdict
		}
		if refusal == nil {
			return nil // before the kernel's list of locks, which takes longer to read than all the rest
		}
		onlyWarns := !f.Holds && s.policy == record.Warn
		if running, _ := etcddir.LockedOn(report.Device); !published && !running && !onlyWarns {
			return refusal
		} else if err != nil {
			klog.ErrorS(err, "Cannot check the member", "volume", v.ID)
		}
		return nil
	})
}

// Unpublish first brings the mark up to where etcd has stopped, so that no older copy passes for the member,
// and records a first member that no check has seen yet. It also thaws what the last driver has frozen on its way out.
func (n *Node) Unpublish(ctx context.Context, id, target string) error {
	if _, err := n.Records.Of(id).Load(ctx); err == nil { // a disk or a record that fails must still be let go of
		looking, stop := context.WithTimeout(ctx, gate.InspectWithin)
		defer stop()
		_, _ = n.Enforce(looking, id)
	}
	return n.Disks.Unpublish(ctx, id, target)
}

// Release unmounts a volume. What a driver that has stopped has frozen is thawed, for whoever mounts it next.
func (n *Node) Release(ctx context.Context, id string) error {
	if _, err := n.Enforce(ctx, id); err != nil {
		klog.V(1).ErrorS(err, "Cannot check the member", "volume", id)
	}
	return n.Disks.Release(ctx, id)
}

// Drop forgets the member of a volume that has been deleted.
func (n *Node) Drop(id string) error {
	n.turns.Delete(id)
	return n.Node.Drop(id)
}
