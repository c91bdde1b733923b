// Package gate gathers the facts that a verdict goes by, keeps the record, and enforces the answer.
// The host, the CSI driver and mountgate run are its sites.
package gate

import (
	"cmp"
	"crypto/sha256"
	"fmt"

	certutil "k8s.io/client-go/util/cert"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/verdict"
)

// Site is where an etcd lives. It only tells facts: the rule is the same for all.
// Its methods may be called several times in one check, and change nothing.
type Site interface {
	// Name is the volume's, and unique to the Gate.
	Name() string
	// Record is where what is known of the member is kept.
	Record() record.Store
	// Dirs says where the member's files lie.
	Dirs(record.Record) Dirs
	// Etcd tells of the etcd that would start there.
	Etcd(record.Record) Etcd
	// Cures says what an operator can do about a verdict.
	Cures(record.Record) verdict.Cures
}

// Etcd is what a site knows of an etcd, and of what starts it.
type Etcd struct {
	// Settings are zero if they are not known.
	Settings etcd.Settings
	// Peers is nil if none is to be asked.
	Peers  *PeerCache
	OnLoss record.OnLoss
	// Exempt means that no verdict holds it just now, whatever the policy.
	Exempt bool
	// ChecksItself means that what starts it asks the gate first, and so needs no listener.
	ChecksItself bool
	// FollowsRestores means that the site is told of each restore, and of one that is taken back. Its peers' proof then counts for nothing.
	FollowsRestores bool
	// These are as in verdict.Site.
	Paused, NewManifest, Wrapped, Wanted bool
	RecordAway, FormerCluster            string
}

func (e Etcd) isEnforced() bool { return e.OnLoss != record.Warn && !e.Exempt }

func (e Etcd) facts() verdict.Site {
	s := e.Settings
	return verdict.Site{
		OnLoss: e.OnLoss, Name: s.Name, PeerURLs: s.PeerURLs, CAKeys: CAKeys(s),
		Joins: s.InitialClusterState == "existing", BootstrapsAlone: s.BootstrapsAlone(),
		Paused: e.Paused, NewManifest: e.NewManifest, Wrapped: e.Wrapped, Wanted: e.Wanted,
		RecordAway: e.RecordAway, FormerCluster: e.FormerCluster,
	}
}

// CAKeys lists the CAs that etcd trusts, if they can be read. A CA is its key: neither a renewal nor the file's other bytes make another.
func CAKeys(s etcd.Settings) (keys []string) {
	text, _ := etcd.ReadFile(cmp.Or(s.PeerTLS.CA.Host, s.ClientTLS.CA.Host))
	certs, _ := certutil.ParseCertsPEM(text)
	for _, cert := range certs {
		keys = append(keys, fmt.Sprintf("%.8x", sha256.Sum256(cert.RawSubjectPublicKeyInfo)))
	}
	return keys
}
