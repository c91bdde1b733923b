package run

import (
	"context"
	"os"
	"path/filepath"
	"strings"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
)

// site is the gate.Site and the procedure.Site of an etcd that this process is about to become. It needs no privilege.
type site struct {
	settings etcd.Settings
	onLoss   record.OnLoss
	record   *sharedRecord
	peers    gate.PeerCache
	// joins is zero unless etcd must be set to join.
	joins etcd.Roster
}

func (c Command) site() (*site, error) {
	dir, _ := os.Getwd() // only a relative path needs it, and is then refused
	s, err := etcd.FromCommand(c.Argv, os.Environ(), dir)
	s.Client, s.Program = c.Client, c.Argv[0]
	shared := &sharedRecord{own: ownRecord{dataDir: s.DataDir.Host}, dirs: gate.DirsAt(s.DataDir.Host, s.WALDir.Host)}
	return &site{settings: s, onLoss: c.OnLoss, record: shared}, err
}

func (s *site) Name() string                 { return s.settings.Name }
func (s *site) Record() record.Store         { return s.record }
func (s *site) Dirs(record.Record) gate.Dirs { return s.record.dirs }

func (s *site) Etcd(record.Record) gate.Etcd {
	settings := s.settings
	settings.PeerURLs = settings.OwnPeerURLs()
	e := gate.Etcd{Settings: settings, Peers: &s.peers, OnLoss: s.onLoss, Wrapped: true}
	if s.record.silence != nil {
		e.RecordAway = "the node's driver, which may have seen one here,"
	}
	return e
}

// ownDir lies in etcd's data directory. It is made only after a loss, or by the node's driver.
func (s *site) ownDir() string { return filepath.Join(s.settings.DataDir.Host, channel.Dir) }

func (s *site) Cures(record.Record) verdict.Cures {
	c := verdict.Cures{Rejoin: "mountgate run --on-loss rejoin", Restore: "etcdutl snapshot restore", PutBack: "while etcd is stopped", Accept: "rm -r " + words.Quote(s.ownDir())}
	if s.record.reply.ID != "" {
		c.Accept = words.Plain(s.record.reply.Accept)
	}
	return c
}

// member is for a rejoin.
func (s *site) member(r record.Record, lost bool) procedure.Member {
	m := procedure.Member{
		Name: s.Name(), Site: s, Record: s.record, Settings: s.settings, Data: new(procedure.DirAt(filepath.Join(s.settings.DataDir.Host, "member"))),
		Recovery: r.Recovery, Known: r.Known(), Lost: lost, Suspect: lost, Dialog: dialog.Unattended(say), Time: procedure.TimeInNames(),
		HowToRestore: "restore a snapshot on every member before any starts",
		HowToReadmit: "add it with etcdctl member add --learner, and give it an empty directory",
		HowToRepeat:  "run: " + s.Cures(r).Accept,
	}
	if s.settings.WALDir.Host != "" {
		m.WAL = new(procedure.DirAt(s.settings.WALDir.Host))
	}
	m.Dialog.Conclude = func(lines ...string) { say(strings.Join(lines, " ")) }
	return m
}

// Change needs no thaw: the driver has done that, for a rejoin that is on record.
func (s *site) Change(ctx context.Context, _ *procedure.Dir, steps ...procedure.Action) error {
	return procedure.RunAll(ctx, steps...)
}

func (s *site) Remark(ctx context.Context, change func(*record.Mark, etcddir.Place)) error {
	return record.Update(ctx, s.record, func(r *record.Record) { change(&r.Mark, s.record.dirs.Place) })
}

func (s *site) Join(_ context.Context, roster etcd.Roster) error {
	s.joins = roster
	return nil
}

// No etcd runs before this process has become it, and a pod has no disk to format.
func (*site) Format(context.Context) error                           { return nil }
func (*site) Runs() bool                                             { return false }
func (*site) Stop(context.Context) error                             { return nil }
func (*site) CanJoin(etcd.Roster) error                              { return nil }
func (*site) Joined(context.Context) error                           { return nil }
func (*site) Ready(context.Context, bool) error                      { return nil }
func (*site) Start(_ context.Context, failure error) (string, error) { return "", failure }
