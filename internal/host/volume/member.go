package volume

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/snapshot"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
)

// The member on a host volume.

// site is a volume that is staged, and works.
type site struct {
	volume *Volume
	facts  *Facts
	paused bool
	// settings are zero if they are not known.
	settings etcd.Settings
}

func (s site) Name() string         { return s.facts.Name }
func (s site) Record() record.Store { return s.volume.Record() }

func (s site) Dirs(r record.Record) gate.Dirs {
	return gate.DirsOn(s.facts.Report, s.facts.DataDir, s.settings, r.Known())
}

func (s site) Etcd(record.Record) gate.Etcd {
	v := s.volume
	// To hold an etcd that keeps all its data off the volume would protect nothing.
	isElsewhere := s.settings.DataDir.Host != "" && s.settings.Under(s.facts.DataDir) == "" && len(s.facts.Report.Members) == 0
	return gate.Etcd{
		Settings: s.settings, Peers: v.peers, OnLoss: v.OnLoss, Exempt: isElsewhere, Paused: s.paused,
		ChecksItself: v.Launcher.ChecksEachStart(), NewManifest: v.Launcher.IsNew(),
	}
}

func (s site) Cures(record.Record) verdict.Cures {
	return verdict.Cures{
		Rejoin: words.Command(procedure.RejoinCommand, s.Name()), Restore: words.Command(procedure.RestoreCommand, s.Name()), Accept: words.Command("accept", s.Name()),
		Retire:  words.Command(RetireCommand, s.Name()),
		PutBack: "between mountgate pause and resume", WasReset: s.settings.WasReset(),
	}
}

func (v *Volume) judge(ctx context.Context, rec *state.HostRecord, f *Facts) (err error) {
	settings, _ := v.Etcd(f.Record, f.Running)                  // unknown is an answer
	if v.starting != nil && v.starting.Under(f.DataDir) != "" { // its manifest may have changed since it was started
		v.starting.Client = settings.Client
		settings = *v.starting
	}
	if f.Finding, err = v.Node.Judge(ctx, site{v, f, rec.Paused, settings}); f.RolledForward {
		v.Node.EndRollback(&f.Report)
	}
	// An etcd whose files were deleted under it shows only in the kernel's list of locks.
	if err == nil && f.Holds && !f.Running {
		f.Running, err = etcddir.LockedOn(f.Report.Device)
	}
	return err
}

// remember loads the record, and adds what only the host sees. If that cannot be saved, the next look catches up.
func (v *Volume) remember(ctx context.Context, f *Facts, inService bool) (err error) {
	if f.Record, err = v.Record().Load(ctx); errors.Is(err, state.ErrNewer) {
		return nil // the disk is mounted all the same, so that the verdict says so, and accept can end it
	} else if err != nil {
		return err
	}
	change := func(*record.Record) {} // which still migrates it
	if inService {
		change = v.observe(f)
	}
	change(&f.Record)
	if err := record.Update(ctx, v.Record(), change); err != nil {
		klog.V(1).ErrorS(err, "Cannot save the member's record", "volume", f.Name)
	}
	return nil
}

// observe returns the change that the facts make to a record.
func (v *Volume) observe(f *Facts) func(*record.Record) {
	members := f.Ungated
	if f.Verified {
		members = f.Report.Members
	}
	var running etcd.Settings
	if m := members.Main().Running(); m != nil && m.Holder != 0 {
		running, _ = etcd.FromProcess(m.Holder) // k3s is no etcd
	}
	declared, _ := v.Launcher.Etcd()
	return func(r *record.Record) {
		if running.Source != "" && (f.Verified || f.NotYetOurs()) {
			r.Host.Etcd = running
		}
		switch {
		case f.Verified:
			r.Host.Shown = record.Mapping{Subdir: f.Report.Subdir, DataDir: f.DataDir}
			r.Host.Seals = slices.DeleteFunc(r.Host.Seals, func(path string) bool { return path == f.DataDir })
			if declared.Embedder != "" && len(declared.ClientURLs) > 0 {
				r.Host.Embedded = declared
			}
		case r.Host.Shown == record.Mapping{} && len(f.Report.Targets) > 0: // the first releases did not record it
			r.Host.Shown = record.Mapping{Subdir: f.Report.Subdir, DataDir: f.Report.Targets[0]}
		case r.Member == nil && f.NotYetOurs():
			r.Member = record.WithIDs(MemberInUse(f.Ungated, ""))
		}
	}
}

// MemberInUse returns the one that etcd uses, or nil if there is none or no telling. etcdAt is where its settings put it, or "".
func MemberInUse(all etcddir.Members, etcdAt string) *etcddir.Member {
	main := all.Main()
	if len(main) == 1 {
		return &main[0]
	}
	return cmp.Or(main.Running(), all.At(etcdAt))
}

// Etcd is the one answer to where the volume's etcd keeps its data. It prefers
// the running process, then what would start it, and then how it last ran.
func (v *Volume) Etcd(r record.Record, running bool) (etcd.Settings, error) {
	declared, err := v.Launcher.Etcd()
	last := r.Host.Etcd
	switch {
	case last.Source == "", err == nil && !running:
		return declared, err
	case !running:
		last.Source = "how it last ran"
	}
	last.Client = declared.Client
	return last, nil
}

// Accept lets etcd start on what the volume holds now, and acknowledges the warnings of a loss.
func Accept(_ context.Context, s Situation) (*procedure.Plan, error) {
	if s.Unfinished.Command != "" {
		return nil, s.UnfinishedMove()
	}
	text, err := s.DescribeAccept(s.Report)
	accept := func(ctx context.Context) error { return s.Volume.Node.Accept(ctx, s.Name, s.Finding) }
	return &procedure.Plan{Text: text, Steps: []procedure.Action{accept}, Releases: s.Phase == Released}, err
}

// OwnData returns the files of the volume's member, and the member. It fails unless the gate finds no problem with them.
func (v *Volume) OwnData(ctx context.Context) (*snapshot.Survivor, record.Member, error) {
	rec, err := v.Load()
	f := v.Look(ctx, rec)
	settings, unknown := v.Etcd(f.Record, f.Running)
	if err := cmp.Or(err, f.Unsure, unknown); err != nil {
		return nil, record.Member{}, err
	} else if !f.Verified || f.Verdict != nil || f.Files.Empty() || f.Dirs.Data == "" {
		return nil, record.Member{}, errors.New("its gate does not show a valid member")
	}
	known := f.Next.Known()
	if other := v.Launcher.VolumeOf(settings.WALDir); other != nil && other.Config.Name != v.Config.Name {
		rec, err := other.Load()
		log := other.Look(ctx, rec)
		if known = log.Next.Known(); err != nil || !log.Verified || log.Verdict != nil {
			return nil, known, errors.New("the gate of its WAL does not show a valid one")
		}
	}
	return &snapshot.Survivor{DataDir: filepath.Join(f.DataDir, f.Dirs.Data), WALDir: settings.WALDir.Host}, known, nil
}
