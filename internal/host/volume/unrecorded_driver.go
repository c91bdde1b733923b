package volume

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// mountgate run's side of the channel to the CSI driver.

const (
	// A driver that is being upgraded delays a start by this much, after which run goes by what it sees itself.
	driverWithin, silentDriverWithin = 10 * time.Second, time.Second
	// A verdict is asked for again this often. Anything else is asked for at every look.
	verdictStands = 2 * time.Second
)

// driverWord is the last that the node's driver has said. It is zero if there is no driver.
type driverWord struct {
	channel.Reply
	// silence is why it has not answered.
	silence error

	request channel.Request
	files   string
	at      time.Time
}

// askDriver also tells it whether a new member is on its way.
func (u *Unrecorded) askDriver(ctx context.Context, request channel.Request, found etcddir.Contents) driverWord {
	_, wal := u.dirs()
	last, dataDir := u.driver, kmount.Resolve(u.Settings.DataDir.Host)
	top := channel.Find(dataDir)
	request.Place.Data, _ = kmount.Below(top, dataDir)
	request.Place.WAL, _ = kmount.Below(top, kmount.Resolve(wal))
	switch {
	case top == "":
		return driverWord{}
	case last.Verdict != "" && last.request == request && last.files == found.Signature && time.Since(last.at) < verdictStands:
		return last
	}
	within := driverWithin
	if last.silence != nil {
		within = silentDriverWithin
	}
	reply, silence := channel.Ask(ctx, top, request, within)
	if silence != nil && last.silence == nil && ctx.Err() == nil {
		u.Say(oneLine(silence) + ", so its record of the member does not count.")
	}
	u.driver = driverWord{reply, silence, request, found.Signature, time.Now()}
	return u.driver
}

// isFrozen reports whether a gate on the node keeps etcd off its data directory.
func (u *Unrecorded) isFrozen() bool {
	return errors.Is(unix.Access(nearest(u.Settings.DataDir.Host), unix.W_OK), unix.EPERM)
}

const frozenByTheNode = "the node's gate has frozen the directory, so etcd could not start there. See that the node's mountgate runs, and what it says: mountgate status"
