package replay

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"io"
	"os"
	"slices"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/lease/leasepb"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/history"
)

// database is a new one of etcd's, which is written from its first revision to its last.
type database struct {
	file *os.File
	db   *bolt.DB
	tx   *bolt.Tx
	keys *bolt.Bucket
	// pending has the values of tx, which keeps no copy of its own.
	pending []byte
	// writes counts those of tx.
	writes int
}

// How much one transaction takes, which is most of the memory that a replay needs.
const batchBytes, batchWrites = 4 << 20, 20_000

var leaseBucket, metaBucket = []byte("lease"), []byte("meta")

// endedLeaseTTL is the seconds that a lease gets which had ended before its own could be asked for.
const endedLeaseTTL = 60

// newDatabase takes over all of a snapshot but its writes: members, users, roles, leases and alarms.
func newDatabase(file *os.File, base *history.Base, compacted int64) (*database, error) {
	db, err := bolt.Open(history.PathOf(file), 0o600, &bolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true, InitialMmapSize: 1 << 30})
	if err != nil {
		return nil, err
	}
	d := &database{file: file, db: db, pending: make([]byte, 0, batchBytes)}
	err = db.Update(func(tx *bolt.Tx) error {
		err := base.Tx.ForEach(func(name []byte, from *bolt.Bucket) error {
			to, err := tx.CreateBucket(name)
			if err != nil || slices.Equal(name, history.KeyBucket) {
				return err
			}
			return from.ForEach(to.Put)
		})
		if err != nil || compacted == 0 {
			return err
		}
		meta, revision := tx.Bucket(metaBucket), etcddir.WriteKey(compacted, 0, false)
		return errors.Join(meta.Put([]byte("scheduledCompactRev"), revision), meta.Put([]byte("finishedCompactRev"), revision))
	})
	if err == nil {
		err = d.begin()
	}
	if err != nil {
		d.close()
		return nil, err
	}
	return d, nil
}

func (d *database) begin() (err error) {
	if d.tx, err = d.db.Begin(true); err == nil {
		d.keys, d.pending, d.writes = d.tx.Bucket(history.KeyBucket), d.pending[:0], 0
		d.keys.FillPercent = 1 // nothing is ever put in between
	}
	return err
}

func (d *database) add(w *history.Write) error {
	if len(d.pending)+len(w.Stored) > batchBytes || d.writes == batchWrites {
		if err := d.tx.Commit(); err != nil {
			return err
		} else if err := d.begin(); err != nil {
			return err
		}
	}
	d.pending, d.writes = append(d.pending, w.Stored...), d.writes+1
	return d.keys.Put(etcddir.WriteKey(w.Number, w.Sub, w.Deleted), d.pending[len(d.pending)-len(w.Stored):])
}

// grant gives a key its lease, without which it would never expire.
func (d *database) grant(id, ttl int64) error {
	leases, err := d.tx.CreateBucketIfNotExists(leaseBucket)
	key := binary.BigEndian.AppendUint64(nil, uint64(id))
	if err != nil || ttl == 0 && leases.Get(key) != nil {
		return err
	}
	lease, _ := (&leasepb.Lease{ID: id, TTL: cmp.Or(ttl, endedLeaseTTL)}).Marshal()
	return leases.Put(key, lease)
}

func (d *database) close() {
	if d.tx != nil {
		_ = d.tx.Rollback() // it may be committed
	}
	d.db.Close()
}

// finish makes a snapshot of it, by adding its checksum, and returns its size.
func (d *database) finish() (size int64, _ error) {
	if err := d.tx.Commit(); err != nil {
		return 0, err
	}
	extent, err := etcddir.ExtentOf(d.file)
	if err != nil {
		return 0, err
	} else if err := d.file.Truncate(extent.Size); err != nil {
		return 0, err
	}
	sum := sha256.New()
	if _, err := io.CopyBuffer(sum, io.NewSectionReader(d.file, 0, extent.Size), d.pending[:256<<10]); err != nil {
		return 0, err
	}
	_, err = d.file.WriteAt(sum.Sum(nil), extent.Size)
	return extent.Size + sha256.Size, err
}
