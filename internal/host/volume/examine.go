package volume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/hang"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The gathering of the evidence that verdict.go decides on.

// subject is a staged volume whose member is to be examined.
type subject struct {
	mounter.Report
	// policy is "" for the one that a CSI volume was last published with.
	policy OnLoss
	// paused means that no etcd which runs now is to be stopped later.
	paused bool
	// lossKnown means that an earlier look has seen the member go.
	lossKnown bool
	// question is what the pod's mountgate run has just asked, or nil.
	question *question
	// The rest is known only of a host volume.
	settings    etcd.Settings
	dataDir     string
	newManifest bool
	hearing     *hearing // nil if no peer is to be asked
}

func (s subject) shown() string { return filepath.Join(s.Staging, s.Subdir) }

func (s subject) top() etcddir.Top { return etcddir.Top{Path: s.shown(), SeenAt: s.dataDir} }

// etcdIsElsewhere reports whether etcd's settings keep all its data off this volume. To hold that etcd would protect nothing.
func (s subject) etcdIsElsewhere() bool {
	return s.settings.DataDir.Host != "" && s.settings.Under(s.dataDir) == "" && len(s.Members) == 0
}

// hearing keeps the peers' answers for one pass, so that silent ones delay it once.
type hearing struct {
	asked   []string
	answers []etcd.Answer
	barred  bool
}

func isEmptyToo(a etcd.Answer) bool { return a.Empty }

// Finding is the result of an examination.
type Finding struct {
	// Verdict is nil if there is none.
	Verdict *mounter.Refusal
	// Holds means that the verdict keeps etcd down.
	Holds bool
	// Tolerated means that it is only the memory of a loss that etcd was let start on.
	Tolerated bool
	// Frozen means that etcd cannot start there, and Flagged that some directory on its way is immutable.
	Frozen, Flagged bool
	// Husk means that a wipe has left an empty member/ behind.
	Husk bool
	// Intruder is the pid of an etcd that has started on the loss, or 0.
	Intruder int

	evidence evidence
	site     site
	top      etcddir.Top
	// guarded means that the directory is frozen as soon as the member is taken out of it.
	guarded bool
	// rolledForward ends the warning Rollback.
	rolledForward bool
}

// readWithin bounds the reading of a log on a disk that is very slow, or has begun to hang.
const readWithin = 2 * time.Minute

func (n *Node) examine(ctx context.Context, s subject) (Finding, error) {
	ctx, stop := context.WithTimeout(ctx, readWithin)
	defer stop()
	return hang.Await(ctx, func() (f Finding, err error) {
		_, err = n.withMark(ctx, s.ID, func(m *mark) (err error) {
			f, err = n.judgeMember(ctx, s, m)
			return err
		})
		if errors.Is(err, state.ErrNewer) { // whatever the policy: nothing says what that mark would refuse
			tooNew := markTooNew(s.ID, err)
			f, err = n.judgeMember(ctx, s, &mark{})
			f.Verdict, f.Holds, f.Intruder = tooNew, true, 0
		}
		if err != nil {
			return Finding{}, fmt.Errorf("read etcd's member: %w", err)
		}
		return f, nil
	})
}

func (n *Node) judgeMember(ctx context.Context, s subject, m *mark) (f Finding, err error) {
	policy := n.policyOf(s.policy, m)
	if s.question != nil {
		m.hearRun(*s.question)
	}
	f.site = site{Staging: s.Staging, Subdir: s.Subdir, Device: s.Device, Place: cmp.Or(m.Run.Place, s.place(m.Member))}
	if s.dataDir == "" {
		m.noticeRun(f.site)
	}
	enforced := policy.holds() && !s.etcdIsElsewhere()
	hold := enforced && !m.Run.Replacing
	n.guard.watch(s.ID, f.site, hold && !s.paused)
	e, asked, err := n.gatherEvidence(ctx, s, m, f.site.Place)
	if err != nil {
		return f, err
	}
	f.evidence, f.top = e, s.top()
	n.guard.saw(s.ID, e.found.Empty())
	reason, process := decide(e), processOf(e.found.Holder)
	if reason != "" {
		m.Asked, f.Verdict, f.Holds = asking{}, explainVerdict(reason, e, s), hold
	}
	switch {
	case n.wasLetStart(s, policy, reason, e):
		m.tolerate(e, f.Verdict, fingerprint(s.settings))
		f.Verdict, f.Holds = nil, false
	case reason == "":
		// The right copy is back, and etcd never ran on the old one.
		f.rolledForward = hold && m.Stale != nil && !m.Stale.Ran && e.found.HasLog
		m.advance(e, fingerprint(s.settings))
		m.Asked = asked
	default:
		m.noteLoss(reason, e, process, fingerprint(s.settings))
	}
	if f.Verdict == nil && m.Tolerated != nil {
		f.Verdict, f.Tolerated = toleratedLoss(s.ID, m.Tolerated.Notice), true
	}
	// Files that were taken from under a running etcd do not show that it started on a loss.
	startedOnLoss := reason == Stale || reason == Foreign || e.Member == nil || e.found.Birth != e.Member.Birth
	if f.Holds && !s.paused && startedOnLoss && process != m.Spared && process != "" {
		f.Intruder = e.found.Holder
	} else if process != "" {
		m.Spared = process
	}
	if e.found.Running && e.found.HasLog && e.found.Position.Term == 0 { // no event tells of its first entries
		time.AfterFunc(time.Second, func() { n.guard.tell(s.ID) })
	}
	if f.guarded = enforced && !m.Run.Replacing && !s.paused; f.guarded != hold {
		n.guard.watch(s.ID, f.site, f.guarded)
	}
	if m.Member != nil || m.Spared != "" || policy != n.defaultOnLoss() && s.dataDir == "" {
		m.OnLoss = policy
	}
	f.Husk = reason == Missing && f.site.hasHusk()
	f.Frozen, f.Flagged, err = f.site.flags()
	// etcd adds segments to a WAL directory as it runs, so there the flag must wait until it has stopped.
	f.Frozen = f.Frozen || f.site.Data == "" && e.found.Running
	return f, err
}

// gatherEvidence also returns what the peers were last asked about. Of the mark, it changes only the count of starts.
func (n *Node) gatherEvidence(ctx context.Context, s subject, m *mark, place etcddir.Place) (e evidence, asked asking, err error) {
	e.mark = *m
	if e.Member == nil {
		if e.Member, err = n.memberWithoutMark(s.Report, m.Rebuilt); err != nil {
			return e, asked, err
		}
	}
	known := cmp.Or(e.Member, &marked{})
	e.ownURLs, e.foundsAlone = slices.Concat(s.settings.PeerURLs, known.OwnURLs), s.settings.BootstrapsAlone()
	e.joins = s.settings.InitialClusterState == "existing"
	e.newCA, e.newManifest = trustsNoneOf(known.CA, fingerprint(s.settings)), s.newManifest
	if err := n.readFiles(ctx, s, place, &e, &m.Starts); err != nil {
		return e, asked, err
	}
	_, _, ownList := rosterOf(e.found)
	if e.isAnother() || e.hasAnothersDatabase() {
		ownList = nil // our certificates go to no other cluster
	}
	urls := slices.DeleteFunc(slices.Concat(known.PeerURLs, s.settings.Peers(), ownList), func(url string) bool { return slices.Contains(e.ownURLs, url) })
	urls = slices.Compact(slices.Sorted(slices.Values(urls)))
	question := fmt.Sprint(acceptanceOf(e.found), " ", urls)
	if decide(e) == "" && !e.newCA && (e.found.Running && !e.found.Empty() || m.Asked.settles(question)) {
		return e, m.Asked, nil
	} else if s.hearing == nil || len(urls) == 0 {
		e.unasked = len(urls) > 0
		return e, asked, nil
	}
	if !slices.Equal(s.hearing.asked, urls) {
		answers, silences := s.settings.Ask(ctx, urls)
		_, barred := errors.AsType[etcd.HandshakeError](silences)
		*s.hearing = hearing{urls, slices.DeleteFunc(answers, isEmptyToo), barred}
	}
	e.answers, e.barred = s.hearing.answers, s.hearing.barred
	if e.Member == nil {
		e.peersRestored, e.peersUnsure = peersWereRestored(ctx, s.settings, e)
	}
	// etcd may have started meanwhile. If not, this reads nothing again.
	err = n.readFiles(ctx, s, place, &e, &m.Starts)
	return e, askingNow(question), err
}

// memberWithoutMark stands for a member that the node has seen, and has no mark of. The ids count only if there was one.
func (n *Node) memberWithoutMark(r mounter.Report, markLost bool) (*marked, error) {
	seen, err := n.knownBeside(r)
	if seen == nil || seen.MemberID == "" && seen.DBBirth != never {
		return nil, err
	} else if markLost {
		return &marked{MemberID: seen.MemberID, ClusterID: seen.ClusterID}, nil
	}
	return &marked{}, nil
}

// processOf tells a process from any later one with its pid. It is "" for none.
func processOf(pid int) string {
	const startTime = 19 // the field's number, after the name
	stat, _ := os.ReadFile(fmt.Sprint("/proc/", pid, "/stat"))
	if fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:])); len(fields) > startTime {
		return fmt.Sprint(pid, "@", fields[startTime])
	}
	return ""
}

// addTo puts the member's name, position and mark into a report, and the verdict too unless it is the refusal.
func (f Finding) addTo(r *mounter.Report) {
	found, known := f.evidence.found, cmp.Or(f.evidence.Member, &marked{})
	if m := r.Members.At(cmp.Or(found.Place.Data, found.Place.WAL)); m != nil && found.Signature != "" {
		shown := *m
		shown.MemberID, shown.ClusterID = cmp.Or(m.MemberID, found.MemberID), cmp.Or(m.ClusterID, found.ClusterID)
		shown.Name, _, _ = rosterOf(found)
		shown.Position, shown.Mark = found.Position, known.Position
		r.Member = &shown
	}
	if f.Verdict != nil && r.Refusal != f.Verdict {
		r.Warnings = append(r.Warnings, mounter.Warning{Reason: f.Verdict.Reason, Found: f.Verdict.Found, Next: f.Verdict.Next})
	}
	if found.Unknown != "" && (f.Verdict == nil || f.Verdict.Reason != MemberUnknown) {
		r.Warnings = append(r.Warnings, memberUnknown(found.Unknown))
	}
	if f.evidence.Rebuilt {
		r.Warnings = append(r.Warnings, markRebuilt(r.ID))
	}
}
