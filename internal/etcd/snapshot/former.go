package snapshot

import (
	"encoding/binary"
	"errors"
	"fmt"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/server/v3/lease/leasepb"

	"github.com/mountgate/mountgate/internal/etcd"
)

// NoteFormer gives the member that Build has made in dataDir the leases that etcd.HasReplaced asks for. It can be repeated.
func NoteFormer(dataDir string, ids []string) error {
	const century = 100 * 365 * 24 * 60 * 60
	db, err := bolt.Open(databaseIn(dataDir), 0o600, &bolt.Options{Timeout: time.Second, NoFreelistSync: true}) // as etcd opens it
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		leases, err := tx.CreateBucketIfNotExists([]byte("lease"))
		for _, id := range ids {
			lease := leasepb.Lease{ID: etcd.FormerLease(id), TTL: century}
			if value, _ := lease.Marshal(); err == nil && id != "" {
				err = leases.Put(binary.BigEndian.AppendUint64(nil, uint64(lease.ID)), value)
			}
		}
		return err
	})
	if err = errors.Join(err, db.Close()); err != nil {
		return fmt.Errorf("note which cluster the restore replaces: %w", err)
	}
	return nil
}
