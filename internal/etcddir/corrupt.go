package etcddir

import (
	"os"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
)

// HasCorruptAlarm reports whether a database records the alarm CORRUPT, of any member.
func HasCorruptAlarm(f *os.File) (bool, error) {
	b, err := openBolt(f)
	if err != nil {
		return false, err
	}
	alarms, err := b.bucket("alarm")
	for key := range alarms {
		if alarm := (etcdserverpb.AlarmMember{}); alarm.Unmarshal([]byte(key)) == nil && alarm.Alarm == etcdserverpb.AlarmType_CORRUPT {
			return true, nil
		}
	}
	return false, err
}
