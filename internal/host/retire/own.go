package retire

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/procedure/leftovers"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Retiring this node. The member leaves its cluster while it still runs, so that costs no quorum at any size.

// Options are the operator's choices, and what the host knows.
type Options struct {
	// Local changes no cluster.
	Local     bool
	Endpoints []string
	Config    string
	// Packaged means that mountgate.service serves that config, and LastVolume that it gates no other.
	Packaged, LastVolume bool
	Result               *Result
}

type own struct {
	volume.Situation
	reach
	options Options
	// entry is the member that is to be removed, or zero.
	entry cluster.Member
	// wasReset means that kubeadm reset has emptied the node.
	wasReset bool
}

// Own removes this node's member, stops its etcd for good, and takes the gate away. It deletes no data.
func Own(o Options) volume.Procedure {
	return func(ctx context.Context, s volume.Situation) (*procedure.Plan, error) {
		plan, err := (&own{Situation: s, options: o}).plan(ctx)
		return plan, procedure.Refuse(s.Name, CannotRetire, err)
	}
}

func (r *own) plan(ctx context.Context) (*procedure.Plan, error) {
	var unknown error
	r.settings, r.survey, unknown = r.Volume.Reach(ctx, r.options.Endpoints...)
	r.wasReset = r.settings.WasReset() && r.settings.Embedder == ""
	plan := &procedure.Plan{
		Intent: procedure.Intent{Command: volume.RetireCommand}, Releases: true, Prepare: []procedure.Action{r.stop},
		Steps: []procedure.Action{r.leaveDisk, r.unseal, r.Volume.Launcher.Retire}, Record: r.record, End: r.end,
	}
	rec, err := r.Volume.Load()
	home := r.Volume.Home()
	switch homePhase, _ := home.Recorded(); {
	case err != nil:
		return nil, err
	case rec.Retired && rec.Released:
		return &procedure.Plan{Text: []string{"Volume " + r.Name + " is retired already, so only what is left of that will be done."}, End: r.end}, nil
	case r.Unfinished.Command == volume.RetireCommand:
		plan.Text = []string{"The interrupted retirement of " + r.Name + " will be finished."}
		return plan, nil
	case r.Unfinished.Command != "" && r.Unfinished.Command != procedure.RejoinCommand:
		return nil, r.UnfinishedMove()
	case r.Phase == volume.Paused:
		return nil, procedure.Obstacle("the volume is paused", "First run: "+words.Command("resume", r.Name))
	case r.Phase == volume.Released || r.NotYetOurs():
		return nil, procedure.Obstacle("etcd's data is not behind this gate", "Remove the member with etcd's own tools, or stop it, and run on another node: "+r.fromAnotherNode())
	case home.Config.Name != r.Name && homePhase != volume.Released:
		return nil, procedure.Obstacle("this volume has only etcd's WAL", "First run: "+words.Command(volume.RetireCommand, home.Config.Name))
	}
	if plan.Text, err = r.checkCluster(ctx, unknown); err != nil {
		return nil, err
	} else if r.entry.ID != 0 {
		plan.Claim = r.leaveCluster
	}
	plan.Text = append(plan.Text, "etcd on this node will be stopped FOR GOOD, and the gate taken away. An API server that uses only this etcd stops serving.")
	if r.Verified {
		plan.Text = append(plan.Text, r.MountedDevice()+" will be unmounted. It keeps what it holds, until you erase it.")
	}
	return plan, nil
}

func (r *own) fromAnotherNode() string {
	return words.Command(volume.RetireCommand, r.Name, "--member", cmp.Or(r.Record.Known().MemberID, r.settings.Name, "NAME"))
}

// checkCluster finds this node's entry. unknown is why etcd's settings are not known, if so.
func (r *own) checkCluster(ctx context.Context, unknown error) ([]string, error) {
	const onlyLocal = "If the whole cluster is being given up, or the member has been removed, stop etcd and add --local"
	switch {
	case (r.options.Local || r.wasReset) && r.Running:
		return nil, procedure.Obstacle("etcd runs, and its cluster may be counting on it", "Stop it first. Or, to remove the member safely, leave --local out")
	case r.options.Local || r.wasReset:
		return []string{"No cluster is asked. If it still lists this member, run on another node: " + r.fromAnotherNode()}, nil
	case r.Record.Member == nil && !r.Running:
		return []string{"This node has never had a member."}, nil
	case unknown != nil:
		return nil, procedure.Obstacle(unknown.Error(), onlyLocal)
	case r.settings.Embedder != "":
		return nil, procedure.Obstacle(r.settings.Embedder+" manages this etcd's members itself", "Delete this node with kubectl, which removes the member. Then stop "+r.settings.Embedder+", and add --local")
	}
	o, err := r.look(ctx)
	if i := slices.IndexFunc(o.Members, func(m cluster.Member) bool { return m.At(o.OwnURLs) || m.MemberID() == r.Record.Known().MemberID }); i >= 0 {
		r.entry = o.Members[i]
	}
	switch {
	case r.entry.ID != 0 && etcddir.CountVoters(o.Peers()) == 1 && !r.entry.IsLearner:
		return nil, procedure.Obstacle("this is the cluster's only member, so the cluster would end with it", onlyLocal)
	case err != nil && o.ClusterID == "" && o.CannotAsk == nil:
		return nil, procedure.Obstacle("no member answers, so this one cannot be removed", "Start the others first. "+onlyLocal)
	case err != nil:
		return nil, err
	case r.entry.ID == 0:
		return []string{"Cluster " + o.ClusterID + " does not list this node."}, nil
	case r.entry.Runs && !r.Running:
		return nil, procedure.Obstacle(fmt.Sprintf("member %s answers, although it does not run here", r.entry.MemberID()), "Find out which machine that is: two have one address or one record")
	}
	return describeRemoval(o, r.entry), procedure.CheckRemoval(o.View, r.entry.ID)
}

func (r *own) leaveCluster(ctx context.Context) error {
	if err := r.remove(ctx, r.entry.ID, r.Dialog.Say, func(cluster.Member) error { return nil }); err != nil {
		return procedure.Refuse(r.Name, CannotRetire, err)
	}
	*r.options.Result = Result{r.entry.Name, r.entry.MemberID()}
	r.Dialog.Say("Removed member " + r.entry.MemberID() + ".")
	return nil
}

// processes finds etcd by its locks, also on a disk that is gone.
func (r *own) processes() []int {
	holders, _ := etcddir.HoldersOn(r.Report.Device) // leaveDisk has the last word
	return slices.DeleteFunc(holders, func(pid int) bool {
		_, err := etcd.FromProcess(pid)
		return err != nil
	})
}

func (r *own) stop(ctx context.Context) error {
	_, err := r.StopEtcd(ctx, r.processes, func(context.Context) error {
		if pids := r.processes(); len(pids) > 0 {
			return fmt.Errorf("etcd does not stop, as process %d; see dmesg. %s", pids[0], volume.HowToFinish(volume.RetireCommand, r.Name))
		}
		return nil
	})
	return outcome.Unfinished.Mark(err)
}

// leaveDisk leaves the data as it is. A container lets go of the mount a moment after its etcd has ended.
func (r *own) leaveDisk(ctx context.Context) error {
	disks := r.Volume.Node.Disks
	if err := retry.While(ctx, 100*time.Millisecond, 10*time.Second, retry.AnyError, func() error { return disks.Withhold(ctx, r.Name, r.DataDir) }); err != nil {
		return err
	} else if err := disks.Unstage(ctx, r.Name, r.Volume.Request.Staging); err != nil {
		r.Dialog.Say("The disk is still in use, so do not detach it yet: " + err.Error())
	}
	return nil
}

// tombstone lies where etcd would make its member's directory. With no gate left, only that keeps a
// kubelet that is slow to drop the pod, or a unit that is started by mistake, from bootstrapping an empty cluster.
func (r *own) tombstone() string {
	inside, _ := r.settings.DataDir.Under(r.DataDir)
	if inside = cmp.Or(inside, r.Record.Known().Data); inside == "" || r.wasReset {
		return ""
	}
	return filepath.Join(r.DataDir, inside, "member")
}

func (r *own) unseal(context.Context) error {
	if err := kmount.Unseal(r.DataDir); err != nil && !errors.Is(err, kmount.ErrNoSeal) {
		return err
	}
	if path := r.tombstone(); path != "" && !paths.IsThere(path) {
		return system.Rewrite(path, []byte("mountgate has retired this member. This file keeps etcd from starting empty here. Delete it to use the directory again.\n"))
	}
	return durable.SyncDir(paths.Nearest(r.DataDir))
}

func (r *own) record(rec *state.HostRecord) {
	rec.Retired = true
	rec.NoteOldDisk(state.DiskAt{Device: r.MountedDevice(), FSUUID: r.Report.FSUUID})
}

// end drops the records, so that the machine can be set up afresh.
func (r *own) end(ctx context.Context, failure error) error {
	if failure != nil {
		_, _ = r.Volume.Pass(context.WithoutCancel(ctx), volume.UntilDone) // the hold must end, unless the intent is on record
		return failure
	}
	lines := []string{"Retired: this node has no member and no gate any more."}
	rec, _ := r.Volume.Load() // it has just been saved
	for _, old := range rec.OldDisks {
		lines = append(lines, volume.DescribeOldDisk(ctx, old))
	}
	for _, path := range leftovers.Dated(r.DataDir + volume.OriginalMark) {
		lines = append(lines, path+" holds old data, with every Secret. Once you no longer need it, run: rm -r "+words.Quote(path))
	}
	if dir := r.Volume.Backups.Schedule.Dir; dir != "" {
		lines = append(lines, "The backups in "+dir+" are kept. They hold every Secret too.")
	}
	if path := r.tombstone(); paths.IsThere(path) {
		lines = append(lines, "The file "+path+" keeps etcd from starting empty. Delete it to use that directory again.")
	}
	if system.ControlPlaneBeside(r.Volume.Config.Manifest).Exists() {
		lines = append(lines, "Now run here: kubeadm reset", "Then, on another node, run: kubectl delete node "+words.Plain(words.Quote(r.settings.Name)))
	}
	if err := r.Volume.Node.Disks.Forget(ctx, r.Name, nil); err != nil && !errors.Is(err, mounter.ErrUnknownVolume) {
		r.Dialog.Say("The record of the disk is kept: " + err.Error())
	}
	if err := cmp.Or(r.Volume.Node.Drop(r.Name), r.uninstall(ctx)); err != nil {
		return outcome.Unfinished.Errorf("%w\n%s", err, volume.HowToFinish(volume.RetireCommand, r.Name))
	} else if !r.options.LastVolume {
		lines = append(lines, "Take the volume out of "+r.options.Config+".")
	}
	r.Dialog.Conclude(lines...)
	return nil
}

// uninstall keeps the config under another name.
func (r *own) uninstall(ctx context.Context) error {
	if !r.options.LastVolume {
		return nil
	}
	if r.options.Packaged && system.SystemdRuns() {
		if err := system.Systemctl(ctx, "disable --now", "mountgate.service"); err != nil {
			return err
		}
	}
	if !paths.IsThere(r.options.Config) {
		return nil
	}
	return durable.Rename(r.options.Config, r.options.Config+".retired")
}
