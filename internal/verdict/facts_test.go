package verdict

import (
	"fmt"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/raftlog"
	"github.com/mountgate/mountgate/internal/record"
)

// The words of testdata/verdicts.txt.

const ownURL, peerURL = "https://us:2380", "https://peer:2380"

func entry(id uint64, name, url string) etcddir.Peer {
	return etcddir.Peer{ID: id, Name: name, PeerURLs: []string{url}}
}

// whole is member a of cluster c, stopped right at its mark. Its database has 12 entries to replay.
func whole() *evidence {
	at, place := raftlog.Position{Term: 5, Index: 100}, etcddir.PlaceAt(".")
	known := record.Member{Place: place, MemberID: "a", ClusterID: "c", Position: at, Revision: 50, Birth: "first", CAKeys: []string{"old"}, OwnURLs: []string{ownURL}}
	e := &evidence{Mark: record.Mark{Member: &known}, site: Site{OnLoss: record.Hold, Name: "us", PeerURLs: []string{ownURL}, CAKeys: known.CAKeys}}
	e.found.Outline = etcddir.Outline{Place: place, HasLog: true, HasDB: true, Birth: "first", Signature: "files", Touched: 1}
	e.found.Log = etcddir.Log{MemberID: "a", ClusterID: "c", Position: at, Last: 102}
	e.found.Applied, e.found.Peers = 90, []etcddir.Peer{entry(0xa, "us", ownURL), entry(0x2, "peer", peerURL)}
	e.silence()
	return e
}

func (e *evidence) silence() { e.peers = Peers{Known: true, Asked: true, Silent: []string{peerURL}} }

func (e *evidence) hear(a etcd.Answer) { e.peers.Answers = append(e.peers.Answers, a) }

var plainFacts = map[string]func(*evidence){
	"unchanged": func(*evidence) {},

	"no record":   func(e *evidence) { e.Member = nil },
	"unconfirmed": func(e *evidence) { e.Member.Unconfirmed = true },
	"accepted":    func(e *evidence) { e.Accepted = Acceptance(e.found.Contents) },
	"format 1":    func(e *evidence) { e.Warned, e.MayHaveRun = true, true },
	"invited":     func(e *evidence) { e.Invited = "b" },

	"wiped": func(e *evidence) {
		e.found = Files{Contents: etcddir.Contents{Outline: etcddir.Outline{Place: e.found.Place}}}
	},
	"failed join":    func(e *evidence) { e.found.HasDB = true },
	"WAL elsewhere":  func(e *evidence) { e.found.Place.WAL = "" },
	"new directory":  func(e *evidence) { e.found.Birth = "second" },
	"running":        func(e *evidence) { e.found.Running = true },
	"restarted":      func(e *evidence) { e.found.Running, e.found.Touched = true, e.found.Touched+1 },
	"stopped":        func(e *evidence) { e.found.Running = false },
	"damaged":        func(e *evidence) { e.found.Damage = "a hole" },
	"repaired":       func(e *evidence) { e.found.Damage = "" },
	"unknown format": func(e *evidence) { e.found.Unknown = "etcd 3.9" },
	"log read":       func(e *evidence) { e.found.LogRead = true },
	"in use":         func(e *evidence) { e.found.InUse = true },
	"not in use":     func(e *evidence) { e.found.InUse = false },
	"begun again":    func(e *evidence) { e.found.BegunAgain = true },
	"cluster d":      func(e *evidence) { e.found.ClusterID = "d" },
	"cluster of one": func(e *evidence) { e.found.Peers = e.found.Peers[:1] },
	"named other":    func(e *evidence) { e.found.Peers[0] = entry(0xa, "other", "https://other:2380") },
	"database of f": func(e *evidence) {
		e.Member.Listed, e.found.Peers = []string{"a", "2"}, []etcddir.Peer{{ID: 0xf}}
	},
	"member b": func(e *evidence) {
		files := whole().found
		if e.found.Empty() {
			e.found = files
		}
		e.found.MemberID, e.found.Peers = "b", []etcddir.Peer{entry(0xb, "us", ownURL), files.Peers[1]}
	},

	"peers silent":   (*evidence).silence,
	"peers empty":    func(e *evidence) { e.peers.Silent = nil },
	"peers refuse":   func(e *evidence) { e.peers.Refused = true },
	"peers restored": func(e *evidence) { e.peers.Restored = true },
	"a peer has restored it": func(e *evidence) {
		e.hear(etcd.Answer{ClusterID: "d", Leader: &etcd.Leader{}})
		e.peers.Successor = "d"
	},
	"peers may be restored": func(e *evidence) { e.peers.MaybeRestored = true },
	"peers lead":            func(e *evidence) { e.peers.Answers[0].Leader = &etcd.Leader{} },
	"listed as founder": func(e *evidence) {
		e.hear(etcd.Answer{ClusterID: "c", Members: []etcddir.Peer{entry(0xa, "us", ownURL)}})
	},

	"warn":           func(e *evidence) { e.site.OnLoss = record.Warn },
	"hold":           func(e *evidence) { e.site.OnLoss = record.Hold },
	"paused":         func(e *evidence) { e.site.Paused = true },
	"new CA":         func(e *evidence) { e.site.CAKeys = []string{"new"} },
	"new manifest":   func(e *evidence) { e.site.NewManifest = true },
	"newer etcd":     func(e *evidence) { e.site.NewerEtcd = true },
	"set to join":    func(e *evidence) { e.site.Joins = true },
	"founds alone":   func(e *evidence) { e.site.BootstrapsAlone = true },
	"name corrected": func(e *evidence) { e.site.Name = "other" },
	"driver away":    func(e *evidence) { e.site.RecordAway = "the driver" },
	"wanted":         func(e *evidence) { e.site.Wanted = true },
	"former cluster": func(e *evidence) { e.site.FormerCluster = "c" },
}

// add makes one word of a row true.
func (e *evidence) add(t interface{ Fatalf(string, ...any) }, fact string) {
	var a, b uint64
	var cluster rune
	is := func(format string, into ...any) bool {
		_, err := fmt.Sscanf(fact, format, into...)
		return err == nil
	}
	switch {
	case plainFacts[fact] != nil:
		plainFacts[fact](e)
	case is("at %d/%d", &a, &b): // term and index
		e.found.Position, e.found.Last = raftlog.Position{Term: a, Index: b}, b+2
	case is("revision %d", &a):
		e.found.Revision, e.found.RevisionRead = int64(a), true
	case is("has replaced %x", &a):
		e.found.Removed = []string{fmt.Sprintf("%x", a)}
	case is("added as %x", &a):
		e.hear(etcd.Answer{ClusterID: "c", Members: []etcddir.Peer{entry(a, "", ownURL)}})
	case is("listed as %x", &a): // and as started
		us := entry(a, "us", ownURL)
		us.ClientURLs = []string{"https://us:2379"}
		e.hear(etcd.Answer{ClusterID: "c", Members: []etcddir.Peer{us}})
	case is("leader %c/%d/%d", &cluster, &a, &b): // its term, and what this member has acknowledged
		leader := &etcd.Leader{Term: a, Progress: map[string]etcd.Progress{"a": {Match: b}}}
		e.hear(etcd.Answer{ClusterID: string(cluster), Leader: leader, Members: []etcddir.Peer{{ID: 0xa}}})
	case is("removed at %d/%d", &a, &b): // the leader's term and index
		e.hear(etcd.Answer{ClusterID: "c", Leader: &etcd.Leader{Term: a, Progress: map[string]etcd.Progress{"2": {Match: b}}}})
	default:
		t.Fatalf("unknown fact %q", fact)
	}
}
