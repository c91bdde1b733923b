// Package backup takes a member's snapshots, and decides which of them count and which are deleted.
// It takes no lock that the gate needs, and no directory that hangs holds it up for long.
package backup

import (
	"context"
	"path/filepath"
	"slices"
	"sync/atomic"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
)

// Set is the backups of one volume.
type Set struct {
	// Volume is its name, and Identity what tells it from that of any other node.
	Volume, Identity string
	// MemberName is "" while it is not known. The ledger still tells which files are this node's.
	MemberName func() string
	Schedule   Policy
	// Command spells one on this volume, for where its operator is.
	Command func(verb string, flags ...string) string
	// StateDir has the ledger. With ReadOnly, what is learned is kept only as long as the Set.
	StateDir string
	ReadOnly bool

	unsaved atomic.Pointer[ledger]
	// wanted has the schedule take its next backup now, and wake tells it so.
	wanted atomic.Bool
	wake   atomic.Pointer[chan struct{}]
}

// Member is what a site knows of the member that is to be saved.
type Member struct {
	Settings etcd.Settings
	Known    record.Member
	Running  bool
	// Birth tells its directory from any other.
	Birth string
	// Lost means that there is a verdict, and GateShut that etcd runs although the gate is not open.
	Lost, GateShut bool
	// SettingUp means that etcd is not expected to serve yet.
	SettingUp bool
	// IsOnItsDisk reports whether a directory would be lost with the member.
	IsOnItsDisk func(dir string) bool
}

func (s *Set) ledgers() state.Store[ledger, *ledger] {
	return state.Store[ledger, *ledger]{Dir: filepath.Join(s.StateDir, "backups")}
}

// Highest is the highest revision of any backup that is known.
func (s *Set) Highest() int64 { return s.loadLedger().highest() }

// NewestGood reads the directories. While the schedule's is away it returns "", because an older file elsewhere is no substitute.
// So it does if the newest may be of a cluster that came up empty.
func (s *Set) NewestGood(ctx context.Context) (path string) {
	s.ReadDirs(ctx, SlowDirWithin)
	if l := s.loadLedger(); (l.Unavailable == "" || s.Schedule.Dir == "") && !l.hasFallen(s.Schedule.Dir) {
		return l.newestGood().Path
	}
	return ""
}

// List returns this node's, the oldest first, and why their directory cannot be read, if so. It touches no backup directory.
func (s *Set) List() (_ []Backup, unavailable string) {
	l := s.loadLedger()
	return l.Backups, l.Unavailable
}

// NextPruned returns how many bytes the schedule's next good backup may delete.
func (s *Set) NextPruned() (bytes int64) {
	l := s.loadLedger()
	next := Backup{Path: filepath.Join(s.Schedule.Dir, "next"), Cluster: l.last().Cluster}
	for _, old := range prunable(append(slices.Clip(l.Backups), next), s.Schedule.Keep) {
		bytes += old.Size
	}
	return bytes
}

// Node is this node's part in the name of a file. It is "" while the member's name is not known.
func (s *Set) Node() string {
	if name := s.MemberName(); name != "" {
		return backupNode(s.Identity, name)
	}
	return ""
}
