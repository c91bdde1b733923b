package history

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/mvcc"
	"go.etcd.io/etcd/server/v3/storage/schema"
	"go.uber.org/zap"

	"github.com/mountgate/mountgate/internal/history/replay"
	"github.com/mountgate/mountgate/internal/moment/summary"
	. "github.com/mountgate/mountgate/tests/testbed"
)

var (
	seed  = flag.Uint64("seed", 1, "that of the random steps")
	steps = flag.Int("steps", 45, "how many random steps each etcd gets")
)

// model is a cluster, and what etcd itself has said of each of its revisions.
type model struct {
	t      *testing.T
	random *rand.Rand
	nodes  []node
	client *clientv3.Client

	states map[int64][]*mvccpb.KeyValue
	// hashes are by revision, and then by compaction.
	hashes map[[2]int64]uint32
	last   int64
	// ttls has every lease, and open those that have not been revoked.
	ttls map[int64]int64
	open []clientv3.LeaseID
}

func clientOf(t T, urls ...string) *clientv3.Client {
	c := must[*clientv3.Client](t)(clientv3.New(clientv3.Config{Endpoints: urls, Logger: zap.NewNop()}))
	t.Cleanup(func() { _ = c.Close() })
	return c
}

// try ignores an error: whatever has come of a step, observe sees it.
func (m *model) try(do func(context.Context) error) error {
	ctx, stop := context.WithTimeout(m.t.Context(), 3*time.Second)
	defer stop()
	return do(ctx)
}

func (m *model) key() string { return fmt.Sprintf("k/%d/%d", m.random.IntN(3), m.random.IntN(5)) }

func (m *model) put() clientv3.Op {
	var options []clientv3.OpOption
	if len(m.open) > 0 && m.random.IntN(3) == 0 {
		options = append(options, clientv3.WithLease(m.open[m.random.IntN(len(m.open))]))
	}
	return clientv3.OpPut(m.key(), strings.Repeat(fmt.Sprint(m.random.Int(), "\x00\xff"), m.random.IntN(40)), options...)
}

func (m *model) do(ops ...clientv3.Op) {
	_ = m.try(func(ctx context.Context) error {
		_, err := m.client.Txn(ctx).Then(ops...).Commit()
		return err
	})
}

func (m *model) step() {
	n := m.nodes[m.random.IntN(len(m.nodes))]
	switch roll := m.random.IntN(100); {
	case roll < 35:
		m.do(m.put())
	case roll < 50:
		m.do(m.put(), clientv3.OpDelete(m.key()), m.put(), clientv3.OpTxn(nil, []clientv3.Op{m.put()}, nil))
	case roll < 58:
		m.do(clientv3.OpDelete(m.key()[:2+m.random.IntN(3)], clientv3.WithPrefix()))
	case roll < 67:
		_ = m.try(m.grant)
	case roll < 72 && len(m.open) > 0:
		_ = m.try(m.revoke)
	case roll < 80:
		_ = m.try(func(ctx context.Context) error {
			_, err := m.client.Compact(ctx, m.last-m.random.Int64N(3), clientv3.WithCompactPhysical())
			return err
		})
	case roll < 85:
		m.elect(n)
	case roll < 90:
		Must(m.t, syscallKill(n.Kubelet.Pid()))
		Eventually(m.t, "a new etcd", func() error { return n.Put("key", "again") })
	case roll < 95:
		n.Kill()
		m.do(m.put())
		n.Start()
	default:
		n.Try("backup", "etcd-main")
	}
	Eventually(m.t, "the new revisions", func() error { return m.try(m.observe) })
	time.Sleep(time.Duration(m.random.IntN(120)) * time.Millisecond) // so that the files are cut in many places
}

func syscallKill(pid int) error {
	p, err := os.FindProcess(pid)
	if err != nil || pid == 0 {
		return err
	}
	return p.Kill()
}

func (m *model) grant(ctx context.Context) error {
	granted, err := m.client.Grant(ctx, 3000+m.random.Int64N(1000))
	if err == nil {
		m.ttls[int64(granted.ID)], m.open = granted.TTL, append(m.open, granted.ID)
		m.do(clientv3.OpPut(m.key(), "leased", clientv3.WithLease(granted.ID)))
	}
	return err
}

func (m *model) revoke(ctx context.Context) error {
	id := m.open[0]
	m.open = m.open[1:]
	_, err := m.client.Revoke(ctx, id)
	return err
}

func (m *model) elect(n node) {
	to := n.Standing(m.t).Header.MemberID
	for _, from := range m.nodes {
		_ = m.try(func(ctx context.Context) error {
			_, err := clientOf(m.t, from.URL).MoveLeader(ctx, to)
			return err
		})
	}
}

func (m *model) observe(ctx context.Context) error {
	now, err := m.client.Get(ctx, "key")
	for err == nil && m.last < now.Header.Revision {
		var all *clientv3.GetResponse
		if all, err = m.client.Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithRev(m.last+1)); err == nil {
			m.last++
			m.states[m.last] = all.Kvs
		}
	}
	if err != nil {
		return err
	}
	if hash, err := m.client.HashKV(ctx, m.nodes[0].URL, m.last); err == nil {
		m.hashes[[2]int64{m.last, hash.CompactRevision}] = hash.Hash
	}
	return nil
}

// compare opens an export with etcd's own store. It reports whether a hash could be compared too.
func (m *model) compare(path string, revision int64) (hashed bool) {
	t := m.t
	t.Helper()
	Must(t, os.Truncate(path, must[os.FileInfo](t)(os.Stat(path)).Size()-32))
	be := backend.NewDefaultBackend(zap.NewNop(), path, backend.WithMmapSize(1<<20))
	defer func() { Must(t, be.Close()) }()
	kv := mvcc.NewStore(zap.NewNop(), be, &lease.FakeLessor{}, mvcc.StoreConfig{})
	defer func() { Must(t, kv.Close()) }()
	got := must[*mvcc.RangeResult](t)(kv.Range(t.Context(), []byte{0}, []byte{}, mvcc.RangeOptions{}))
	Equal(t, "the revision", got.Rev, revision)
	Equal(t, fmt.Sprint("the keys at ", revision), len(got.KVs), len(m.states[revision]))
	be.ReadTx().RLock()
	leases := schema.MustUnsafeGetAllLeases(be.ReadTx())
	be.ReadTx().RUnlock()
	ttls := map[int64]int64{}
	for _, l := range leases {
		ttls[l.ID] = l.TTL
	}
	for i, want := range m.states[revision] {
		Equal(t, fmt.Sprint("a key at ", revision), got.KVs[i].String(), want.String())
		hasEnded := !slices.Contains(m.open, clientv3.LeaseID(want.Lease)) && ttls[want.Lease] == 60
		if want.Lease != 0 && !hasEnded {
			Equal(t, fmt.Sprint("the TTL of a lease at ", revision), ttls[want.Lease], m.ttls[want.Lease])
		}
	}
	hash, _, err := kv.HashStorage().HashByRev(0)
	Must(t, err)
	want, hashed := m.hashes[[2]int64{revision, hash.CompactRevision}]
	if hashed {
		Equal(t, fmt.Sprint("the hash at ", revision), hash.Hash, want)
	}
	return hashed
}

// check restores each revision that a store offers.
func (m *model) check(name string, from []string) {
	t, restored, hashed, dir := m.t, 0, 0, Dir(m.t)
	all := must[[]summary.Timeline](t)(timelines(from))
	for _, timeline := range all {
		for _, span := range timeline.Spans {
			for revision := span.First; revision <= span.Last; revision++ {
				path := fmt.Sprint(dir, "/", restored, ".db")
				must[string](t)(mountgate(with(from, "history", "export", "--timeline", timeline.ID, "--at", fmt.Sprint(revision), "--out", path)...))
				if restored++; m.compare(path, revision) {
					hashed++
				}
			}
		}
	}
	t.Logf("%s: %d of %d revisions restored, %d with etcd's hash, from %d timelines; the newest has %d gaps", name, restored, len(m.states), hashed, len(all), all[len(all)-1].Gaps())
	Equal(t, "the timelines of "+name, len(all), 1)
	Equal(t, "some hash of "+name+" was compared", hashed > 0, true)
	Equal(t, "most revisions of "+name+" are offered", restored > len(m.states)/3, true)
}

func TestEveryRevisionThatIsOfferedRestoresExactly(t *testing.T) {
	t.Parallel()
	for i, version := range []string{"3.5", "3.6", "3.7"} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			bucket := NewBucket(t)
			_, nodes := cluster(t, QuorumOptions{Version: version}, bucket)
			m := &model{
				t: t, random: rand.New(rand.NewPCG(*seed, uint64(i))), nodes: nodes, client: clientOf(t, nodes[0].URL, nodes[1].URL, nodes[2].URL),
				states: map[int64][]*mvccpb.KeyValue{}, hashes: map[[2]int64]uint32{}, ttls: map[int64]int64{},
			}
			Must(t, m.try(m.observe))
			untilProved(t, bucket.From())
			for range *steps {
				m.step()
			}
			for _, n := range nodes {
				n.untilKept()
			}
			nodes[0].untilIn(bucket.From())
			Must(t, m.try(m.observe))
			m.check("the bucket", bucket.From())
			m.check("a directory", nodes[m.random.IntN(3)].own())
			for _, from := range [][]string{bucket.From(), nodes[0].own(), nodes[1].own(), nodes[2].own()} {
				verified := must[struct{ Timelines []replay.Verified }](t)(decoded[struct{ Timelines []replay.Verified }](with(from, "history", "verify")...))
				Equal(t, "the revision that verify has restored", verified.Timelines[0].Restored, m.last)
			}
			for _, n := range nodes {
				Equal(t, "a failed trial on "+n.Name, Warns(n.Status(), "HistoryTrialFailed"), false)
			}
		})
	}
}
