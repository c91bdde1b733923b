package mounter

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/room"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

// What the gate warns of. None of these shuts it.
const (
	LowSpace      Reason = "LowSpace"
	Unsealed      Reason = "Unsealed"
	RecordDamaged Reason = "RecordDamaged"
	ProbeHangs    Reason = "ProbeHangs"
	Rollback      Reason = "Rollback"
	SlowDisk      Reason = "SlowDisk"
	NotShared     Reason = "NotShared"
)

// Warning is something that an operator should know.
type Warning struct {
	Reason Reason `json:"reason"`
	Found  string `json:"found"`
	Next   string `json:"next"`
}

func (w Warning) String() string { return fmt.Sprintf("%s: %s. %s", w.Reason, w.Found, w.Next) }

func (w Warning) notice() state.Notice {
	return state.Notice{Reason: string(w.Reason), Found: w.Found, Next: w.Next}
}

func (op *operation) log(w Warning) {
	klog.FromContext(op.ctx).Info("Warning", "volume", op.rec.ID, "reason", w.Reason, "found", w.Found, "next", w.Next)
}

// warn logs a warning and keeps it in the record, for one that cannot be seen again later.
func (op *operation) warn(w Warning) {
	op.log(w)
	op.dropWarning(w.Reason)
	op.rec.Warnings = append(op.rec.Warnings, w.notice())
}

func (op *operation) dropWarning(reason Reason) {
	op.rec.Warnings = slices.DeleteFunc(op.rec.Warnings, func(n state.Notice) bool { return n.Reason == string(reason) })
}

func (op *operation) keepOnlyWarning(reason Reason) {
	op.rec.Warnings = slices.DeleteFunc(op.rec.Warnings, func(n state.Notice) bool { return n.Reason != string(reason) })
}

// Acknowledge drops those of a volume's recorded warnings that have one of the reasons.
func (g *Gate) Acknowledge(id string, reasons ...Reason) error {
	unlock, err := g.records.LockFile(id)
	if err != nil {
		return err
	}
	defer unlock()
	op := g.load(context.Background(), id)
	if op.lost() {
		return nil
	}
	for _, reason := range reasons {
		op.dropWarning(reason)
	}
	return op.commit()
}

func lowSpace(u Usage) Warning {
	if u.TotalBytes < room.Low {
		return Warning{LowSpace, fmt.Sprintf("%d MiB are free, of only %d", u.FreeBytes>>20, u.TotalBytes>>20), "A member, or a trial restore, takes 123 MiB. Use a larger disk or claim"}
	}
	return Warning{LowSpace, fmt.Sprintf("%d MiB are free", u.FreeBytes>>20), "Delete old data, defragment etcd, or use a larger disk"}
}

func unsealed(path string) Warning {
	return Warning{
		Unsealed, "the bare directory under " + path + " is not immutable, so a lost mount would let etcd write to the root disk",
		"Keep that directory on a filesystem that has the immutable flag, such as ext4 or xfs",
	}
}

func recordDamaged(cause error) Warning {
	return Warning{RecordDamaged, cause.Error(), "It is rebuilt from the disk, which is not formatted meanwhile. Check the state directory's disk"}
}

func probeHangs() Warning {
	return Warning{ProbeHangs, "the disk has not answered a check", "See dmesg, and the path to the disk"}
}

func rollback(id string, onDisk, seen time.Time) Warning {
	return Warning{
		Rollback,
		fmt.Sprintf("the disk is older than when this node last saw it (%s; it now says %s)", seen.Format(time.RFC3339), onDisk.Format(time.RFC3339)),
		"A member that has lost writes breaks raft's promises: remove it from the cluster and add it anew. To acknowledge, run: " + words.Command("adopt", id),
	}
}

func slowDisk(p99 time.Duration) Warning {
	return Warning{SlowDisk, fmt.Sprintf("fsync p99 is %s, over etcd's guidance of %s", p99.Round(100*time.Microsecond), slowProbe), "Give etcd a faster disk, or one of its own"}
}

func notShared(dir string) Warning {
	return Warning{
		NotShared, dir + " is not on a shared mount, so kubelet and its pods may not see the volume",
		"Run mount --make-rshared on it, and give the driver's container Bidirectional propagation",
	}
}

// Warn adds a warning.
func (r *Report) Warn(reason Reason, found, next string) {
	r.Warnings = append(r.Warnings, Warning{reason, found, next})
}

// Warns reports whether a warning has this reason.
func (r *Report) Warns(reason Reason) bool {
	return slices.ContainsFunc(r.Warnings, func(w Warning) bool { return w.Reason == reason })
}

// DropWarning takes those with this reason out, and changes no record.
func (r *Report) DropWarning(reason Reason) {
	r.Warnings = slices.DeleteFunc(slices.Clone(r.Warnings), func(w Warning) bool { return w.Reason == reason })
}
