package undelete

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/kubekey"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/words"
)

// Plan is what will be put back. Making it changes nothing.
type Plan struct {
	// Text is what the operator agrees to.
	Text []string `json:"plan"`
	// Keys are quoted if they have anything that cannot be printed.
	Keys []string `json:"keys"`
	// Digest tells one list of keys from another.
	Digest string `json:"digest"`

	waves [][]*version
	isK8s bool
}

// planner holds what is found out on the way.
type planner struct {
	*finder
	live  Live
	keys  []*version
	notes []string
}

// NewPlan reads the history and the cluster. It fails if there is nothing to put back.
func NewPlan(ctx context.Context, r *history.Reader, live Live, request Request) (*Plan, error) {
	cluster, revision, err := live.header(ctx)
	if err != nil {
		return nil, err
	}
	if request.At.IsZero() {
		if err := awaitRevision(ctx, r, cluster, revision); err != nil {
			return nil, err
		}
	}
	m, err := r.Find(ctx, request.Timeline, request.At)
	if err != nil {
		return nil, err
	}
	p := &planner{finder: newFinder(request), live: live}
	searched, err := p.search(ctx, r, m)
	if err != nil {
		return nil, wayRound(err, m.Timeline)
	}
	if m.Timeline.Cluster == cluster && m.Number < revision && request.At.IsZero() {
		p.note("DANGER: this history ends at %s, and etcd is further. What was deleted since is not found.", when.Both(m.Time))
	} else if m.Timeline.Cluster != cluster {
		p.note("DANGER: the keys are from cluster %s, and this is cluster %s. That is as it should be only after a restore.", m.Timeline.Cluster, cluster)
	}
	p.noteEarlier()
	if err := p.leaveOutPresent(ctx); err != nil {
		return nil, err
	} else if err := cmp.Or(p.checkNamespaces(ctx), p.leaveOutExpired(ctx), p.noteLostVolumes(ctx)); err != nil {
		return nil, err
	} else if len(p.keys) == 0 {
		if len(r.Timelines) > 1 {
			p.note("This is timeline %s. For one from before a restore, add --timeline. They are listed by: mountgate history list", m.Timeline.ID)
		}
		return nil, p.nothingFound(searched)
	}
	plan := &Plan{waves: waves(p.keys), isK8s: slices.ContainsFunc(p.keys, func(v *version) bool { return v.object.Kind != "" })}
	for _, v := range slices.Concat(plan.waves...) {
		plan.Keys = append(plan.Keys, words.Plain(v.key))
	}
	plan.Digest = fmt.Sprintf("%.8x", sha256.Sum256([]byte(strings.Join(plan.Keys, "\n"))))
	p.noteLimits(m.Timeline)
	plan.Text = slices.Concat([]string{p.headline(r.Describe(m), searched)}, p.list(), p.notes, []string{"No key that exists is changed, and nothing is stopped."})
	return plan, nil
}

// wayRound adds the next step to the error of a damaged file.
func wayRound(err error, t history.Timeline) error {
	damaged := history.DamagedChanges(err)
	if damaged.Name == "" {
		return err
	}
	err = fmt.Errorf("%w. Try another store, with --from. For the keys as they were before that file, use: --at %d", err, damaged.First-1)
	for _, s := range t.Of(history.Snapshot) {
		if s.Last >= damaged.Last {
			return fmt.Errorf("%w\nFor those that were deleted after the next snapshot, use: --since %d", err, s.Last+1)
		}
	}
	return err
}

// awaitRevision gives the history a moment to have a deletion that has only just been made.
func awaitRevision(ctx context.Context, r *history.Reader, cluster string, revision int64) (err error) {
	retry.Until(ctx, 300*time.Millisecond, 3*time.Second, func() bool {
		own := slices.DeleteFunc(slices.Clone(r.Timelines), func(t history.Timeline) bool { return t.Cluster != cluster })
		if len(own) == 0 || slices.ContainsFunc(own, func(t history.Timeline) bool { return t.Head() >= revision }) {
			return true
		}
		err = r.List(ctx)
		return err != nil
	})
	return err
}

func (p *planner) note(format string, args ...any) {
	p.notes = append(p.notes, fmt.Sprintf(format, args...))
}

func (p *planner) subject() string {
	if p.Namespace != "" {
		return "of namespace " + words.Plain(p.Namespace)
	}
	return fmt.Sprintf("under the prefix %q", p.Prefix)
}

func (p *planner) nothingFound(searched summary.Span) error {
	found := fmt.Sprintf("no keys %s that are absent now were deleted between %s", p.subject(), strings.Replace(searched.String(), " to ", " and ", 1))
	if !p.At.IsZero() {
		found = fmt.Sprintf("no keys %s that are absent now existed at revision %d", p.subject(), searched.Last)
	}
	return errors.New(strings.Join(append([]string{found + ". Nothing was changed. To see what was deleted when, run: mountgate history changes"}, p.notes...), "\n"))
}

// noteEarlier matters after a helm uninstall, or if the namespace was made again and deleted once more.
func (p *planner) noteEarlier() {
	var count int
	var last history.Revision
	for _, v := range p.versions {
		if !v.isEarlier {
			continue
		} else if count++; v.deleted.Number > last.Number {
			last = v.deleted
		}
	}
	if count > 0 {
		p.note("LEFT OUT, because they were deleted before the namespace was: %s, the last at %s. To take those too, add --since with a time before their deletion.", words.Count(count, "key"), timeOf(last))
	}
}

func timeOf(r history.Revision) string { return when.UTC(r.Time) + orEarlier(r) }

// orEarlier marks a time at which this node has only caught up.
func orEarlier(r history.Revision) string {
	if r.Late {
		return " or earlier"
	}
	return ""
}

func (p *planner) leaveOutPresent(ctx context.Context) error {
	candidates := p.candidates()
	present, err := p.live.present(ctx, candidates)
	for _, v := range candidates {
		if !present[v.key] {
			p.keys = append(p.keys, v)
		}
	}
	if len(present) > 0 && p.At.IsZero() {
		p.note("Left as they are, because they exist again: %s.", words.Count(len(present), "key"))
	}
	return err
}

// checkNamespaces refuses where Kubernetes would delete the objects again, or never look at them.
func (p *planner) checkNamespaces(ctx context.Context) error {
	homes, restored := map[string]bool{p.Namespace: true}, map[string]bool{"": true}
	for _, v := range p.keys {
		if homes[v.object.Namespace] = true; v.object.Kind != kubekey.Namespaces {
			continue
		} else if restored[v.object.Name] = true; v.meta == nil && p.At.IsZero() {
			return errors.New("the namespace is encrypted, so it cannot be seen when its deletion began. Nothing was changed. Name a moment before that with --at")
		}
	}
	for _, name := range slices.Sorted(maps.Keys(homes)) {
		if restored[name] {
			continue
		}
		value, exists, err := p.live.get(ctx, p.Registry.Key(kubekey.Object{Kind: kubekey.Namespaces, Name: name}))
		switch meta := kubekey.Metadata(value); {
		case err != nil:
			return err
		case meta != nil && meta.DeletionTimestamp != nil:
			return fmt.Errorf("namespace %s is still being deleted, and so would all be that is put back. Nothing was changed. Run this again once it is gone; for what holds it up, see: kubectl describe namespace %s", words.Plain(name), words.Quote(words.Plain(name)))
		case !exists && len(p.keys) > 0 && p.Namespace == "":
			return fmt.Errorf("the keys lie in namespace %s, which is gone too. Nothing was changed. Create it, or put all of it back with: --namespace %s", words.Plain(name), words.Quote(words.Plain(name)))
		case !exists && len(p.keys) > 0:
			return fmt.Errorf("the history does not have namespace %s from before its deletion began. Nothing was changed. Create it, and run this again", words.Plain(name))
		}
	}
	return nil
}

// leaveOutExpired leaves out the keys whose leases have ended: they were meant to go with them.
func (p *planner) leaveOutExpired(ctx context.Context) (err error) {
	lives, before := map[int64]bool{0: true}, len(p.keys)
	p.keys = slices.DeleteFunc(p.keys, func(v *version) bool {
		if _, asked := lives[v.lease]; !asked && err == nil {
			lives[v.lease], err = p.live.leaseLives(ctx, v.lease)
		}
		return !lives[v.lease]
	})
	if expired := before - len(p.keys); expired > 0 {
		p.note("Left out, because their leases have ended: %s.", words.Count(expired, "key"))
	}
	return err
}

func (p *planner) noteLostVolumes(ctx context.Context) error {
	for _, v := range p.keys {
		var claim corev1.PersistentVolumeClaim
		if v.object.Kind == kubekey.Volumes {
			p.note("NO DATA COMES BACK with volume %s: if its disk was deleted, it stays so.", words.Plain(v.object.Name))
		}
		if v.object.Kind != kubekey.Claims || !kubekey.Decode(v.value, &claim) || claim.Spec.VolumeName == "" {
			continue
		}
		value, exists, err := p.live.get(ctx, p.Registry.Key(kubekey.Object{Kind: kubekey.Volumes, Name: claim.Spec.VolumeName}))
		var volume corev1.PersistentVolume
		if err != nil {
			return err
		} else if !exists || kubekey.Decode(value, &volume) && volume.Spec.PersistentVolumeReclaimPolicy == corev1.PersistentVolumeReclaimDelete {
			p.note("THE DATA OF CLAIM %s DOES NOT COME BACK: its volume %s is deleted, or is being. The claim will be Lost, so that no pod starts on an empty one.",
				words.Plain(v.object.Name), words.Plain(claim.Spec.VolumeName))
		}
	}
	slices.Sort(p.notes)
	return nil
}

func (p *planner) noteLimits(t history.Timeline) {
	has := func(is func(*version) bool) bool { return slices.ContainsFunc(p.keys, is) }
	if kinds := slices.Sorted(maps.Keys(p.madeAnew)); len(kinds) > 0 {
		p.note("Left to Kubernetes, which makes them anew: %s.", strings.Join(kinds, ", "))
	}
	if has(func(v *version) bool { return v.object.Kind == kubekey.Services }) {
		p.note("A Service gets its old cluster IP and node ports, even if another has taken them since. A cloud's load balancer is made anew, perhaps with another address.")
	}
	if has(func(v *version) bool { return v.object.Kind != "" && v.meta == nil }) && p.Namespace == "" && p.At.IsZero() {
		p.note("Some objects are encrypted, so their last version is taken. If one had finalizers, it is deleted again: then use --at.")
	}
	if !p.Since.Time.IsZero() && has(func(v *version) bool { return v.deleted.Late }) {
		p.note("DANGER: some deletions were fetched late, and may be from before --since. To be exact, give it a revision.")
	}
	if has(func(v *version) bool { return v.inGap }) {
		p.note("DANGER: some were deleted during a gap in the history, and come back as they were before that gap.")
	} else if len(t.Spans()) > 1 && p.At.IsZero() {
		p.note("The history has gaps. A key that was both made and deleted in one is not found.")
	}
}

func (p *planner) headline(m summary.Moment, searched summary.Span) string {
	start := fmt.Sprintf("%s %s will be put back,", words.Count(len(p.keys), "key"), p.subject())
	switch {
	case !p.At.IsZero():
		return fmt.Sprintf("%s as they were at %s:", start, m)
	case p.began.Number != 0 && p.Since.IsZero():
		return fmt.Sprintf("%s as they were before its deletion began, with revision %d at %s%s:", start, p.began.Number, when.Both(p.began.Time), orEarlier(p.began))
	}
	return fmt.Sprintf("%s each as it was before its deletion. These are all that were deleted since %s; to take fewer, add --since:", start, when.Both(when.Later(searched.From, p.Since.Time)))
}

// list shows the first of the keys.
func (p *planner) list() (lines []string) {
	const enough = 50
	slices.SortFunc(p.keys, func(a, b *version) int { return strings.Compare(a.key, b.key) })
	for _, v := range p.keys[:min(len(p.keys), enough)] {
		line := "  " + words.Plain(v.key)
		if v.deleted.Number != 0 && (p.began.Number == 0 || !p.Since.IsZero()) {
			line += fmt.Sprintf("   deleted at %s, by revision %d", timeOf(v.deleted), v.deleted.Number)
		}
		lines = append(lines, line)
	}
	if len(p.keys) > enough {
		lines = append(lines, fmt.Sprintf("  and %d more, which --dry-run -o json lists", len(p.keys)-enough))
	}
	return lines
}
