package volumes

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/driver/claims"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Announcer tells the API server what must outlive a claim or a node, and each hold. It is for one goroutine, which no check waits for.
type Announcer struct {
	Node *Node
	told map[string]*told
}

// told is what the API server is known to have of a volume.
type told struct {
	// pod is the UID of the one that had the volume, and since when its PV was read.
	pod     string
	since   time.Time
	entry   claims.Entry
	refusal mounter.Reason
}

// tellAgainAfter brings back what has been deleted there, as by a restore of the control plane.
const tellAgainAfter = 10 * time.Minute

const podStartsWithin = time.Minute

// Announce is given every volume's report. After an error, it must be called again.
func (a *Announcer) Announce(ctx context.Context, reports []mounter.Report) (errs error) {
	before := a.told
	a.told = map[string]*told{}
	for _, report := range reports {
		if report.Staging != "" {
			a.told[report.ID] = cmp.Or(before[report.ID], &told{})
			errs = errors.Join(errs, a.announce(ctx, report, a.told[report.ID]))
		}
	}
	return errs
}

func (a *Announcer) announce(ctx context.Context, report mounter.Report, t *told) error {
	r, err := a.Node.Records.Of(report.ID).Load(ctx)
	if err != nil {
		return nil //nolint:nilerr // the check reports that
	}
	if t.pod != r.Pod.UID || time.Since(t.since) > tellAgainAfter {
		if r.Pod.Claim, err = a.readPV(ctx, report); err != nil {
			return err
		}
		*t = told{pod: r.Pod.UID, since: time.Now()}
	}
	// mountgate run has more to say of its member, and says it itself, once its pod has started.
	leftToRun := report.Usage != nil && (r.Pod.UsesRun || r.Pod.Channel != "" && time.Since(t.since) < podStartsWithin)
	if refusal := cmp.Or(report.Refusal, &mounter.Refusal{}); refusal.Reason != t.refusal && !leftToRun {
		if t.refusal = refusal.Reason; report.State == mounter.StateShut {
			a.Node.API.Tell(r.Pod, channel.Event{Reason: string(refusal.Reason), Message: "etcd is held: " + refusal.Found + ". " + refusal.Next, Warning: true})
		}
	}
	known := r.Known()
	entry := claims.Entry{Claim: r.Pod.Claim, ClusterID: known.ClusterID, MemberID: known.MemberID, Listed: known.Listed, Lost: r.Lost, Channel: r.Pod.Channel}
	if entry.Claim.Name == "" || entry.ClusterID == "" || reflect.DeepEqual(entry, t.entry) {
		return nil
	}
	dated := entry
	dated.Index = known.Position.Index // which alone is no news
	if err = a.Node.API.Save(ctx, dated); err == nil {
		t.entry = entry
	}
	return err
}

// readPV notes whose claim the volume is, and has its PV remember the filesystem.
func (a *Announcer) readPV(ctx context.Context, report mounter.Report) (record.Claim, error) {
	pv, err := a.Node.API.Find(ctx, report.ID)
	if err != nil || pv.Name == "" {
		return record.Claim{}, err
	}
	a.Node.note(ctx, report.ID, func(p *record.Pod) { p.Claim = pv.Claim })
	if !pv.HasFilesystem && report.FSUUID != uuid.Nil {
		err = a.Node.API.RememberFilesystem(ctx, pv, report.FSUUID)
	}
	return pv.Claim, err
}
