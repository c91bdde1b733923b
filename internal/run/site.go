package run

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
)

// site is the gate.Site and the procedure.Site of the etcd that this process starts. It needs no privilege.
type site struct {
	program  string
	settings etcd.Settings
	onLoss   record.OnLoss
	record   *sharedRecord
	peers    gate.PeerCache
	// joins is zero unless etcd must be set to join.
	joins etcd.Roster
	// pod is nil unless etcd is a member of a StatefulSet.
	pod *pod
	// etcd is nil unless that runs, or has run, as this process's child.
	etcd *child
}

func (c Command) site() (*site, error) {
	program, err := exec.LookPath(c.Argv[0])
	if err != nil {
		return nil, fmt.Errorf("%w; give etcd's command after --", err)
	}
	dir, _ := os.Getwd() // only a relative path needs it, and is then refused
	s, err := etcd.FromCommand(c.Argv, os.Environ(), dir)
	s.Client, s.Program = c.Client, c.Argv[0]
	shared := &sharedRecord{own: ownRecord{dataDir: s.DataDir.Host}, dirs: gate.DirsAt(s.DataDir.Host, s.WALDir.Host)}
	return &site{program: program, settings: s, onLoss: c.OnLoss, record: shared}, err
}

func (s *site) Name() string { return s.settings.Name }

func (s *site) Record() record.Store { return s.record }

func (s *site) Dirs(record.Record) gate.Dirs { return s.record.dirs }

func (s *site) Etcd(record.Record) gate.Etcd {
	e := gate.Etcd{Settings: s.settings, Peers: &s.peers, OnLoss: s.onLoss, Wrapped: true, FormerCluster: s.record.reply.FormerCluster}
	e.Settings.PeerURLs = s.settings.OwnPeerURLs()
	if s.record.silence != nil {
		e.RecordAway = "the node's driver, which may have seen one here,"
	}
	if s.pod != nil {
		s.pod.addFacts(&e)
	}
	return e
}

// ownDir lies in etcd's data directory. It is made only after a loss, or by the node's driver.
func (s *site) ownDir() string { return filepath.Join(s.settings.DataDir.Host, channel.Dir) }

func (s *site) Cures(record.Record) verdict.Cures {
	c := verdict.Cures{Rejoin: "mountgate run --on-loss rejoin", Restore: "etcdutl snapshot restore", PutBack: "while etcd is stopped", Accept: "rm -r " + words.Quote(s.ownDir())}
	if p := s.pod; p != nil {
		c.Rejoin, c.Restore, c.Accept = p.command("rejoin", s.Name()), p.command("restore", p.Name), p.command("accept", p.Name)
	} else if s.record.reply.ID != "" {
		c.Accept = words.Plain(s.record.reply.Accept)
	}
	return c
}

// tell says a line, and has the node's driver show it as an event of the pod.
func (s *site) tell(ctx context.Context, e channel.Event) {
	if say(e.Message); s.record.reply.ID != "" {
		s.record.ask(ctx, channel.Request{Event: &e})
	}
}

// member is for a procedure, whose last words are an event with this reason.
func (s *site) member(ctx context.Context, r record.Record, lost bool, done string) procedure.Member {
	m := procedure.Member{
		Name: s.Name(), Site: s, Record: s.record, Settings: s.settings, Data: new(procedure.DirAt(filepath.Join(s.settings.DataDir.Host, "member"))),
		Recovery: r.Recovery, Known: r.Known(), Revision: r.Revision, Lost: lost, Suspect: lost, Dialog: dialog.Unattended(say), Time: procedure.TimeInNames(),
		HowToRestore: "restore a snapshot on every member before any starts",
		HowToReadmit: "add it with etcdctl member add --learner, and give it an empty directory",
		HowToRepeat:  "run: " + s.Cures(r).Accept,
		HowToSeeAll:  "run: etcdctl endpoint status --cluster",
	}
	if s.settings.WALDir.Host != "" {
		m.WAL = new(procedure.DirAt(s.settings.WALDir.Host))
	}
	m.Dialog.Conclude = func(lines ...string) { s.tell(ctx, channel.Event{Reason: done, Message: strings.Join(lines, " ")}) }
	if s.pod != nil {
		cures := s.Cures(r)
		m.Settings, m.Backups, m.OthersFollow = s.pod.settings(), s.pod.backups, true
		m.Scratch, m.Data.Device = filepath.Join(s.ownDir(), "restore"+etcddir.Unfinished), paths.DeviceUnder(m.Data.Path())
		m.HowToMakeRoom, m.HowToClean = s.howToMakeRoom(), s.pod.command("clean", s.pod.Name)
		m.HowToSeeAll = "run: " + s.pod.command("status", s.pod.Name)
		m.HowToRestore, m.HowToReadmit, m.HowToRepeat = "run: "+cures.Restore, "run: "+cures.Rejoin, "run: "+cures.Rejoin
	}
	if r.Recovery.Restore.ID != "" {
		m.Unfinished = procedure.RestoreCommand
	}
	return m
}

func (s *site) howToMakeRoom() string {
	return fmt.Sprintf("Old data is never deleted for you. Raise the request of claim %[2]s; or, while the others have a quorum, run: kubectl delete -n %[1]s pvc/%[2]s pod/%[3]s", s.pod.Namespace, s.pod.Claim, s.Name())
}

// Change needs no thaw: the driver has done that, for a procedure that is on record.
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

func (s *site) Runs() bool { return s.etcd.runs() }

func (s *site) Stop(ctx context.Context) error { return s.etcd.stop(ctx, stopGrace) }

// A pod has no disk to format, and the next check starts etcd.

func (*site) Format(context.Context) error                           { return nil }
func (*site) CanJoin(etcd.Roster) error                              { return nil }
func (*site) Joined(context.Context) error                           { return nil }
func (*site) Ready(context.Context, bool) error                      { return nil }
func (*site) Start(_ context.Context, failure error) (string, error) { return "", failure }
