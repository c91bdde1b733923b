package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"time"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// AskWithin is the longest that silent peers delay a start.
const AskWithin = 1500 * time.Millisecond

// maxPeers bounds the URLs that are asked. A cluster has seven members at most.
const maxPeers = 32

// Answer is what one peer says. It needs no quorum, so unless it leads it may be out of date.
type Answer struct {
	URL string
	// Empty means that no etcd runs there, but a mountgate run that has no data either.
	Empty     bool
	ClusterID string
	Members   []etcddir.Peer
	// Leader is nil unless the peer says that it leads.
	Leader *Leader
	// NoRaft says why it is not known whether the peer leads, nor what its followers have acknowledged.
	NoRaft error
}

// HandshakeError is why a peer has not answered, where that may well be up: a certificate, as a rule.
type HandshakeError struct{ Cause error }

func (e HandshakeError) Error() string { return e.Cause.Error() }
func (e HandshakeError) Unwrap() error { return e.Cause }

// What marks the answer of a member that is empty. etcd takes that status for a peer that is not up yet.
const (
	EmptyHeader = "X-Mountgate-Empty"
	EmptyStatus = http.StatusServiceUnavailable
)

// Leader is a leader's view of its followers.
type Leader struct {
	Term uint64 `json:"term"`
	// Progress is by member id.
	Progress map[string]Progress `json:"progress"`
}

// Progress has the last index that a member has acknowledged to this leader.
type Progress struct {
	Match uint64 `json:"match"`
}

// Peers returns the peer URLs of the initial cluster, but for this member's.
func (s Settings) Peers() (urls []string) {
	for _, p := range s.initialMembers() {
		if p.Name != s.Name && !p.At(s.PeerURLs) && !p.At(s.ownAliases) {
			urls = append(urls, p.PeerURLs...)
		}
	}
	return urls
}

// initialMembers has one entry for each URL.
func (s Settings) initialMembers() (members []etcddir.Peer) {
	for member := range strings.SplitSeq(s.InitialCluster, ",") {
		if name, url, ok := strings.Cut(strings.TrimSpace(member), "="); ok {
			members = append(members, etcddir.Peer{Name: name, PeerURLs: []string{url}})
		}
	}
	return members
}

// BootstrapsAlone reports whether etcd, given no data, would begin a cluster of its own and ask nobody.
func (s Settings) BootstrapsAlone() bool {
	return s.InitialClusterState == "new" && len(s.Peers()) == 0
}

// Ask asks each peer at once, with the member's own certificates. It returns what it has
// once a leader has answered, or AskWithin is over. The error says why some have not answered.
// guesses are asked too, but may be no peer ports, so their failures say nothing.
func (s Settings) Ask(ctx context.Context, urls []string, guesses ...string) ([]Answer, error) {
	return s.ask(ctx, urls, guesses, false)
}

// AskAll is Ask, but waits for the others too.
func (s Settings) AskAll(ctx context.Context, urls []string) ([]Answer, error) {
	return s.ask(ctx, urls, nil, true)
}

func (s Settings) ask(ctx context.Context, peers, guesses []string, all bool) (answers []Answer, failures error) {
	ctx, stop := context.WithTimeout(ctx, AskWithin)
	defer stop()
	urls := slices.Concat(peers, guesses)
	urls = urls[:min(len(urls), maxPeers)]
	type arrival struct {
		*Answer
		err    error
		isPeer bool
	}
	arrivals := make(chan arrival, len(urls))
	for _, url := range urls {
		go func() {
			answer, err := s.askOne(ctx, url, urls)
			if errors.Is(err, context.DeadlineExceeded) {
				err = fmt.Errorf("no answer in %s", AskWithin)
			} else if op, _ := errors.AsType[*net.OpError](err); err != nil && (op == nil || op.Op != "dial") {
				err = HandshakeError{err}
			}
			if err != nil {
				klog.V(1).InfoS("A peer does not answer", "peer", url, "because", err)
				err = fmt.Errorf("%q: %w", url, err)
			}
			arrivals <- arrival{answer, err, slices.Contains(peers, url)}
		}()
	}
	for range urls {
		a := <-arrivals
		if a.err == nil {
			if answers = append(answers, *a.Answer); a.Leader != nil && !all {
				break
			}
		} else if a.isPeer {
			failures = errors.Join(failures, a.err)
		}
	}
	return answers, failures
}

func (s Settings) askOne(ctx context.Context, url string, asked []string) (*Answer, error) {
	members, header, err := get[[]etcddir.Peer](ctx, s.AsPeer, url+"/members", "")
	if header.Get(EmptyHeader) != "" {
		return &Answer{URL: url, Empty: true}, nil
	} else if err != nil {
		return nil, err
	}
	members = s.Recognize(ctx, members, asked...)
	answer := &Answer{URL: url, ClusterID: header.Get("X-Etcd-Cluster-Id"), Members: members}
	i := slices.IndexFunc(members, func(p etcddir.Peer) bool { return p.Started() && p.At([]string{url}) })
	if answer.ClusterID == "" {
		return nil, errors.New("it is no etcd")
	} else if i < 0 {
		return answer, nil
	}
	raft, err := s.RaftOf(ctx, members[i].MemberID(), ClientURLsOf(members[i]))
	if answer.NoRaft = err; raft.State == "StateLeader" {
		answer.Leader = &raft.Leader
	}
	return answer, nil
}

// RevisionOf asks a peer port, which answers even while its member waits for a quorum. The member
// hashes its keys for that, so this is for a rare question. It returns 0 if there is no answer.
func (s Settings) RevisionOf(ctx context.Context, url string) int64 {
	ctx, stop := context.WithTimeout(ctx, 30*time.Second)
	defer stop()
	reply, _, _ := get[struct{ Header struct{ Revision int64 } }](ctx, s.AsPeer, url+"/members/hashkv", "{}")
	return reply.Header.Revision
}
