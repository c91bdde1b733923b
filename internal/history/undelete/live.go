package undelete

import (
	"context"
	"fmt"
	"slices"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/words"
)

// Live is the cluster that gets the keys.
type Live struct{ *cluster.Client }

const answerWithin = 15 * time.Second

func (l Live) commit(ctx context.Context, ops []clientv3.Op) (*clientv3.TxnResponse, error) {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	reply, err := l.Txn(clientv3.WithRequireLeader(ctx)).Then(ops...).Commit()
	return reply, l.failure(err)
}

func (l Live) failure(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("this member does not serve: %w", l.Explain(err))
}

func (l Live) header(ctx context.Context) (clusterID string, revision int64, _ error) {
	reply, err := l.commit(ctx, []clientv3.Op{clientv3.OpGet("health", clientv3.WithCountOnly())})
	if err != nil {
		return "", 0, err
	}
	return fmt.Sprintf("%x", reply.Header.ClusterId), reply.Header.Revision, nil
}

func (l Live) get(ctx context.Context, key string) (value []byte, exists bool, _ error) {
	reply, err := l.commit(ctx, []clientv3.Op{clientv3.OpGet(key)})
	if err != nil || len(reply.Responses[0].GetResponseRange().Kvs) == 0 {
		return nil, false, err
	}
	return reply.Responses[0].GetResponseRange().Kvs[0].Value, true, nil
}

// present has the keys that exist.
func (l Live) present(ctx context.Context, versions []*version) (map[string]bool, error) {
	found := map[string]bool{}
	for part := range slices.Chunk(versions, batchKeys) {
		var ops []clientv3.Op
		for _, v := range part {
			ops = append(ops, clientv3.OpGet(v.key, clientv3.WithCountOnly()))
		}
		reply, err := l.commit(ctx, ops)
		if err != nil {
			return nil, err
		}
		for i, r := range reply.Responses {
			if r.GetResponseRange().Count > 0 {
				found[part[i].key] = true
			}
		}
	}
	return found, nil
}

func (l Live) leaseLives(ctx context.Context, lease int64) (bool, error) {
	ctx, stop := context.WithTimeout(ctx, answerWithin)
	defer stop()
	ttl, err := l.GrantedTTL(ctx, lease)
	return ttl > 0, l.failure(err)
}

// Result is what has been done. The keys are quoted as a plan's.
type Result struct {
	PutBack []string `json:"putBack"`
	// Existed had been made by someone else meanwhile, and DeletedAgain were gone again a moment later.
	Existed      []string `json:"existed,omitempty"`
	DeletedAgain []string `json:"deletedAgain,omitempty"`
}

// How long Kubernetes' controllers get to see a wave, and to show what they make of all.
const betweenWaves, settleFor = 2 * time.Second, 3 * time.Second

// Apply can be interrupted, and a new plan then has the rest.
func (p *Plan) Apply(ctx context.Context, l Live, progress func(step string, done, total int64)) (Result, error) {
	result, written := Result{PutBack: []string{}}, []*version(nil)
	for i, wave := range p.waves {
		if i > 0 {
			retry.Sleep(ctx, betweenWaves)
		}
		for _, batch := range batches(wave) {
			reply, err := l.commit(ctx, putsIfAbsent(batch))
			if err != nil {
				return result, fmt.Errorf("%w. %d of the %d keys were put back; for the rest, run this again", err, len(written), len(p.Keys))
			}
			for j, r := range reply.Responses {
				if r.GetResponseTxn().Succeeded {
					written = append(written, batch[j])
					result.PutBack = append(result.PutBack, words.Plain(batch[j].key))
				} else {
					result.Existed = append(result.Existed, words.Plain(batch[j].key))
				}
			}
			if len(p.Keys) > 10*batchKeys {
				progress("putting back", int64(len(written)+len(result.Existed)), int64(len(p.Keys)))
			}
		}
	}
	if !p.isK8s {
		return result, nil
	}
	retry.Sleep(ctx, settleFor)
	present, err := l.present(ctx, written)
	for _, v := range written {
		if err == nil && !present[v.key] {
			result.DeletedAgain = append(result.DeletedAgain, words.Plain(v.key))
		}
	}
	return result, err
}

func putsIfAbsent(batch []*version) (ops []clientv3.Op) {
	for _, v := range batch {
		isAbsent := clientv3.Compare(clientv3.CreateRevision(v.key), "=", 0)
		put := clientv3.OpPut(v.key, string(v.value), clientv3.WithLease(clientv3.LeaseID(v.lease)))
		ops = append(ops, clientv3.OpTxn([]clientv3.Cmp{isAbsent}, []clientv3.Op{put}, nil))
	}
	return ops
}
