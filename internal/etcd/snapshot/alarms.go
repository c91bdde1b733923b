package snapshot

import (
	"errors"
	"fmt"
	"slices"
	"time"

	bolt "go.etcd.io/bbolt"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// etcd keeps its alarms in its database. A restored one names a member that no longer exists, and stops every write.

var alarmBucket = []byte("alarm")

// alarmsIn returns the kinds of alarm in a database that has been read through, so that bbolt can trust its pages.
func alarmsIn(path string) (kinds []string, _ error) {
	db, err := bolt.Open(path, 0o600, &bolt.Options{ReadOnly: true, Timeout: time.Second})
	if err != nil {
		return nil, err
	}
	defer db.Close()
	err = db.View(func(tx *bolt.Tx) error {
		if tx.Bucket(alarmBucket) == nil {
			return nil
		}
		return tx.Bucket(alarmBucket).ForEach(func(key, _ []byte) error {
			var alarm etcdserverpb.AlarmMember
			err := alarm.Unmarshal(key)
			kinds = append(kinds, alarm.Alarm.String())
			return err
		})
	})
	return slices.Compact(slices.Sorted(slices.Values(kinds))), err
}

// DropAlarms takes every alarm out of the member that Build has made in dataDir. It can be repeated.
func DropAlarms(dataDir string) error {
	path := databaseIn(dataDir)
	if kinds, err := alarmsIn(path); err != nil || len(kinds) == 0 {
		return err
	}
	db, err := bolt.Open(path, 0o600, &bolt.Options{Timeout: time.Second, NoFreelistSync: true}) // as etcd opens it
	if err != nil {
		return err
	}
	err = db.Update(func(tx *bolt.Tx) error {
		if err := tx.DeleteBucket(alarmBucket); err != nil {
			return err
		}
		_, err := tx.CreateBucket(alarmBucket)
		return err
	})
	if err = errors.Join(err, db.Close()); err != nil {
		return fmt.Errorf("drop the snapshot's alarms: %w", err)
	}
	return nil
}
