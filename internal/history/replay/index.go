// Package replay writes a snapshot and the changes after it straight into a new database file.
// Through a live etcd that would be slow, give other revisions, and let leases expire on the way.
package replay

import (
	"context"
	"fmt"
	"hash/crc32"
	"hash/maphash"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/history"
)

// source visits the same writes each time, in etcd's order.
type source func(step string, visit func(*history.Write) error) error

// sourceOf is a snapshot, and the changes from there up to a revision.
func sourceOf(ctx context.Context, r *history.Reader, t history.Timeline, base *history.Base, last int64) source {
	return func(step string, visit func(*history.Write) error) error {
		if err := base.Walk(ctx, visit); err != nil {
			return err
		}
		return r.Walk(ctx, t, base.Position, last, r.Showing(step, base.Position.Revision, last, visit))
	}
}

// keyID stands for a key, so that memory does not grow with the keys' length.
type keyID [2]uint64

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

func idOf(w *history.Write) keyID {
	return keyID{maphash.Bytes(seeds[0], w.KV.Key), maphash.Bytes(seeds[1], w.KV.Key)}
}

// liveKey is a key's last put. place counts the writes of the source.
type liveKey struct{ place, created, version int64 }

// index is what a first reading of a source shows. It takes some 60 bytes for each key, and a bit for each write.
type index struct {
	live map[keyID]liveKey
	// dropped has a bit for each write that a compaction takes away.
	dropped []uint64
	// keys leaves out the empty one with which a restore raises the revision.
	keys int
}

// indexOf also checks that each write after the revision since follows from its key's last.
func indexOf(writes source, since, compacted int64) (*index, error) {
	x, place := &index{live: map[keyID]liveKey{}}, int64(-1)
	err := writes("checking the changes", func(w *history.Write) error {
		if place++; place%64 == 0 {
			x.dropped = append(x.dropped, 0)
		}
		id := idOf(w)
		before, exists := x.live[id]
		if w.Number > since && !follows(w, before) {
			return fmt.Errorf("revision %d does not follow from those before it: a write is missing, or is of another history. Try another store, with --from, or a moment before that", w.Number)
		}
		if exists && w.Number <= compacted {
			x.drop(before.place)
		}
		if !w.Deleted {
			x.live[id] = liveKey{place, w.KV.CreateRevision, w.KV.Version}
			return nil
		}
		// A delete at the very revision stays, as in etcd: it may be all that shows that revision.
		if delete(x.live, id); w.Number < compacted {
			x.drop(place)
		}
		return nil
	})
	if _, raised := x.live[idOf(&history.Write{})]; raised {
		x.keys--
	}
	x.keys += len(x.live)
	return x, err
}

// follows is given a zero liveKey for one that does not exist.
func follows(w *history.Write, before liveKey) bool {
	switch {
	case w.Deleted:
		return before.version > 0
	case before.version == 0:
		return w.KV.Version == 1 && w.KV.CreateRevision == w.Number
	}
	return w.KV.Version == before.version+1 && w.KV.CreateRevision == before.created
}

func (x *index) drop(place int64) { x.dropped[place/64] |= 1 << (place % 64) }

// walk reads the source again, and visits what the compaction leaves.
func (x *index) walk(writes source, step string, visit func(w *history.Write, isLive bool) error) error {
	place := int64(-1)
	return writes(step, func(w *history.Write) error {
		if place++; place/64 >= int64(len(x.dropped)) {
			return fmt.Errorf("revision %d has changed while it was being read", w.Number)
		} else if x.dropped[place/64]&(1<<(place%64)) != 0 {
			return nil
		}
		last, exists := x.live[idOf(w)]
		return visit(w, exists && last.place == place)
	})
}

// compare computes etcd's HashKV of a source that ends at the checksum's revision.
func compare(writes source, since int64, want history.Checksum) error {
	x, err := indexOf(writes, since, want.Compacted)
	if err != nil {
		return err
	}
	hash := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	_, _ = hash.Write(history.KeyBucket)
	err = x.walk(writes, "hashing", func(w *history.Write, isLive bool) error {
		if isLive || w.Number > want.Compacted {
			_, _ = hash.Write(etcddir.WriteKey(w.Number, w.Sub, w.Deleted))
			_, _ = hash.Write(w.Stored)
		}
		return nil
	})
	// With no key left, etcd also hashes whatever its compaction has yet to delete.
	isDefined := len(x.live) > 0 || want.Compacted == 0
	if err == nil && (x.keys != want.Keys || isDefined && hash.Sum32() != want.Hash) {
		return fmt.Errorf("revision %d replays to %d keys with the hash %d, but etcd had %d keys with the hash %d", want.Revision, x.keys, hash.Sum32(), want.Keys, want.Hash)
	}
	return err
}
