package record

import (
	"cmp"
	"errors"
	"path/filepath"
	"time"

	"github.com/mountgate/mountgate/internal/state"
)

// Format 1 kept a member in four files. They are read until the record exists, and deleted
// only after that is on the disk. So a migration that is cut short anywhere loses nothing.

// mark1 is a file of marks/.
type mark1 struct {
	state.Header
	Mark
	OnLoss OnLoss `json:"onLoss"`
	Member *struct {
		Member
		CA string `json:"ca"` // a digest of the whole file, which says nothing of its keys
	} `json:"member"`
	Spared string `json:"spared"`
}

// memory1 is a file of members/.
type memory1 struct {
	state.Header
	Host
	Member *struct{ Path, MemberID, ClusterID, DBBirth, WALBirth, CA string } `json:"member"`
	Lost   string                                                             `json:"lost"`
}

// recovery1 is a file of recoveries/, and mountgate run's own.
type recovery1 struct {
	state.Header
	Recovery
	Unasked time.Time `json:"unasked"`
	Lacks   struct {
		Birth string
		Index uint64
	} `json:"lacks"`
}

func store1[T any, P state.File[T]](f File, name string) state.Store[T, P] {
	return state.Store[T, P]{Dir: filepath.Join(f.dir.StateDir, name)}
}

func (f File) loadFormat1() (r Record, _ error) {
	mark, markErr := store1[mark1](f, "marks").Load(f.id)
	memory, memoryErr := store1[memory1](f, "members").Load(f.id)
	recovery, recoveryErr := store1[recovery1](f, "recoveries").Load(f.id)
	for _, err := range []error{markErr, memoryErr, recoveryErr} {
		if !state.Replaceable(err) {
			return r, err
		}
	}
	// The mounter and the host gate report what is wrong with these two.
	disk, _ := state.RecordsIn(f.dir.StateDir).Load(f.id)
	host, _ := state.HostRecordsIn(f.dir.StateDir).Load(f.id)

	r = Record{Mark: mark.Mark, Recovery: recovery.Recovery, Host: memory.Host, Pod: Pod{OnLoss: mark.OnLoss}}
	r.Recovery.AutoRejoined, r.MayHaveRun, r.Rebuilt = recovery.Unasked, memory.Lost != "", errors.Is(markErr, state.ErrDamaged)
	switch {
	case mark.Member != nil:
		r.Member = &mark.Member.Member
		// Warn was the default, and the mark stood still at a loss.
		named, _ := parseOnLoss(host.Config.Params, "", Warn, Hold, AutoRejoin)
		r.Warned = r.Member.Birth != "" && cmp.Or(mark.OnLoss, named, Warn) == Warn
	case r.MayHaveRun: // no verdict can say so again, once etcd has run there
		r.Member, r.Tolerated = &Member{}, &Toleration{Notice: state.Notice{Reason: "MemberMissing", Found: memory.Lost}}
	case memory.Member != nil && memory.Member.MemberID != "":
		r.Member = &Member{MemberID: memory.Member.MemberID, ClusterID: memory.Member.ClusterID}
	case memory.Member != nil, disk.HadMember, r.Rebuilt:
		r.Member = &Member{Unconfirmed: !r.Rebuilt} // it may have been only the database that a failed join leaves
	}
	return r, nil
}

func (f File) deleteFormat1() error {
	disks := state.RecordsIn(f.dir.StateDir)
	// While the mounter is at work on the volume, that key is left to the next change.
	if disk, _ := disks.Load(f.id); disk.HadMember {
		if unlock, err := disks.LockFile(f.id); err == nil {
			defer unlock()
			if disk, err = disks.Load(f.id); err == nil {
				disk.HadMember = false
				_ = disks.Save(disk)
			}
		}
	}
	return errors.Join(store1[memory1](f, "members").Delete(f.id), store1[mark1](f, "marks").Delete(f.id), store1[recovery1](f, "recoveries").Delete(f.id))
}

// LoadRunFormat1 reads what mountgate run kept in its directory after a loss. path is that file's.
func LoadRunFormat1(dir string) (r Record, path string, _ error) {
	store := state.Store[recovery1, *recovery1]{Dir: dir}
	old, err := store.Load("run")
	r.Member, r.Recovery = &Member{}, Recovery{Rejoin: old.Rejoin, AutoRejoined: old.Unasked}
	if r.Lost = old.Lacks.Index > 0 && !old.Rejoin.Underway(); r.Lost {
		r.Member.Acknowledged = old.Lacks.Index
	}
	return r, store.Path("run"), err
}
