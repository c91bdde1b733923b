package volume

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/pkg/mounter"
)

const ownURL = "https://us:2380"

// whole is member a of cluster c, stopped right at its mark.
func whole() evidence {
	at, place := etcddir.Position{Term: 5, Index: 100}, etcddir.PlaceAt(".")
	return evidence{
		mark: mark{Member: &marked{Place: place, MemberID: "a", ClusterID: "c", Position: at, Birth: "first"}},
		found: etcddir.Contents{
			Outline: etcddir.Outline{Place: place, HasLog: true, HasDB: true, Birth: "first", Signature: "files"},
			Log:     etcddir.Log{MemberID: "a", ClusterID: "c", Position: at, Last: 102}, Database: etcddir.Database{Applied: 90},
		},
		ownURLs: []string{ownURL},
	}
}

// The changes that a case makes to it.
type change func(*evidence)

func wiped(e *evidence)        { e.found = etcddir.Contents{Outline: etcddir.Outline{Place: e.found.Place}} }
func invited(e *evidence)      { e.Invited = "b" }
func logElsewhere(e *evidence) { e.found.Place.WAL = "" }
func unmarked(e *evidence)     { e.Member = nil }
func withNewCA(e *evidence)    { e.newCA = true }
func rewritten(e *evidence)    { e.newManifest = true }
func alone(e *evidence)        { e.foundsAlone = true }
func reborn(e *evidence)       { e.found.Birth = "second" }
func running(e *evidence)      { e.found.Running = true }
func damaged(e *evidence)      { e.found.Damage = "a hole" }
func another(e *evidence)      { e.found.MemberID = "b" }
func accepted(e *evidence)     { e.Accepted = acceptanceOf(e.found) }
func foundStale(e *evidence)   { e.Stale = &staleness{Birth: e.found.Birth, Ran: true} }
func failedJoin(e *evidence)   { e.found.HasDB = true }
func gaveWord(e *evidence)     { e.Member.Acknowledged = 110 }
func unknownKind(e *evidence)  { e.found.Unknown = "etcd 3.9" }

func inUse(e *evidence) { e.inUse = true }

// revisions are the recorded one and the database's, which has 12 entries to replay.
func revisions(known, found int64) change {
	return func(e *evidence) { e.Member.Revision, e.found.Revision, e.found.RevisionRead = known, found, true }
}

// ownList has the database list member b at this node's URL, and another as removed.
func ownList(removed string) change {
	return func(e *evidence) {
		e.Member.OwnURLs, e.found.Removed = []string{ownURL}, []string{removed}
		e.found.Peers = []etcddir.Peer{{ID: 0xb, PeerURLs: []string{ownURL}}}
	}
}

func at(term, index uint64) change {
	return func(e *evidence) { e.found.Position = etcddir.Position{Term: term, Index: index} }
}

// databaseLists changes the members in its database, which were a and b.
func databaseLists(id uint64) change {
	return func(e *evidence) { e.Member.Listed, e.found.Peers = []string{"a", "b"}, []etcddir.Peer{{ID: id}} }
}

// listedAs adds a peer that lists this node under an id.
func listedAs(id uint64, started bool) change {
	us := etcddir.Peer{ID: id, PeerURLs: []string{ownURL}}
	if started {
		us.ClientURLs = []string{"https://us:2379"}
	}
	return func(e *evidence) {
		e.answers = append(e.answers, etcd.Answer{ClusterID: "c", Members: []etcddir.Peer{us}})
	}
}

// restoredPeers list this node by name, and as not started.
func restoredPeers(e *evidence) {
	e.answers = append(e.answers, etcd.Answer{ClusterID: "c", Leader: &etcd.Leader{}, Members: []etcddir.Peer{{ID: 0xa, Name: "us", PeerURLs: []string{ownURL}}}})
}

func leader(cluster string, term, match uint64) change {
	lead := &etcd.Leader{Term: term, Progress: map[string]etcd.Progress{"a": {Match: match}}}
	return func(e *evidence) { e.answers = append(e.answers, etcd.Answer{ClusterID: cluster, Leader: lead}) }
}

const open mounter.Reason = ""

var verdictCases = map[mounter.Reason]map[string][]change{
	open: {
		"at its mark":                            {},
		"past its mark":                          {at(6, 200)},
		"a copy that lacks nothing":              {reborn},
		"with no mark":                           {unmarked, another, at(1, 1)},
		"never had a member":                     {unmarked, wiped},
		"a first join that failed":               {unmarked, wiped, failedJoin},
		"added again":                            {wiped, listedAs(0xb, false)},
		"added again, and has run":               {another, at(5, 3), listedAs(0xb, true)},
		"reset and init":                         {wiped, withNewCA, rewritten},
		"reset and init, and has run":            {withNewCA, rewritten, reborn, running, at(2, 4)},
		"an unknown format":                      {unknownKind, at(0, 0), inUse},
		"an unknown format that etcd has run on": {unknownKind, at(0, 0), func(e *evidence) { e.Unjudged = &e.found.Birth }},
		"a database that has yet to replay":      {revisions(50, 40)},
		"replaced, by its own list":              {another, at(5, 3), ownList("a")},
		"has acknowledged all that it has":       {leader("c", 5, 102)},
		"a leader of an earlier term":            {leader("c", 4, 500)},
		"a leader of another cluster":            {leader("d", 9, 500)},
		"has run on since the leader was asked":  {running, leader("c", 5, 500)},
		"put back with all that it acknowledged": {gaveWord, func(e *evidence) { e.found.Last = 110 }},
		"has been removed":                       {databaseLists(0xb)},
		"awaits its first snapshot":              {wiped, failedJoin, logElsewhere, invited, listedAs(0xb, true)},
		"accepted empty":                         {wiped, accepted},
		"accepted stale":                         {at(1, 1), accepted},
		"put back after a stale one ran":         {foundStale, reborn},
	},
	Missing: {
		"wiped":                                 {wiped},
		"wiped, and a failed start":             {wiped, failedJoin},
		"reimaged":                              {unmarked, wiped, listedAs(0xa, true)},
		"added, but would found a cluster":      {wiped, alone, listedAs(0xb, false)},
		"a peer has not seen its start":         {wiped, listedAs(0xa, false)},
		"one peer is behind another":            {unmarked, wiped, listedAs(0xb, false), listedAs(0xb, true)},
		"the others were restored":              {wiped, restoredPeers},
		"wiped, with its log elsewhere":         {wiped, failedJoin, logElsewhere, listedAs(0xa, true)},
		"a new CA, and the old cluster answers": {wiped, withNewCA, rewritten, leader("c", 5, 0)},
		"a new CA, which the peers refuse":      {wiped, withNewCA, rewritten, func(e *evidence) { e.barred = true }},
		"reimaged among restored peers":         {unmarked, wiped, func(e *evidence) { e.peersRestored = true }},
		"reimaged among peers that may be":      {unmarked, wiped, func(e *evidence) { e.peersUnsure = true }},
		"only a new CA":                         {wiped, withNewCA},
		"only a new manifest":                   {wiped, rewritten},
		"other files were accepted":             {accepted, wiped},
	},
	MemberUnknown: {
		"an unknown format": {unknownKind},
		"an unknown format in the place of a stale member": {foundStale, unknownKind, inUse},
	},
	Damaged: {
		"broken":               {damaged},
		"broken, with no mark": {unmarked, damaged},
		"broken, and foreign":  {damaged, another},
	},
	Foreign: {
		"another cluster's database":                 {databaseLists(0xf)},
		"at its URL, with the known one not removed": {another, ownList("e")},
		"another member":                             {another, at(9, 900)},
		"another cluster":                            {func(e *evidence) { e.found.ClusterID = "d" }},
		"the peers list the first":                   {another, listedAs(0xa, true)},
	},
	Stale: {
		"a copy, and a new CA":                {withNewCA, rewritten, reborn, at(5, 99)},
		"an earlier revision":                 {revisions(50, 37)},
		"a log that has begun again":          {reborn, at(9, 900), func(e *evidence) { e.begunAgain = true }},
		"an unknown database, and an old log": {unknownKind, inUse, at(5, 99), func(e *evidence) { e.found.LogRead = true }},
		"an earlier index":                    {at(5, 99)},
		"an earlier term":                     {at(4, 100)},
		"restored, and elected often":         {at(9, 20)},
		"behind its word":                     {leader("c", 5, 103)},
		"rolled back with its mark":           {unmarked, leader("c", 6, 103)},
		"its leader has fallen silent":        {gaveWord},
		"has caught up since":                 {foundStale, at(7, 300)},
		"its CA was only renewed":             {withNewCA, at(5, 99)},
	},
}

func TestDecide(t *testing.T) {
	for want, cases := range verdictCases {
		for name, changes := range cases {
			e := whole()
			for _, change := range changes {
				change(&e)
			}
			if got := decide(e); got != want {
				t.Errorf("%s: got %q, want %q", name, got, want)
			}
		}
	}
}

// A member is followed through its life, under whatever honest peers say.
func TestOnlyALossIsHeld(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e := whole()
		for range rapid.IntRange(1, 5).Draw(t, "checks") {
			now := &e.found.Log
			now.Position.Term += rapid.Uint64Range(0, 2).Draw(t, "elections")
			now.Position.Index += rapid.Uint64Range(0, 50).Draw(t, "commits")
			now.Last = now.Position.Index + rapid.Uint64Range(0, 5).Draw(t, "uncommitted")
			e.found.Running, e.newCA, e.newManifest = rapid.Bool().Draw(t, "runs"), rapid.Bool().Draw(t, "new CA"), rapid.Bool().Draw(t, "new manifest")
			e.answers = nil
			listedAs(0xa, rapid.Bool().Draw(t, "seen to start"))(&e)
			leader("c", rapid.Uint64Range(1, 20).Draw(t, "leader's term"), rapid.Uint64Range(0, now.Last).Draw(t, "match"))(&e)
			if verdict := decide(e); verdict != "" {
				t.Fatalf("%s for a member that lost nothing", verdict)
			}
			e.advance(e, "")
		}
		now := e.found.Position
		e.newCA, e.answers = false, nil
		rapid.SampledFrom([]change{wiped, damaged, another, at(now.Term-1, now.Index), at(now.Term, now.Index-1)}).Draw(t, "loss")(&e)
		if decide(e) == "" {
			t.Fatalf("a loss opens: %+v", e)
		}
	})
}
