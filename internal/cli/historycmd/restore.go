package historycmd

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/replay"
	"github.com/mountgate/mountgate/internal/host"
	"github.com/mountgate/mountgate/internal/host/recovery"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/words"
)

// restoring is one run of restore.
type restoring struct {
	*storeFlags
	options procedure.RestoreOptions
	at      when.When

	host   *host.Host
	volume host.Volume
	result restored
}

// restored is the result of restore.
type restored struct {
	// From is zero unless this run has read the history.
	From summary.Moment `json:"from,omitzero"`
	cli.Member
}

func restoreCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "restore VOLUME",
		Short: "Bring a cluster back: from its last member, from any moment of its history, or from a snapshot",
		Long: `Set this node's member aside, and start a new cluster from one of these:

  --alone          this member's own data, if the other members are gone for good
  --at WHEN        that moment of the history; with no flag, the last change that was kept
  --snapshot FILE  that file

Whatever was written after that is lost. This node serves at once, and the others then
rejoin it. With --snapshot and no --alone, each node restores the same file instead,
with the command that this prints. It takes the same disk or a blank new one.
If it is interrupted, run it again.`,
		Example: "  mountgate restore etcd-main --alone --peers-lost\n  mountgate restore etcd-main --at \"10m ago\" --peers-lost\n  mountgate restore etcd-main --snapshot /backup/etcd.db --peers-lost",
		Args:    cli.OneArgument("volume"),
		PreRun:  cli.LogOnlyErrors,
	}
	r := &restoring{storeFlags: addStoreFlags(cli.AddVolumeFlags(cmd))}
	o, change, flags := &r.options, cli.AddChange(cmd, r.Dir, cli.Always), cmd.Flags()
	addAt(cmd, &r.at, lastChange)
	flags.StringVar(&o.Snapshot, "snapshot", "", "restore this `file`, and not the history")
	flags.BoolVar(&o.Alone, "alone", false, "make this node a cluster of one, which the others rejoin; with no source named, from its own data")
	flags.BoolVar(&o.PeersLost, "peers-lost", false, "go on although other members are silent: they are lost, or stopped")
	flags.BoolVar(&o.NoChecksum, "no-checksum", false, "take a member's db file, which has no checksum, and lacks what is only in its WAL")
	flags.StringVar(&o.ID, "restore-id", "", "the `word` that names this restore on every node (default: a new one)")
	flags.Uint64Var(&o.Bump, "bump-revision", 0, "how far to raise the revision (default: 1000000000; with no --restore-id, more if this node has seen more)")
	flags.StringVar(&o.InitialCluster, "initial-cluster", "", "NAME=PEER_URL of every member, with commas (default: those that this node has recorded, or else the snapshot's)")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if err := r.checkFlags(); err != nil {
			return err
		} else if r.host, r.volume, err = r.MustFindHost(args[0]); err != nil {
			return err
		}
		if !signal.Ignored(syscall.SIGHUP) { // a terminal that is closed must leave no copy of every Secret
			ctx, stop := signal.NotifyContext(cmd.Context(), syscall.SIGHUP)
			defer stop()
			cmd.SetContext(ctx)
		}
		o.Dangers = r.recentRestore()
		asked := *o
		return cli.RunForResult(change, args[0], func() (restored, error) {
			r.options = asked
			defer r.discardExport()
			if err := r.chooseSnapshot(args); err != nil {
				return restored{}, err
			} else if err := r.host.Do(cmd.Context(), r.volume, recovery.Restore(r.options), change.Dialog); err != nil {
				return r.result, err
			}
			r.result.Member = cli.MemberOf(cmd.Context(), r.host, r.volume)
			return r.result, nil
		})
	}
	return cmd
}

func (r *restoring) namesHistory() bool { return r.anyGiven() || r.Cmd.Flags().Changed("at") }

func (r *restoring) checkFlags() (err error) {
	switch o, given := &r.options, r.Cmd.Flags().Changed; {
	case given("bump-revision") && o.Bump == 0:
		return outcome.WrongCall.Errorf("invalid --bump-revision 0: without a bump, Kubernetes goes on listing objects that are gone")
	case given("snapshot") && r.namesHistory():
		return outcome.WrongCall.Errorf("--snapshot restores one file, and takes no flag of the history, such as --at or --from; leave one out")
	case given("initial-cluster") && (o.Alone || r.namesHistory()):
		return outcome.WrongCall.Errorf("this makes a cluster of one, which the others rejoin; leave --initial-cluster out")
	case given("snapshot"):
		o.Snapshot, err = cli.Absolute("--snapshot", o.Snapshot)
	}
	return err
}

// recentRestore is for an operator who does not know that the work is done: the terminal was lost, or a colleague was first.
func (r *restoring) recentRestore() (dangers []string) {
	events, _ := audit.In(r.Dir.String()).Events() // no command fails for the log
	for _, e := range slices.Backward(events) {
		if e.IsRestoreOf(r.volume.Name) && time.Since(e.Time) < 24*time.Hour {
			return []string{fmt.Sprintf("this node has already been restored, at %s, by %s. To see how, run: mountgate status --events", when.UTC(e.Time), words.Plain(e.Who))}
		}
	}
	return nil
}

// record is zero if it cannot be read, which the procedure then refuses.
func (r *restoring) record() record.Record {
	known, _ := r.host.Record(context.WithoutCancel(r.Cmd.Context()), r.volume)
	return known
}

// exportName begins that of a snapshot which a restore has made of the history. It stays until that restore has finished.
func (r *restoring) exportName() string { return "." + r.volume.Name + "-restore-" }

func (r *restoring) isExport(path string) bool {
	return strings.HasPrefix(filepath.Base(path), r.exportName())
}

// chooseSnapshot makes one of the history, unless one is named, or an interrupted run has chosen its own.
func (r *restoring) chooseSnapshot(args []string) error {
	if r.wantsOwnData() {
		if done, err := r.exportOwnData(r.Cmd.Context()); done {
			return err
		}
	}
	o, unfinished := &r.options, r.record().Recovery.Restore.Snapshot
	// The same words mean the same restore, even if they are "10m ago".
	name := fmt.Sprintf("%s%.6x.db", r.exportName(), sha256.Sum256(fmt.Appendln(nil, r.from.URL, r.timeline, r.at.Typed)))
	switch {
	case o.Snapshot != "", !r.namesHistory() && (o.InitialCluster != "" || unfinished != "" && !r.isExport(unfinished)):
		return nil
	case filepath.Base(unfinished) == r.exportName()+ownExport && (!r.namesHistory() || r.wantsOwnData()): // its disk may have yet to be mounted
		o.Snapshot, o.Alone, o.Source = unfinished, true, "This member's own data, as an interrupted restore has read it"
		return nil
	case (filepath.Base(unfinished) == name || !r.namesHistory()) && r.isExport(unfinished) && paths.IsThere(unfinished):
		o.Snapshot, o.Alone, o.Source = unfinished, true, "The moment that an interrupted restore has chosen"
		return nil
	}
	remote := r.newestRemote() // first, so that it is ahead only if this node lags
	reader, _, err := r.open(args)
	var local history.Catalog
	if err == nil {
		local = reader.Catalog
		defer reader.Close()
	}
	if err := local.CheckNotBehind(remote); err != nil {
		return r.refuse(err)
	}
	if !r.namesHistory() && r.backupWillDo(reader, err) {
		return nil
	} else if err != nil {
		return r.refuse(err)
	}

	moment, err := reader.Find(r.Cmd.Context(), r.timeline, r.at)
	if err != nil {
		return r.refuse(err)
	}
	// What a killed run has left, whole or not.
	for _, old := range slices.Concat(paths.WithPrefix(reader.WorkDir+"/"+r.exportName()), paths.WithPrefix(reader.WorkDir+"/."+r.exportName())) {
		if old != unfinished {
			_ = os.Remove(old)
		}
	}
	made, err := replay.Export(r.Cmd.Context(), reader, moment, filepath.Join(reader.WorkDir, name), true)
	if err != nil {
		return r.refuse(err)
	}
	o.Snapshot, o.Alone, r.result.From = made.Path, true, made.Moment
	o.Source = fmt.Sprintf("The history in %s, at %s", made.Store, made.Moment)
	known := r.record().Known().ClusterID
	for _, t := range reader.Timelines {
		if o.Seen = max(o.Seen, t.Head()); t.Cluster == known {
			known = ""
		}
	}
	if known != "" && made.Cluster != "0" {
		o.Dangers = append(o.Dangers, "this node is of cluster "+known+", of which that store has nothing. Check that it is the right one.")
	}
	return nil
}

// newestRemote is zero unless the choice is left to this command, and the volume's remote store answers.
func (r *restoring) newestRemote() history.Timeline {
	remote := r.volume.Remote()
	if remote.URL == "" || r.from.URL != "" || r.timeline != "" || !r.at.IsZero() {
		return history.Timeline{}
	}
	ctx, stop := context.WithTimeout(r.Cmd.Context(), 10*time.Second)
	defer stop()
	var there history.Reader
	var err error
	if there.Store, err = remote.Open(); err == nil {
		err = there.List(ctx)
	}
	if err != nil {
		cli.NewNarrator().Say(fmt.Sprintf("The remote store may have later changes than this node, but %v.", err))
	}
	newest, _ := there.Choose("", when.When{})
	return newest
}

// backupWillDo is for a restore that names nothing. It goes by the newest good backup, which may lie elsewhere,
// and is never one of a cluster that began again. If changes follow that one, it chooses their timeline.
func (r *restoring) backupWillDo(reader *history.Reader, unreadable error) bool {
	newest := r.host.Backups(r.Cmd.Context(), r.volume).NewestGood(r.Cmd.Context())
	if unreadable != nil || len(reader.Timelines) == 0 {
		return true
	} else if newest == "" {
		t, _ := reader.Choose("", when.When{})
		return t.Anew
	}
	saved, _, _ := backup.ParseName(newest)
	t := reader.With(filepath.Base(newest))
	if filepath.Dir(newest) != reader.Store.String() {
		t, _ = reader.Choose("", when.When{})
	}
	if t.Folder == "" || t.Cluster != saved.Cluster {
		return true
	}
	r.timeline, r.options.Alone = t.ID, true
	return t.Head() <= saved.Revision
}

func (r *restoring) refuse(err error) error {
	if errors.Is(err, history.ErrEmpty) {
		err = fmt.Errorf("%w, or a snapshot with --snapshot", err)
	}
	return outcome.Of(err, outcome.Refused).Errorf("%s: %s: nothing was changed, because %w", r.volume.Name, procedure.CannotRestore, r.withRoom(err))
}

func (r *restoring) discardExport() {
	if path := r.options.Snapshot; r.options.Source != "" && r.record().Recovery.Restore.Snapshot != path {
		_ = os.Remove(path) // the next restore tries again
	}
}
