package run

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"time"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/words"
)

// A pod has no place off its volume. So run keeps the record with the node's driver, if there is one, and a copy on the volume.

// ownRecord is the one on the volume. While all is well it is an attribute of the data directory, which a wipe of the
// contents leaves. A loss is kept in a file alone, so that deleting that ends the hold.
type ownRecord struct {
	dataDir string
	// last outlives a disk that takes no write.
	last *record.Record
}

func (o *ownRecord) files() state.Store[record.Record, *record.Record] {
	return state.Store[record.Record, *record.Record]{Dir: filepath.Join(o.dataDir, channel.Dir)}
}

const recordID = "member"

func (o *ownRecord) Load(context.Context) (record.Record, error) {
	if o.last != nil {
		return *o.last, nil
	}
	file, err := o.files().Load(recordID)
	if errors.Is(err, fs.ErrNotExist) {
		*file, _, err = record.LoadRunFormat1(o.files().Dir)
	}
	switch {
	case errors.Is(err, state.ErrNewer):
		return record.Record{}, err
	case errors.Is(err, fs.ErrNotExist):
		*file = record.Record{}
		_ = json.Unmarshal(channel.Note(o.dataDir), file) // there may be none, and some filesystems cannot keep one
	case err != nil: // only a loss makes a file
		*file = record.Record{Mark: record.Mark{Member: &record.Member{}, Lost: true}}
	}
	return *file, nil
}

func (o *ownRecord) Change(ctx context.Context, change func(*record.Record) error) error {
	r, err := o.Load(ctx)
	if err != nil {
		return err
	} else if err := change(&r); err != nil {
		return err
	}
	return o.save(r)
}

func (o *ownRecord) save(r record.Record) (err error) {
	// A mark here would be rolled back with the member, and would hold one that is restored by hand.
	if !r.Lost && r.Member != nil {
		r.Mark = record.Mark{Member: &record.Member{PeerURLs: r.Member.PeerURLs}, Invited: r.Invited, Accepted: r.Accepted, Starts: r.Starts}
	}
	note := record.Record{Mark: r.Mark}
	if r.Lost {
		note.Mark = record.Mark{Starts: r.Starts}
	}
	if r.ID, o.last = recordID, &r; r.Lost || !reflect.DeepEqual(r.Recovery, record.Recovery{}) {
		err = o.files().Save(&r)
	} else {
		err = o.files().Delete(recordID)
	}
	if err != nil {
		return err
	}
	o.last = nil
	if text, _ := json.Marshal(note); os.MkdirAll(o.dataDir, 0o700) == nil {
		_ = channel.Announce(o.dataDir, text)
	}
	_, format1, _ := record.LoadRunFormat1(o.files().Dir)
	return durable.Remove(format1)
}

// A driver that is being upgraded delays a start by this much, after which run goes by its own record.
const driverWithin, silentDriverWithin = 10 * time.Second, time.Second

// sharedRecord is the driver's, with what only run's own has. With no driver, it is run's own.
type sharedRecord struct {
	own  ownRecord
	dirs gate.Dirs
	// reply is the driver's last, and is zero if there is none. silence is why it has not answered.
	reply   channel.Reply
	silence error
}

func (s *sharedRecord) ask(ctx context.Context, request channel.Request) {
	data := filepath.Join("/", s.dirs.Data)
	top, within := channel.Find(data), driverWithin
	if top == "" {
		return
	} else if s.silence != nil {
		within = silentDriverWithin
	}
	request.Place.Data, _ = kmount.Below(top, data)
	request.Place.WAL, _ = kmount.Below(top, filepath.Join("/", s.dirs.WAL))
	reply, silence := channel.Ask(ctx, top, request, within)
	if silence != nil && s.silence == nil && ctx.Err() == nil {
		say(words.OneLine(silence) + ", so its record of the member does not count.")
	}
	s.reply, s.silence = reply, silence
}

func (s *sharedRecord) Load(ctx context.Context) (record.Record, error) {
	s.ask(ctx, channel.Request{})
	return s.merged(ctx)
}

// merged adds what the driver may have missed: it was away, or the volume comes from another node.
func (s *sharedRecord) merged(ctx context.Context) (record.Record, error) {
	own, err := s.own.Load(ctx)
	if s.reply.ID == "" || err != nil {
		return own, err
	}
	r := record.Record{Mark: s.reply.Mark, Recovery: s.reply.Recovery}
	if r.Starts = own.Starts; r.Accepted != "" {
		return r, nil
	}
	if r.Member = cmp.Or(r.Member, own.Member); own.Known().Acknowledged > r.Known().Acknowledged {
		known := r.Known()
		known.Acknowledged, r.Member = own.Member.Acknowledged, &known
	}
	if own.Recovery.Rejoin.Underway() || own.Recovery.AutoRejoined.After(r.Recovery.AutoRejoined) {
		r.Recovery = own.Recovery
	}
	return r, nil
}

// Change goes by the driver's last reply, and tries again if that is out of date.
func (s *sharedRecord) Change(ctx context.Context, change func(*record.Record) error) error {
	for ctx.Err() == nil {
		r, err := s.merged(ctx)
		if err != nil {
			return err
		} else if err := change(&r); err != nil {
			return err
		}
		request := channel.Request{Recovery: &r.Recovery, Tag: channel.Tag(s.reply.Mark)}
		if channel.Tag(r.Mark) != request.Tag {
			request.Mark = &r.Mark
		}
		if s.reply.ID != "" && (request.Mark != nil || !reflect.DeepEqual(r.Recovery, s.reply.Recovery)) {
			s.ask(ctx, request)
		}
		if s.reply.Unsaved != "" {
			say("the node's driver cannot save its record: " + words.Plain(s.reply.Unsaved))
		}
		if !s.reply.Conflict {
			return s.own.save(r)
		}
		s.reply.Conflict = false
	}
	return ctx.Err()
}
