package procedure

import (
	"context"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
)

// Site is what a procedure does to the place where an etcd lives. Every method can be repeated, also after a crash.
type Site interface {
	// Format gives each Dir on a blank disk a filesystem, and brings that Dir up to date.
	Format(context.Context) error
	// Change runs steps that rename or fill a Dir. It makes the directories above that, and lets no etcd start meanwhile.
	Change(ctx context.Context, dir *Dir, steps ...Action) error
	// Remark changes the mark of each volume that has a part of the member, and says which part.
	Remark(context.Context, func(*record.Mark, etcddir.Place)) error

	// Runs reports whether this member's etcd does, even on files that have been deleted.
	Runs() bool
	// Stop returns once etcd has ended, and keeps it from starting until Start.
	Stop(context.Context) error
	// CanJoin returns the error that Join would, and changes nothing.
	CanJoin(etcd.Roster) error
	// Join sets etcd to join a cluster, and Joined takes back what must not stay of that, once it serves.
	Join(context.Context, etcd.Roster) error
	Joined(context.Context) error
	// Ready is the last step before Start. After a restore, it also ends what has cached the old cluster's objects.
	Ready(ctx context.Context, restored bool) error
	// Start lets etcd start, if the gate does, and returns what the operator must do for that, if anything.
	// Given the failure of a procedure, it starts an etcd that has lost nothing by it, and returns the failure.
	Start(ctx context.Context, failure error) (byHand string, err error)
}

// Backups are those of a site's own.
type Backups interface {
	// Highest is the highest revision of any, and NewestGood the file to restore by default, or "".
	Highest() int64
	NewestGood(context.Context) string
	// Leave has those of the member with this birth count no longer.
	Leave(ctx context.Context, birth string)
}

// Member is all that a procedure is given.
type Member struct {
	Name     string
	Site     Site
	Record   record.Store
	Settings etcd.Settings
	// Backups is nil if the site takes none.
	Backups Backups
	// Data is member/ in etcd's data directory. WAL is nil unless that has a directory of its own.
	Data, WAL *Dir
	// Scratch is a path on Data's filesystem that etcd does not see.
	Scratch string

	// Recovery is the record's. Known is the recorded member, and Revision the highest that the site has seen.
	Recovery record.Recovery
	Known    record.Member
	Revision int64
	// Lost means that a verdict holds etcd, and Suspect that there is any, even one that only warns.
	Lost, Suspect bool
	// Unfinished is the command whose intent is on record, or "".
	Unfinished string

	// OthersFollow means that the other members learn of a restore, stop for it, and join it, all by themselves.
	OthersFollow bool
	// These are advice, such as "run: mountgate rejoin etcd-main". The last is for a rejoin that is not made automatically.
	HowToRestore, HowToReadmit, HowToRepeat string
	// HowToSeeAll is advice too, on how to see every member.
	HowToSeeAll string
	// HowToMakeRoom is for a site whose operator cannot move old data away.
	HowToMakeRoom string
	// HowToClean is the command that deletes old data, if the site has one.
	HowToClean string

	Dialog dialog.Dialog
	// Time names what this run sets aside.
	Time string
}

// Dir is a directory that a procedure replaces. It need not exist.
type Dir struct {
	// Inside is its path below the top of its volume. The operator sees that top at SeenAt, and this process at Top.
	Inside, SeenAt, Top string
	// Device has its filesystem.
	Device uint64
	// Blank is zero unless its disk has yet to be formatted.
	Blank Disk
}

// Disk is a volume's.
type Disk struct {
	Volume, Path string
	Size         int64
}

// Shown is where the operator sees it.
func (d *Dir) Shown() string { return filepath.Join(d.SeenAt, d.Inside) }

// Path is where this process reaches it.
func (d *Dir) Path() string { return filepath.Join(d.Top, d.Inside) }

// IsBlank reports whether its disk is.
func (d *Dir) IsBlank() bool { return d.Blank.Size > 0 }

// DirAt is one that this process reaches just as the operator does.
func DirAt(path string) Dir {
	parent := filepath.Dir(path)
	return Dir{SeenAt: parent, Top: parent, Inside: filepath.Base(path)}
}
