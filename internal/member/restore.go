package member

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"math"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/words"
)

// RestoreOptions are the operator's choices. Each may be zero.
type RestoreOptions struct {
	Snapshot, ID, InitialCluster string
	Bump                         uint64
	PeersLost                    bool
}

// restoring is a restore that has not finished.
type restoring struct {
	Snapshot string `json:"snapshot"`
	Sum      string `json:"sum"`
	ID       string `json:"id"`
	Bump     uint64 `json:"bump"`
	// InitialCluster is set only if the operator has given it.
	InitialCluster string `json:"initialCluster,omitempty"`
	ClusterID      string `json:"clusterID"`
}

// restore is the replacement of a host volume's member by one that is built from a snapshot.
type restore struct {
	*recoverer
	options RestoreOptions
	// made outlives one plan, so that the next has the same text and does not read the file again.
	made *snapshot.Restore
	job  snapshot.Restore

	clusterID string
	members   []etcddir.Peer
	self      etcddir.Peer
	peers     []string
	silences  error
	// resumed means that an interrupted run has recorded this very restore.
	resumed bool
}

var validRestoreID = regexp.MustCompile(`^\w[\w.-]{0,62}$`)

// Restore gives the volume a member of a new cluster, which has a snapshot's data.
func Restore(options RestoreOptions) Procedure {
	made := &snapshot.Restore{ID: "r" + strings.ToLower(rand.Text()[:9])}
	return func(ctx context.Context, s Situation) (*Plan, error) {
		if options.ID != "" && !validRestoreID.MatchString(options.ID) {
			return nil, fmt.Errorf("invalid --restore-id %.80q: use up to 63 letters, digits, dots and dashes", options.ID)
		} else if options.Bump > math.MaxInt64/4 {
			return nil, fmt.Errorf("invalid --bump-revision %d: it leaves etcd no room to count", options.Bump)
		}
		base, err := newRecoverer(ctx, s, restoreCommand)
		if err != nil {
			return nil, base.refuse(err)
		}
		plan, err := (&restore{recoverer: base, options: options, made: made}).plan(ctx)
		return plan, base.refuse(err)
	}
}

func (r *restore) plan(ctx context.Context) (*Plan, error) {
	found, err := r.local()
	if err != nil {
		return nil, err
	}
	// What an interrupted run has chosen stands, once it has changed anything.
	last := r.record.Restore
	placed := last.ClusterID != "" && last.ClusterID == found.ClusterID && r.Phase != Moving && r.Verdict == nil
	if r.Unfinished.Command != restoreCommand && !placed {
		last = restoring{}
	}
	if err := r.readSnapshot(ctx, last); err != nil {
		return nil, err
	}
	if last.Sum != r.job.Sum || r.options.ID != "" && r.options.ID != last.ID {
		last = restoring{}
	}
	neighbours, err := r.choose(ctx, last, found)
	if err != nil {
		return nil, err
	}
	r.resumed = last.ClusterID == r.clusterID
	if r.resumed && placed {
		return &Plan{Text: []string{"The interrupted restore " + r.job.ID + " will be finished: etcd is started."}, Verify: r.ready(true), End: r.end}, nil
	}
	if slices.Contains(r.record.RestoreIDs, r.job.ID) || !r.resumed && slices.Contains([]string{found.ClusterID, r.known.ClusterID}, r.clusterID) {
		return nil, &obstacle{
			"this member has already been restored under the id " + r.job.ID + ", and would forget what it has acknowledged since",
			"If that restore has just finished, nothing is left to do here. To replace only this member, use rejoin. To restore the cluster again, leave --restore-id out",
		}
	}
	if err := r.checkNeighbours(neighbours); err != nil {
		return nil, err
	} else if err := r.checkRoom(r.job.Size); err != nil {
		return nil, err
	}
	return &Plan{
		Text: r.describe(found), Intent: Intent{Command: restoreCommand},
		Prepare: []Action{r.buildIfMounted, r.stopEtcd, r.checkAgain, r.noteChoices},
		Steps:   []Action{r.takeBlankDisks, r.build, r.putInPlace, r.markAnew, r.checkDown},
		Verify:  r.ready(true),
		End:     r.end,
	}, nil
}

func (r *restore) readSnapshot(ctx context.Context, last restoring) error {
	path := cmp.Or(r.options.Snapshot, last.Snapshot)
	byDefault := path == ""
	if byDefault {
		if path = r.ledger().newestGood().Path; path == "" {
			return &obstacle{"this node knows of no good backup", "Name a snapshot with --snapshot"}
		}
	}
	if r.made.Path != path || !r.made.Unchanged() {
		file, err := snapshot.Verify(ctx, path, func(done, total int64) { r.Dialog.Progress("verifying", done, total) })
		if err != nil {
			return cmp.Or(ctx.Err(), error(&obstacle{fmt.Sprintf("%q %v", path, err), "Name another snapshot with --snapshot"}))
		}
		r.made.File = file
	}
	r.job.File = r.made.File
	if byDefault && len(r.job.Peers)+len(r.known.PeerURLs) > 1 {
		return &obstacle{"every member must be given the same file, so none is chosen for you", "Copy one to each node, and name it with --snapshot. This node's newest is " + words.Quote(path)}
	}
	return checkVersion(r.job.Version, cmp.Or(r.settings.Version(ctx), r.known.Version))
}

// choose settles the members, the id and the bump.
func (r *restore) choose(ctx context.Context, last restoring, found etcddir.Contents) (neighbours []neighbour, err error) {
	if r.identify(ctx, found); len(r.settings.PeerURLs) == 0 {
		_, named, _ := snapshot.Restore{InitialCluster: cmp.Or(r.options.InitialCluster, last.InitialCluster)}.Cluster() // it is checked below
		if r.settings.PeerURLs = findSelf(ctx, r.settings, named); len(r.settings.PeerURLs) == 0 {
			r.settings.PeerURLs = findSelf(ctx, r.settings, r.job.Peers)
		}
	}
	own := r.settings.OwnPeerURLs()
	r.options.InitialCluster = cmp.Or(r.options.InitialCluster, last.InitialCluster)
	if r.job.InitialCluster = r.options.InitialCluster; r.job.InitialCluster == "" {
		if r.job.InitialCluster, err = membersOf(r.job.Database, own, r.known.PeerURLs); err != nil {
			return nil, err
		}
	}
	if _, r.members, err = r.job.Cluster(); err != nil {
		return nil, &obstacle{"the list of members cannot be used: " + err.Error(), "Give --initial-cluster as NAME=PEER_URL of every member, with commas"}
	} else if !slices.ContainsFunc(r.members, func(p etcddir.Peer) bool { return p.At(own) }) {
		return nil, &obstacle{fmt.Sprintf("--initial-cluster lacks this member, which is at %q", own), "Add it"}
	}
	r.peers = r.peerURLs(r.members...)
	neighbours = r.askNeighbours(ctx)
	r.revision = max(r.revision, found.Revision, r.ledger().highest())
	if r.made.Bump == 0 {
		r.made.Bump = bumpPast(r.job.Revision, r.revision)
	}
	r.job.ID, r.job.Bump = cmp.Or(r.options.ID, last.ID, r.made.ID), cmp.Or(r.options.Bump, last.Bump)
	if r.job.Bump == 0 && r.options.ID == "" {
		r.job.Bump = r.made.Bump
	} else if r.job.Bump == 0 {
		if r.job.Bump = DefaultBump; r.falls() {
			return nil, &obstacle{
				fmt.Sprintf("the revision would fall: this node has seen %d, and the snapshot has %d", r.revision, r.job.Revision),
				fmt.Sprint("Give every member --bump-revision ", r.made.Bump),
			}
		}
	}
	r.clusterID, r.members, err = r.job.Cluster()
	if err == nil {
		r.self = r.members[slices.IndexFunc(r.members, func(p etcddir.Peer) bool { return p.At(own) })]
	}
	return neighbours, err
}

func (r *restore) falls() bool { return r.job.Revision+int64(r.job.Bump) <= r.revision }

func (r *restore) askNeighbours(ctx context.Context) []neighbour {
	answers, silences := r.settings.AskAll(ctx, r.peers)
	r.silences = silences
	neighbours := make([]neighbour, len(r.peers))
	var probes sync.WaitGroup
	counted := map[string]bool{}
	for i, url := range r.peers {
		n := &neighbours[i]
		n.url = url
		for _, a := range answers {
			self := slices.IndexFunc(a.Members, func(p etcddir.Peer) bool { return p.At([]string{url}) })
			if a.URL != url || self < 0 {
				continue
			}
			p := a.Members[self]
			// A member may have several URLs.
			n.clusterID, n.isVoter = a.ClusterID, !p.IsLearner && !counted[a.ClusterID+p.MemberID()]
			counted[a.ClusterID+p.MemberID()] = true
			n.voters = len(slices.DeleteFunc(slices.Clone(a.Members), func(p etcddir.Peer) bool { return p.IsLearner }))
			if p.Started() {
				probes.Go(func() {
					if status := cluster.Probe(ctx, r.settings, p.ClientURLs[0]); status.MemberID == p.ID {
						n.revision = status.Revision
					}
				})
			}
		}
	}
	probes.Wait()
	return neighbours
}

func (r *restore) checkNeighbours(neighbours []neighbour) error {
	return decideRestore(restoreFacts{volume: r.Name, clusterID: r.clusterID, revision: r.job.Revision, neighbours: neighbours, silences: r.silences, peersLost: r.options.PeersLost || r.resumed})
}

// checkAgain: the peers may have booted while the member was being built.
func (r *restore) checkAgain(ctx context.Context) error {
	return r.checkNeighbours(r.askNeighbours(ctx))
}

func (r *restore) noteChoices(context.Context) error {
	r.record.Rejoin = rejoining{}
	r.record.Restore = restoring{Snapshot: r.job.Path, Sum: r.job.Sum, ID: r.job.ID, Bump: r.job.Bump, InitialCluster: r.options.InitialCluster, ClusterID: r.clusterID}
	r.record.Woken = false
	return r.save()
}

func (r *restore) describe(found etcddir.Contents) []string {
	text := []string{
		fmt.Sprintf("%s (%s, revision %d) will be restored as cluster %s. Whatever was written after it is LOST.", r.job.Path, words.Size(r.job.Size), r.job.Revision, r.clusterID),
		fmt.Sprintf("Its members are %s, and its revision will be %d.", r.job.InitialCluster, r.job.Revision+int64(r.job.Bump)),
	}
	if found.Revision > r.job.Revision {
		text = append(text, "DANGER: the member on this node has newer data. To lose none of that, back it up with mountgate backup, and restore that file.")
	}
	if r.falls() {
		text = append(text, "DANGER: that is no higher than a revision that this node has seen, so Kubernetes' watchers may miss changes.")
	}
	text = append(text, r.describeParts()...)
	return append(text, "etcd will be stopped and started, and so will a control plane whose manifests lie beside its own.")
}

// forTheOthers is the whole command, which gives the same cluster on any node.
func (r *restore) forTheOthers() string {
	flags := []string{"--snapshot", r.job.Path, "--restore-id", r.job.ID, "--bump-revision", fmt.Sprint(r.job.Bump), "--peers-lost"}
	if r.options.InitialCluster != "" {
		flags = append(flags, "--initial-cluster", r.options.InitialCluster)
	}
	return words.Command(restoreCommand, r.Name, flags...)
}

func (r *restore) end(ctx context.Context, failure error) error {
	if phase, _ := r.Recorded(); phase != Moving {
		r.removeScratch()
	}
	if failure == nil {
		failure = r.forgetLoss(ctx)
	}
	byHand, err := r.startEtcd(ctx, failure)
	if err != nil {
		return err
	}
	lines := []string{fmt.Sprintf("Restored %s as member %s of cluster %s, under the id %s.", filepath.Base(r.job.Path), r.self.MemberID(), r.clusterID, r.job.ID)}
	lines = append(lines, r.whereOldDataLies()...)
	lines = append(lines, cmp.Or(byHand, "etcd is starting."), "Restart any API server of this etcd that is no static pod beside it, and its controllers: they cache what is gone.")
	if len(r.members) > 1 {
		lines = append(lines, "It serves once most members are restored. On each of the others that is not yet, in any order, with the same file, run:", "", "  "+r.forTheOthers())
	}
	// Until the record says that it is done, running it again prints this again.
	r.Dialog.Conclude(lines...)
	r.record.Restore, r.record.RestoreIDs, r.record.AwaitsQuorum = restoring{}, append(r.record.RestoreIDs, r.job.ID), true
	return r.save()
}
