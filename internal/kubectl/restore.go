package kubectl

import (
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/words"
)

// restoreOptions are the operator's choices.
type restoreOptions struct {
	// backup is a name, or "latest". file is on the operator's machine.
	backup, file                  string
	peersLost, cancel, noChecksum bool
	history                       *historyOptions
}

// given tells one restore's snapshot from another's, so that only the same command sees it through.
func (o restoreOptions) given() (string, error) {
	if o.file == "" {
		return cmp.Or(o.backup, o.history.typed()), nil
	}
	f, err := os.Open(o.file)
	if err != nil {
		return "", err
	}
	defer f.Close()
	sum := sha256.New()
	_, err = io.Copy(sum, f)
	return fmt.Sprintf("%x", sum.Sum(nil)), err
}

// restore asks once, on the StatefulSet. The pods do the rest, whether or not this process lasts.
func (s *session) restore(ctx context.Context, name string, o restoreOptions) error {
	given, err := o.given()
	if err != nil {
		return fmt.Errorf("%w; give --file a snapshot of etcd", err)
	}
	r, err := s.surveyManaged(ctx, name)
	_, stuck := r.yetToBeRestored(r.Restore, false)
	hadFinished := r.isRestored()
	switch {
	case err != nil:
		return err
	case o.cancel:
		return s.cancelRestore(ctx, r, o.peersLost)
	case !r.Restore.Pending():
		if r.Restore, err = s.planRestore(ctx, r, o); err != nil {
			return err
		}
		r.Restore.Given, r.Restore.By, r.Restore.At = given, s.operator(ctx), time.Now().UTC().Truncate(time.Second)
		if err := s.annotate(ctx, r.Name, r.Restore); err != nil {
			return err
		}
	case given != "" && given != r.Restore.Given && given != r.Restore.Snapshot:
		return fmt.Errorf("an earlier restore, of another snapshot, is still open, so nothing was changed. First finish it with %s, or give it up with --cancel", r.command("restore"))
	case stuck != nil && s.dryRun:
		return stuck
	default:
		rest := map[bool]string{false: "will be finished", true: "will only be closed"}[hadFinished]
		if s.say(fmt.Sprintf("Restore %s, of %s, has been asked for already, and %s.", r.Restore.ID, r.Restore.Snapshot, rest)); s.dryRun {
			return outcome.ErrDryRun
		}
	}
	asked := r.Restore
	s.agreed = true
	r, err = s.await(ctx, r.Name, func(r Report) ([]Pod, error) { return r.yetToBeRestored(asked, o.peersLost) })
	if err != nil {
		return err
	}
	asked.Done = true
	if err := s.annotate(ctx, r.Name, asked); err != nil {
		return err
	}
	r.Restore = asked
	if i := slices.IndexFunc(r.Pods, func(p Pod) bool { return p.Name == asked.Pod }); i >= 0 && asked.Source != "" {
		s.discard(ctx, r.Pods[i], asked.Snapshot)
		asked.Snapshot = fmt.Sprint("revision ", asked.Revision)
	}

	if r.Next = r.advise(); hadFinished { // perhaps long ago
		return conclude(s, r, fmt.Sprintf("The restore of %s had finished already, so NO DATA WAS CHANGED just now. For a new restore, run this again.", asked.Snapshot))
	}
	return conclude(s, r, fmt.Sprintf("Restored %s as cluster %s, with %d voters. Old data lies in member.set-aside-* on each claim, until kubectl mountgate clean deletes it.\n"+
		"Restart etcd's clients if they cache what is gone.", asked.Snapshot, asked.ClusterID, r.Cluster.Voters))
}

// isRestored reports whether the pods have carried out a request that nobody has closed, as after an interrupt.
func (r Report) isRestored() bool {
	return r.Restore.Pending() && r.Cluster.ID == r.Restore.ClusterID && len(r.wanted(r.votes)) == r.Replicas
}

func (r Report) yetToBeRestored(asked statefulset.Restore, peersLost bool) ([]Pod, error) {
	for _, p := range r.Pods {
		if p.Hold.Reason == "CannotRestore" {
			return nil, fmt.Errorf("%s: %s", p.Name, words.Plain(p.Hold.String()))
		}
	}
	if r.Restore.ID != asked.ID || r.Restore.Cancelled {
		return nil, errors.New("the restore has been cancelled meanwhile")
	}
	return r.wanted(func(p Pod) bool {
		isLost := peersLost && isSilent(p) && p.Name != asked.Pod
		return !isLost && (r.Cluster.ID != asked.ClusterID || !r.votes(p))
	}), nil
}

const latest = "latest"

// planRestore has the source's pod verify the snapshot, before any member is stopped.
func (s *session) planRestore(ctx context.Context, r Report, o restoreOptions) (_ statefulset.Restore, err error) {
	if silent := r.wanted(isSilent); len(silent) > 0 && !o.peersLost {
		return statefulset.Restore{}, fmt.Errorf("no answer from %s (%s), which may have newer data, or go on as a second cluster. Nothing was changed. "+
			"If it is only starting, run this again. If it is lost or stopped, add --peers-lost", namesOf(silent), silent[0].Silence)
	}
	request, source, err := s.chooseSnapshot(ctx, r, o)
	if err != nil {
		return request, err
	}
	defer func() {
		if err != nil && request.Source != "" {
			s.discard(ctx, source, request.Snapshot)
		}
	}()
	for _, p := range r.Pods {
		request.Revision = max(request.Revision, p.Status.Revision, windowOf(p).Last)
		for _, b := range p.Status.Backups {
			request.Revision = max(request.Revision, b.Revision)
		}
	}
	request.NoChecksum = o.noChecksum
	plan, err := call[statefulset.Plan](ctx, &s.client, source, statefulset.CallPreview, request)
	if err != nil && o.file != "" {
		return request, fmt.Errorf("%s cannot be restored, and no member was changed. Of its copy on %w", o.file, err)
	} else if err != nil {
		return request, err
	}
	text := append([]string{fmt.Sprintf("StatefulSet %s/%s will be restored, beginning with %s.", r.Namespace, r.Name, source.Name)}, plan.Text...)
	if newer := r.wanted(func(p Pod) bool { return hasData(p) && p.Status.Revision > plan.Restore.Revision }); len(newer) > 0 {
		text = append(text, fmt.Sprintf("DANGER: there is newer data on %s. To keep a copy, first run: %s", namesOf(newer), r.command("backup")))
		if o.backup == latest {
			text = append(text, "That copy will be the latest, so then run: "+r.command("restore", "--backup", plan.Restore.Snapshot))
		}
	}
	if unused := r.aboutUnused(); unused != "" && !r.Cluster.HasQuorum() {
		text = append(text, "DANGER: "+unused)
	}
	if err := s.confirm(ctx, text...); err != nil {
		return request, err
	}
	// No member may stop for a file that another command has replaced or deleted during the question.
	if saved, err := call[time.Time](ctx, &s.client, source, statefulset.CallSaved, request.Snapshot); err != nil {
		return request, err
	} else if !saved.Equal(plan.Saved) {
		request.Source = "" // the file is not ours to delete
		return request, outcome.Refused.Errorf("the snapshot has been replaced or deleted since the plan was made, so nothing was changed. Run this again")
	}
	return plan.Restore, nil
}

// toRestore names the snapshot that a pod is to make. A dry run leaves that of a real restore alone.
func (s *session) toRestore(p Pod) string { return statefulset.ExportName(p.Name, !s.dryRun) }

// chooseSnapshot loses as little as it can, unless the operator has named one.
func (s *session) chooseSnapshot(ctx context.Context, r Report, o restoreOptions) (request statefulset.Restore, source Pod, err error) {
	newest, on := r.newestBackup()
	survivors, answering := r.wanted(hasData), r.wanted(Pod.answers)
	kept, _ := r.newestKept()
	switch {
	case len(answering) == 0:
		return request, source, errors.New("no pod answers; see: " + r.command("status"))
	case o.history.typed() != "":
		return s.snapshotOfHistory(ctx, r, o.history)
	case o.file != "":
		request.Snapshot, err = s.upload(ctx, answering[0], o.file)
		return request, answering[0], err
	case o.backup != "" && o.backup != latest:
		for _, p := range answering {
			if slices.ContainsFunc(p.Status.Backups, func(b statefulset.Backup) bool { return b.Name == o.backup }) {
				return statefulset.Restore{Snapshot: o.backup}, p, nil
			}
		}
		return request, source, fmt.Errorf("no pod has the backup %.200q; to list them, run: %s", o.backup, r.command("backup", "--list"))
	case o.backup == latest:
	case r.Cluster.HasQuorum() || len(r.wanted(canVote)) > max(r.Cluster.Voters, r.Replicas)/2:
		return request, source, errors.New("enough members have their data, so nothing was changed. To replace one, use rejoin. " +
			"To take the cluster back, add --at with a moment from: " + r.command("history list") + ", or --backup latest")
	case len(survivors) > 0:
		if request, source, err = s.snapshotOfSurvivor(ctx, r); err != nil || request.Snapshot != "" {
			return request, source, err
		}
	}
	if o.backup == "" && kept > newest.Revision {
		return s.snapshotOfHistory(ctx, r, o.history)
	} else if newest.Name == "" {
		err = errors.New("no pod has a good backup; give a snapshot with --file, or --backup with a name from: " + r.command("backup", "--list"))
	}
	return statefulset.Restore{Snapshot: newest.Name}, on, err
}

func (s *session) snapshotOfHistory(ctx context.Context, r Report, o *historyOptions) (request statefulset.Restore, source Pod, err error) {
	if source, err = o.choosePod(r, Pod.answers); err != nil {
		return request, source, err
	}
	name := s.toRestore(source)
	made, err := s.export(ctx, source, o, name, true)
	if err != nil {
		return request, source, fmt.Errorf("no member was changed, because on %s %w", source.Name, err)
	}
	return statefulset.Restore{Snapshot: name, Source: fmt.Sprintf("The history in %s, at %s", made.Store, made.Moment)}, source, nil
}

func (s *session) upload(ctx context.Context, to Pod, path string) (name string, _ error) {
	f, err := os.Open(path)
	if err != nil {
		return "", err
	}
	defer f.Close()
	s.say("Copying the snapshot to " + to.Name + ".")
	uploaded, err := decoded[statefulset.Backup](ctx, &s.client, f, to.run.exec(true, "call", statefulset.CallUpload, "null")...)
	return uploaded.Name, err
}

func (s *session) annotate(ctx context.Context, name string, r statefulset.Restore) error {
	text, _ := json.Marshal(r)
	_, err := s.text(ctx, "annotate", "--namespace="+s.namespace, "--overwrite", "statefulset", name, statefulset.RestoreAnnotation+"="+string(text))
	return err
}

// cancelRestore lets the old members start again, unless the new cluster exists already.
func (s *session) cancelRestore(ctx context.Context, r Report, peersLost bool) error {
	isSource := func(p Pod) bool { return p.Name == r.Restore.Pod }
	restored := r.wanted(func(p Pod) bool { return hasData(p) && p.Status.ClusterID == r.Restore.ClusterID })
	plan := "Restore " + r.Restore.ID + " will be given up. Each member that has its old data starts again."
	switch {
	case !r.Restore.Pending():
		return errors.New("no restore is under way")
	case slices.ContainsFunc(restored, isSource):
		return fmt.Errorf("%s has been restored already, so nothing was changed; to finish it, run: %s", namesOf(restored), r.command("restore"))
	case len(restored) > 0: // the source has been lost since
		plan, r.Restore.Done = "Restore "+r.Restore.ID+" has been carried out on "+namesOf(restored)+", and will only be closed.", true
	case !slices.ContainsFunc(r.wanted(Pod.answers), isSource) && !peersLost:
		return fmt.Errorf("%s does not answer, and may have been restored and taken writes. Nothing was changed. To have it set those aside when it returns, add --peers-lost", r.Restore.Pod)
	}
	r.Restore.Cancelled = !r.Restore.Done
	if err := s.confirm(ctx, plan); err != nil {
		return err
	} else if err := s.annotate(ctx, r.Name, r.Restore); err != nil {
		return err
	} else if i := slices.IndexFunc(r.Pods, isSource); i >= 0 && r.Pods[i].answers() && r.Restore.Source != "" {
		s.discard(ctx, r.Pods[i], r.Restore.Snapshot)
	}
	return conclude(s, r, "Done. For the next step, run: "+r.command("status"))
}
