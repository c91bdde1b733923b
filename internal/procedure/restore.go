package procedure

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

	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/words"
)

// RestoreOptions are the operator's choices. Each may be zero.
type RestoreOptions struct {
	Snapshot, ID, InitialCluster string
	Bump                         uint64
	PeersLost                    bool
	// NoChecksum takes a copy of a member's database file.
	NoChecksum bool
	// Alone makes a cluster of one, which the other members join.
	Alone bool
	// Preview leaves the peers unasked, for a site that stops them before it carries the restore out.
	Preview bool
	// Source says what a Snapshot was made of that is no file of the operator's, and Dangers what speaks against that.
	Source  string
	Dangers []string
	// Seen is a revision that the cluster is known to have had.
	Seen int64
	// CheckSource, if set, runs once etcd has stopped. It fails if a Snapshot of its own data is out of date.
	CheckSource Action
}

// Restored is all that another run needs to make the same cluster, and the revision of its snapshot.
type Restored struct {
	record.Restore
	Revision int64
}

// restore is the replacement of a member by one that is built from a snapshot.
type restore struct {
	*Member
	options RestoreOptions
	// made outlives one plan, so that the next has the same text and does not read the file again.
	made *snapshot.Restore
	job  snapshot.Restore
	// named is the snapshot's path as it was given. A file inside the member moves when that is set aside.
	named string

	clusterID string
	members   []etcddir.Peer
	self      etcddir.Peer
	// peers are the URLs to ask, and leftOut those of former members that the new cluster will not have.
	peers, leftOut []string
	// resumed means that an interrupted run has recorded this very restore.
	resumed bool
	// begun means that the intent of this run is on record.
	begun bool
}

var validRestoreID = regexp.MustCompile(`^\w[\w.-]{0,62}$`)

// Restore gives a site a member of a new cluster, which has a snapshot's data.
func Restore(options RestoreOptions) Procedure {
	made := &snapshot.Restore{ID: "r" + strings.ToLower(rand.Text()[:9])}
	return func(ctx context.Context, m Member) (*Plan, error) {
		if options.ID != "" && !validRestoreID.MatchString(options.ID) {
			return nil, outcome.WrongCall.Errorf("invalid --restore-id %.80q: use up to 63 letters, digits, dots and dashes", options.ID)
		} else if options.Bump > math.MaxInt64/4 {
			return nil, outcome.WrongCall.Errorf("invalid --bump-revision %d: it leaves etcd no room to count", options.Bump)
		}
		plan, err := (&restore{Member: &m, options: options, made: made}).plan(ctx)
		return plan, Refuse(m.Name, CannotRestore, err)
	}
}

func (r *restore) plan(ctx context.Context) (*Plan, error) {
	found, err := r.Local()
	if err != nil {
		return nil, err
	}
	// What an interrupted run has chosen stands, once it has changed anything.
	last := r.Recovery.Restore
	placed := last.ClusterID != "" && last.ClusterID == found.ClusterID && r.Unfinished == "" && !r.Suspect
	if r.Unfinished != RestoreCommand && !placed {
		last = record.Restore{}
	}
	if err := r.readSnapshot(ctx, last); err != nil {
		return nil, err
	}
	if last.Sum != r.job.Sum || r.options.ID != "" && r.options.ID != last.ID {
		last = record.Restore{}
	}
	if err := r.choose(ctx, last, found); err != nil {
		return nil, err
	}
	r.resumed = last.ClusterID == r.clusterID
	if r.resumed && placed {
		return &Plan{Text: []string{"The interrupted restore " + r.job.ID + " will be finished: etcd is started."}, Steps: []Action{r.ready}, End: r.end}, r.checkNoQuorum(ctx)
	}
	if slices.Contains(r.Recovery.RestoreIDs, r.job.ID) || !r.resumed && slices.Contains([]string{found.ClusterID, r.Known.ClusterID}, r.clusterID) {
		return nil, Obstacle(
			"this member has already been restored under the id "+r.job.ID+", and would forget what it has acknowledged since",
			"If that restore has just finished, nothing is left to do here. To replace only this member, use rejoin. To restore the cluster again, leave --restore-id out",
		)
	}
	if !r.options.Preview {
		err = r.checkNeighbours(ctx)
	}
	if err := cmp.Or(err, r.checkRoom(r.job.Size)); err != nil {
		return nil, err
	}
	return &Plan{
		Text: r.describe(found), Intent: Intent{Command: RestoreCommand}, Restores: Restored{r.choices(), r.job.Revision},
		Prepare: []Action{r.buildIfMounted, r.Site.Stop, r.checkNeighbours, r.options.CheckSource, r.noteChoices},
		Steps:   []Action{r.format, r.buildOnNewDisk, r.putInPlace, r.markAnew, r.CheckStopped, r.ready},
		End:     r.end,
	}, nil
}

// chooseMembers settles who this node is, and who the others are.
func (r *restore) chooseMembers(ctx context.Context, last record.Restore, found etcddir.Contents) (err error) {
	r.job.InitialCluster = cmp.Or(r.options.InitialCluster, last.InitialCluster)
	if r.job.InitialCluster == "" && last.ClusterID != "" {
		r.job.InitialCluster, _ = startedVoters(r.job.Database)
	}
	if r.identify(ctx, found); len(r.Settings.PeerURLs) == 0 {
		_, named, _ := r.job.Cluster() // it is checked below
		if r.Settings.PeerURLs = findSelf(ctx, r.Settings, named); len(r.Settings.PeerURLs) == 0 {
			r.Settings.PeerURLs = findSelf(ctx, r.Settings, r.job.Peers)
		}
	}
	own := r.Settings.OwnPeerURLs()
	f := memberFacts{snapshot: r.job.Database, known: r.Known, self: etcddir.Peer{Name: r.Settings.Name, PeerURLs: own}}
	f.snapshot.Peers = r.Settings.Recognize(ctx, f.snapshot.Peers, r.Known.PeerURLs...)
	// A cluster that was itself restored has a short log, which a new cluster's soon passes.
	isBehind := r.Revision < r.job.Revision && (r.Known.Position.Index < r.job.Applied || uint64(r.job.Revision) > r.job.Applied+1)
	if len(r.Known.PeerURLs) == 0 && len(r.job.Peers) > 1 && isBehind {
		f.known = record.Member{} // it is that of a rebuilt node's new, empty cluster, and says nothing of the snapshot's
	} else if found.ClusterID == r.Known.ClusterID {
		f.local = found.Database
	}
	if r.options.Alone {
		r.job.InitialCluster, err = initialClusterOf([]etcddir.Peer{f.self})
	} else if r.job.InitialCluster == "" {
		r.job.InitialCluster, err = chooseMembers(f)
	}
	if err != nil {
		return err
	}
	if _, r.members, err = r.job.Cluster(); err != nil {
		return Obstacle("the list of members cannot be used: "+err.Error(), "Give --initial-cluster as NAME=PEER_URL of every member, with commas")
	}
	r.members = r.Settings.Recognize(ctx, r.members)
	self := slices.IndexFunc(r.members, func(p etcddir.Peer) bool { return p.At(own) })
	if self < 0 {
		return Obstacle(
			fmt.Sprintf("--initial-cluster lacks this member, which is at %q", own),
			"Add it, on every node. If the others have been restored without it, wait until they serve, and run: "+words.Command(RejoinCommand, r.Name),
		)
	}
	r.self, r.leftOut = r.members[self], f.leftOut(r.members)
	others := slices.DeleteFunc(slices.Concat(r.members, f.snapshot.Peers, f.local.Peers), func(p etcddir.Peer) bool { return p.At(own) })
	r.peers = r.peerURLs(others...)
	return nil
}

// choose settles the members, the id and the bump.
func (r *restore) choose(ctx context.Context, last record.Restore, found etcddir.Contents) (err error) {
	if err := r.chooseMembers(ctx, last, found); err != nil {
		return err
	}
	r.Revision = max(r.Revision, found.Revision, r.Backups.Highest(), r.options.Seen)
	if r.made.Bump == 0 {
		r.made.Bump = bumpPast(r.job.Revision, r.Revision)
	}
	r.job.ID, r.job.Bump = cmp.Or(r.options.ID, last.ID, r.made.ID), cmp.Or(r.options.Bump, last.Bump)
	if r.job.Bump == 0 && r.options.ID == "" {
		r.job.Bump = r.made.Bump
	} else if r.job.Bump == 0 {
		if r.job.Bump = DefaultBump; r.falls() {
			return Obstacle(
				fmt.Sprintf("the revision would fall: this node has seen %d, and the snapshot has %d", r.Revision, r.job.Revision),
				fmt.Sprint("Give every member --bump-revision ", r.made.Bump),
			)
		}
	}
	r.clusterID, r.members, err = r.job.Cluster()
	if err == nil {
		r.self = r.members[slices.IndexFunc(r.members, func(p etcddir.Peer) bool { return p.At(r.self.PeerURLs) })]
	}
	return err
}

func (r *restore) falls() bool { return r.job.Revision+int64(r.job.Bump) <= r.Revision }

func (r *restore) choices() record.Restore {
	return record.Restore{Snapshot: r.named, Sum: r.job.Sum, ID: r.job.ID, Bump: r.job.Bump, NoChecksum: r.job.Bare, InitialCluster: r.job.InitialCluster, ClusterID: r.clusterID}
}

func (r *restore) noteChoices(ctx context.Context) error {
	return r.note(ctx, func(rec *record.Recovery) { rec.Rejoin, rec.Restore, rec.Woken = record.Rejoin{}, r.choices(), false })
}

func (r *restore) format(ctx context.Context) error {
	r.begun = true
	return r.Site.Format(ctx)
}

func (r *restore) ready(ctx context.Context) error { return r.Site.Ready(ctx, true) }

func (r *restore) describe(found etcddir.Contents) []string {
	var text []string
	if r.job.Bare {
		text = append(text, fmt.Sprintf("DANGER: %s %s.", r.named, mayBeMissing))
	}
	for _, danger := range r.options.Dangers {
		text = append(text, "DANGER: "+danger)
	}
	what := fmt.Sprintf("%s (%s, revision %d)", r.named, words.Size(r.job.Size), r.job.Revision)
	if r.options.Source != "" {
		what = r.options.Source + ","
	}
	text = append(text,
		fmt.Sprintf("%s will be restored as cluster %s. Whatever was written after it is LOST.", what, r.clusterID),
		fmt.Sprintf("Its members are %s, and its revision will be %d.", r.job.InitialCluster, r.job.Revision+int64(r.job.Bump)),
	)
	text = append(text, r.describeDropped("will be")...)
	if found.Revision > r.job.Revision && !r.OthersFollow { // whoever asks them all knows of every member
		text = append(text, "DANGER: the member on this node has newer data. If you did not mean to go back, run instead: "+words.Command(RestoreCommand, r.Name, "--alone"))
	}
	if r.falls() {
		text = append(text, "DANGER: that is no higher than a revision that this node has seen, so Kubernetes' watchers may miss changes.")
	}
	if text = append(text, r.describeDirs()...); r.OthersFollow {
		return append(text, "Every member will be stopped. The others then set their data aside, and join this one.")
	}
	return append(text, "etcd will be stopped and started, and so will a control plane whose manifests lie beside its own.")
}

// describeDropped says what the new cluster does not take over. The plan and the last words both have it.
func (r *restore) describeDropped(tense string) (text []string) {
	if len(r.leftOut) > 0 && !r.OthersFollow {
		text = append(text, fmt.Sprintf("Each former member at %.500s %s LEFT OUT. Its gate holds it, if it reaches this node. Once this cluster serves, bring it back there with: %s",
			words.Plain(words.List(r.leftOut, "and")), tense, r.howToRejoin()))
	}
	for _, kind := range r.job.Alarms {
		advice := map[string]string{
			"NOSPACE": " It returns if the database is still over --quota-backend-bytes: raise that, or compact and defragment.",
			"CORRUPT": " DANGER: the members' data differed when the snapshot was taken, so check that it is from a sound one.",
		}
		text = append(text, fmt.Sprintf("The snapshot's alarm %s %s dropped.%s", kind, tense, advice[kind]))
	}
	return text
}

// howToRejoin also names this node, of which a new machine knows nothing.
func (r *restore) howToRejoin() string {
	flags := []string{"--cluster-id", r.clusterID}
	if r.options.Alone && len(r.Settings.ClientURLs) > 0 {
		flags = append(flags, "--endpoints", r.Settings.ClientURLs[0])
	}
	return words.Command(RejoinCommand, r.Name, flags...)
}

// forTheOthers is the whole command, which gives the same cluster on any node.
func (r *restore) forTheOthers() string {
	flags := []string{"--snapshot", r.whereSnapshotLies(), "--restore-id", r.job.ID, "--bump-revision", fmt.Sprint(r.job.Bump), "--peers-lost", "--initial-cluster", r.job.InitialCluster}
	if r.job.Bare {
		flags = append(flags, noChecksumFlag)
	}
	return words.Command(RestoreCommand, r.Name, flags...)
}

func (r *restore) end(ctx context.Context, failure error) error {
	if failure == nil || !r.begun && r.Unfinished == "" {
		r.removeScratch()
	}
	byHand, err := r.start(ctx, CannotRestore, failure)
	if err != nil {
		return err
	}
	what := filepath.Base(r.job.Path)
	if r.options.Source != "" {
		what = fmt.Sprint("revision ", r.job.Revision)
	}
	lines := []string{fmt.Sprintf("Restored %s as member %s of cluster %s. The id of this restore is %s.", what, r.self.MemberID(), r.clusterID, r.job.ID)}
	lines = slices.Concat(lines, r.describeDropped("is now"), r.whereOldDataLies())
	lines = append(lines, cmp.Or(byHand, "etcd is starting."), "Restart any API server of this etcd that is no static pod beside it, and its controllers: they cache what is gone.")
	if len(r.members) > 1 {
		lines = append(lines, "It serves once most members are restored. On each of the others that is not yet, in any order, with the same file, run:", "", "  "+r.forTheOthers())
		r.Dialog.LeaveToOthers(r.forTheOthers())
	}
	r.Dialog.LeaveOut(r.leftOut)
	// Until the record says that it is done, running it again prints this again.
	r.Dialog.Conclude(lines...)
	return r.note(ctx, func(rec *record.Recovery) {
		rec.Restore, rec.RestoreIDs, rec.AwaitsQuorum = record.Restore{}, append(rec.RestoreIDs, r.job.ID), true
	})
}
