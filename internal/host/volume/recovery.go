package volume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What rejoin and restore share: their record, their first checks and their last words.

const rejoinCommand, restoreCommand = "rejoin", "restore"

// recovery is what the node remembers of a volume's rejoins and restores.
type recovery struct {
	state.Header
	// Rejoin, Restore and Setup are zero unless one is under way.
	Rejoin  rejoining `json:"rejoin,omitzero"`
	Restore restoring `json:"restore,omitzero"`
	Setup   settingUp `json:"setup,omitzero"`
	// OwesStart means that a command has stopped kubelet or etcd's unit, and has yet to start it.
	OwesStart bool `json:"owesStart,omitempty"`
	// RestoreIDs are those that this node has finished a restore under.
	RestoreIDs []string `json:"restoreIDs,omitempty"`
	// AwaitsQuorum lasts from a restore until its member first serves.
	AwaitsQuorum bool `json:"awaitsQuorum,omitempty"`
	// Woken means that kubelet has been restarted for that member already.
	Woken bool `json:"woken,omitempty"`
	// Unasked is when a member was last replaced unasked, and Obstacle why the one that is lost now has not been.
	Unasked  time.Time        `json:"unasked,omitzero"`
	Obstacle *mounter.Warning `json:"obstacle,omitempty"`
	// Lacks is kept by mountgate run, which has no mark.
	Lacks lack `json:"lacks,omitzero"`
}

func (v *Volume) lockRecovery(ctx context.Context) (unlock func(), err error) {
	ctx, stop := context.WithTimeout(ctx, 2*time.Second) // a note takes it for a moment
	defer stop()
	if unlock, err = state.Patiently(ctx, v.recoveries.Lock, v.Config.Name); errors.Is(err, context.DeadlineExceeded) {
		return nil, errors.New("another setup, rejoin or restore of this volume is running, maybe in the daemon; see: mountgate status")
	}
	return unlock, err
}

// noteRecovery changes the record, unless a procedure is at work on it.
func (n *Node) noteRecovery(id string, change func(*recovery)) {
	unlock, err := n.recoveries.LockFile(id)
	if err != nil {
		return
	}
	defer unlock()
	r, err := n.recoveries.Load(id)
	if change(r); err == nil || r.Obstacle != nil && state.Replaceable(err) {
		if err := n.recoveries.Save(r); err != nil {
			klog.ErrorS(err, "Cannot save the record of rejoins and restores", "volume", id)
		}
	}
}

// recoverer is a rejoin or a restore, as far as they are alike.
type recoverer struct {
	Situation
	command  string
	settings etcd.Settings
	record   *recovery
	// data is etcd's data directory. wal is nil unless its log has a directory of its own.
	data, wal *part
	// known is the recorded member, and revision the highest that the node has seen.
	known    marked
	revision int64
	// stopped means that this run has stopped an etcd.
	stopped bool
}

func (r *recoverer) parts() []*part {
	if r.wal == nil {
		return []*part{r.data}
	}
	return []*part{r.data, r.wal}
}

// obstacle is why a rejoin or a restore does not go ahead.
type obstacle struct{ found, next string }

func (o *obstacle) Error() string { return o.found + ". " + o.next }

// The refusals of the two commands.
const (
	CannotRejoin  mounter.Reason = "CannotRejoin"
	CannotRestore mounter.Reason = "CannotRestore"
)

// refuse gives an obstacle the form of every other refusal.
func (r *recoverer) refuse(err error) error {
	o, is := errors.AsType[*obstacle](err)
	if !is {
		return err
	}
	reason := map[string]mounter.Reason{rejoinCommand: CannotRejoin, restoreCommand: CannotRestore}[r.command]
	return r.refusal(reason, o.found, untouched+o.next)
}

// newRecoverer checks all that both commands need of this node.
func newRecoverer(ctx context.Context, s Situation, command string) (r *recoverer, err error) {
	r = &recoverer{Situation: s, command: command}
	r.settings, err = s.Launcher.Etcd()
	if err != nil && command == restoreCommand {
		r.settings, err = s.etcd(false) // it needs no launcher, so how etcd last ran will do
	}
	switch unfinished := s.Unfinished.Command; {
	case s.Phase == Released || s.Phase == Paused:
		verb := map[Phase]string{Released: adoptCommand, Paused: "resume"}[s.Phase]
		return r, &obstacle{"the volume is " + string(s.Phase), "First run: " + words.Command(verb, s.Name)}
	case unfinished != "" && unfinished != rejoinCommand && unfinished != restoreCommand:
		return r, moveUnfinished(s.Name, s.Finisher)
	case err != nil:
		return r, &obstacle{"how etcd is started is not known: " + err.Error(), "Put its manifest or its unit in place"}
	case r.settings.Embedder != "":
		return r, &obstacle{r.settings.Embedder + " manages this etcd's members itself", "Stop it, and run: " + words.Command("pause", s.Name) +
			". Then use its own way to rejoin or to restore, and run: " + words.Command("resume", s.Name) + ", and: " + words.Command(acceptCommand, s.Name)}
	case r.settings.BootstrapFlag == "force-new-cluster":
		return r, &obstacle{"etcd is set to force-new-cluster, which drops every other member at each start", "Take that out of " + r.settings.Source}
	}
	if r.record, err = s.recoveries.Load(s.Name); !state.Replaceable(err) {
		return r, err
	}
	if err := r.findParts(ctx); err != nil {
		return r, err
	}
	for _, p := range r.parts() {
		if p.volume == nil {
			continue
		}
		m, err := s.marks.Load(p.volume.Config.Name)
		if !state.Replaceable(err) {
			return r, err
		}
		// Only the volume with the log knows the ids.
		if r.revision = max(r.revision, m.Revision); m.Member != nil && r.known.ClusterID == "" {
			version := r.known.Version
			r.known = *m.Member
			r.known.Version = cmp.Or(r.known.Version, version)
		}
	}
	return r, nil
}

func (r *recoverer) save() error { return r.recoveries.Save(r.record) }

// peerURLs are those of every other member that this node knows of.
func (r *recoverer) peerURLs(listed ...etcddir.Peer) (urls []string) {
	urls = slices.Concat(r.known.PeerURLs, r.settings.Peers())
	for _, p := range listed {
		urls = append(urls, p.PeerURLs...)
	}
	own := r.settings.OwnPeerURLs()
	return slices.Compact(slices.Sorted(slices.Values(slices.DeleteFunc(urls, func(url string) bool { return isAt(url, own) }))))
}

// forgetLoss ends the warnings about the member that has been replaced.
func (r *recoverer) forgetLoss(ctx context.Context) (err error) {
	for _, p := range r.parts() {
		if p.volume != nil {
			name := p.volume.Config.Name
			err = errors.Join(err, p.volume.locked(ctx, func(*state.HostRecord) error {
				return errors.Join(r.acknowledgeLoss(ctx, name), r.remember(ctx, name, func(m *memory) { m.Member, m.Lost = nil, "" }))
			}))
		}
	}
	return err
}

// changeMarks changes the mark of each volume that has a part of the member.
func (r *recoverer) changeMarks(ctx context.Context, change func(*mark, etcddir.Place)) (errs error) {
	for _, p := range r.parts() {
		if p.volume != nil {
			unsaved, err := r.withMark(ctx, p.volume.Config.Name, func(m *mark) error {
				change(m, p.site.Place)
				return nil
			})
			errs = errors.Join(errs, unsaved, err)
		}
	}
	return errs
}

// whereOldDataLies is for the last words.
func (r *recoverer) whereOldDataLies() (lines []string) {
	for _, path := range setAsideOf(r.settings) {
		lines = append(lines, "Old data, with every Secret, lies in "+path+". Once you no longer need it: rm -r "+words.Quote(path))
	}
	if len(lines) == 0 {
		return []string{"There was no old data on this disk to set aside."}
	}
	return lines
}

// The warnings about rejoins and restores.
const (
	RecoveryUnfinished mounter.Reason = "RecoveryUnfinished"
	RejoinWaits        mounter.Reason = "RejoinWaits"
	RejoinRepeated     mounter.Reason = "RejoinRepeated"
)

func (v *Volume) describeRecovery(report *mounter.Report, f Facts, d Decision) {
	r, _ := v.recoveries.Load(f.Name)
	warn := func(w mounter.Warning) { report.Warnings = append(report.Warnings, w) }
	for command, underway := range map[string]bool{rejoinCommand: r.Rejoin.underway(), restoreCommand: r.Restore != restoring{}, setupCommand: r.Setup.Begun} {
		if underway && d.Phase != Moving {
			warn(mounter.Warning{Reason: RecoveryUnfinished, Found: "a " + command + " is running, or has been interrupted", Next: "If it has, finish it: " + words.Command(command, f.Name)})
		}
	}
	if f.Report.Usage != nil && d.Phase != Moving && r.Restore == (restoring{}) {
		if left, _ := exists(v.scratch()); left {
			warn(mounter.Warning{
				Reason: RecoveryUnfinished, Found: "a restore is running, or was interrupted before it changed anything, and has a copy of its snapshot, with every Secret, in " + v.scratch(),
				Next: "If it was interrupted, run it again, or delete that: rm -r " + words.Quote(v.scratch()),
			})
		}
	}
	if r.Obstacle != nil && d.Phase != Open && v.OnLoss == Replace {
		warn(*r.Obstacle)
	}
	if settings, err := v.etcd(f.Running); err == nil && f.Verified && settings.Under(f.DataDir) != "" {
		for _, path := range setAsideOf(settings) {
			warn(mounter.Warning{Reason: OriginalKept, Found: path + " holds a member that has been replaced, with every Secret", Next: "Once etcd is healthy, delete it: rm -r " + words.Quote(path)})
		}
	}
}
