package cluster

import (
	"context"
	"errors"

	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/mountgate/mountgate/internal/etcd"
)

// Making room in a member's database.

// Compact drops the revisions before this one on every member, and returns once the member at url has finished with that.
func Compact(ctx context.Context, s etcd.Settings, url string, revision int64) error {
	return withClient(s, url, func(c *Client) error {
		_, err := c.Compact(ctx, revision, clientv3.WithCompactPhysical())
		if errors.Is(err, rpctypes.ErrCompacted) { // which it says only after the same wait
			return nil
		}
		return err
	})
}

// Defragment has the member at url write its database anew. It serves nothing meanwhile.
func Defragment(ctx context.Context, s etcd.Settings, url string) error {
	return withClient(s, url, func(c *Client) error {
		_, err := c.Defragment(ctx, url)
		return err
	})
}

// DisarmNoSpace ends that alarm, whichever member it names.
func (v Voters) DisarmNoSpace(ctx context.Context) error {
	return v.change(ctx, func(ctx context.Context, c *Client) error {
		alarms, err := c.AlarmList(ctx)
		if err != nil {
			return err
		}
		for _, alarm := range alarms.Alarms {
			if alarm.Alarm != etcdserverpb.AlarmType_NOSPACE {
				continue
			} else if _, err := c.AlarmDisarm(ctx, (*clientv3.AlarmMember)(alarm)); err != nil {
				return err
			}
		}
		return nil
	})
}
