// Package leftovers deletes the old data that mountgate's commands have set aside, once that cannot be the last copy.
package leftovers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/procedure"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// CannotClean is the reason of its refusals.
const CannotClean mounter.Reason = "CannotClean"

// Item is one directory or file.
type Item struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
	// Since is when it was set aside, or has last changed.
	Since   time.Time `json:"since"`
	Deleted bool      `json:"deleted"`
}

// Result is what has been found.
type Result struct {
	Items []Item `json:"items"`
	// Proved is the backup that has been restored on trial.
	Proved string `json:"proved,omitempty"`
}

// Site is where they lie.
type Site struct {
	Volume string
	// DataDir is etcd's.
	DataDir string
	// Paths need not exist.
	Paths []string
	// EarlierBackups adds the backups and the changes of an earlier history.
	EarlierBackups bool
	// CheckHealthy returns the cluster's id, or why the member cannot be counted on.
	CheckHealthy func(context.Context) (clusterID string, _ error)
	// Lock keeps procedures off the member.
	Lock    func(context.Context) (unlock func(), _ error)
	Backups *backup.Set
	// BackUp saves one in the schedule's directory. It is nil if there is none, and HowToBackUp is then the command for it.
	BackUp      func(context.Context) error
	HowToBackUp string
	// HowToMakeRoom is for a directory of backups that has none for the trial.
	HowToMakeRoom string
}

// ownName keeps a name that an operator has made from counting.
var ownName = regexp.MustCompile(`-\d{8}T\d{6}(-\d+)?$`)

// Dated lists the paths that have a prefix, and then a time as mountgate spells it.
func Dated(prefix string) []string {
	return slices.DeleteFunc(paths.WithPrefix(prefix), func(path string) bool { return ownName.FindString(path) != path[len(prefix)-1:] })
}

// OfMember lists what a rejoin or a restore has left beside etcd's directories.
func OfMember(s etcd.Settings) (found []string) {
	for _, path := range []string{filepath.Join(s.DataDir.Host, "member"), s.WALDir.Host} {
		if filepath.IsAbs(path) {
			found = append(found, Dated(path+etcddir.SetAside)...)
		}
	}
	return found
}

// Clean lists them, and deletes them if the member is healthy and a newer backup restores.
func Clean(ctx context.Context, s Site, d dialog.Dialog) (Result, error) {
	r := Result{Items: s.find()}
	list := describe("This old data is set aside:", r.Items)
	var earlier []Item
	if s.EarlierBackups {
		var err error
		if earlier, err = s.findEarlier(ctx); err != nil {
			return r, procedure.Refuse(s.Volume, CannotClean, err)
		}
		r.Items = append(r.Items, earlier...)
		list = append(list, describe("These backups and changes are of an earlier history. Without them, this node can restore none of its moments:", earlier)...)
	}
	if len(r.Items) == 0 {
		d.Conclude("Nothing is set aside.")
		return r, nil
	}
	proof, err := s.check(ctx, r.Items)
	which := "this newer backup has been restored on trial: " + words.Plain(proof.Path)
	savesFirst := errors.As(err, new(noBackup)) && s.BackUp != nil
	if savesFirst {
		which, err = "a new backup has been saved, and restored on trial.", s.checkRoomWithBackup()
	} else if err == nil {
		err = s.checkRoom("a trial restore", filepath.Dir(proof.Path), proof.Size)
	}
	if err != nil {
		d.Say(strings.Join(list, "\n"))
		return r, procedure.Refuse(s.Volume, CannotClean, err)
	}
	if err := d.Confirm(strings.Join(append(list, "It will be DELETED, once "+which), "\n")); err != nil {
		return r, err
	}
	if savesFirst {
		if err := s.BackUp(ctx); err != nil {
			return r, fmt.Errorf("nothing was deleted, because the backup has failed: %w", err)
		}
		proof, err = s.check(ctx, r.Items)
	}
	if err == nil {
		err = s.prove(ctx, proof, d)
	}
	if err == nil && len(earlier) > 0 {
		err = s.checkStillEarlier(ctx, earlier)
	}
	if err != nil {
		return r, procedure.Refuse(s.Volume, CannotClean, err)
	}
	r.Proved = proof.Path
	return r, s.remove(ctx, r.Items, d)
}

func describe(heading string, items []Item) []string {
	if len(items) == 0 {
		return nil
	}
	lines := []string{heading}
	for _, item := range items {
		lines = append(lines, fmt.Sprintf("  %s  %9s  %s", when.UTC(item.Since), words.Size(item.Bytes), words.Plain(item.Path)))
	}
	return lines
}

func (s Site) find() []Item {
	items := []Item{}
	for _, path := range slices.Compact(slices.Sorted(slices.Values(s.Paths))) {
		if st := paths.Stat(path); st.Ino != 0 {
			size, _ := treecopy.Size(path) // it is only shown
			items = append(items, Item{Path: path, Bytes: size, Since: time.Unix(st.Ctim.Unix()).UTC()})
		}
	}
	return items
}

func (s Site) checkHealthy(ctx context.Context) (clusterID string, _ error) {
	clusterID, err := s.CheckHealthy(ctx)
	if err != nil {
		return "", procedure.Obstacle("the member is not healthy, so its old data may still be needed: "+words.OneLine(err), "Fix this first")
	}
	return clusterID, nil
}

// check returns the newest good backup.
func (s Site) check(ctx context.Context, items []Item) (newest backup.Backup, _ error) {
	clusterID, err := s.checkHealthy(ctx)
	if err != nil {
		return newest, err
	}
	path := s.Backups.NewestGood(ctx)
	all, _ := s.Backups.List() // there is then no newest
	if lost := s.Backups.CheckWhole(clusterID); lost.Found != "" {
		return newest, procedure.Obstacle(lost.Found, lost.Next)
	} else if i := slices.IndexFunc(all, func(b backup.Backup) bool { return b.Path == path }); i >= 0 {
		newest = all[i]
	}
	for _, item := range items {
		if below, err := kmount.MountsBelow(item.Path); err != nil || len(below) > 0 || isMountpoint(item.Path) {
			return newest, cmp.Or(err, procedure.Obstacle("something is mounted in "+words.Plain(item.Path), "Unmount it first"))
		} else if members, _ := etcddir.Find(item.Path); members.Running() != nil {
			return newest, procedure.Obstacle("an etcd runs on "+words.Plain(item.Path), "Stop it first")
		}
	}
	if last := slices.MaxFunc(items, func(a, b Item) int { return a.Since.Compare(b.Since) }); newest.Cluster != clusterID || newest.Kept || !newest.Time.After(last.Since) {
		return newest, noBackup{procedure.Obstacle("this node has no good backup from after "+when.UTC(last.Since), "Save one, and then run this again: "+s.HowToBackUp)}
	}
	return newest, nil
}

// noBackup is the one obstacle that Clean may remove itself.
type noBackup struct{ error }

func (e noBackup) Unwrap() error { return e.error }

func isMountpoint(path string) bool {
	at, _ := kmount.Look(path) // the deletion reports that
	return at.Mounted
}

func (s Site) remove(ctx context.Context, items []Item, d dialog.Dialog) error {
	unlock, err := s.Lock(ctx)
	if err != nil {
		return err
	}
	defer unlock()
	if _, err := s.check(ctx, items); err != nil { // the question and the trial may have taken long
		return procedure.Refuse(s.Volume, CannotClean, err)
	}
	var freed int64
	for i, item := range items {
		_ = kmount.Unseal(item.Path) // one that was held is frozen, and the deletion reports any other trouble
		if err := errors.Join(os.RemoveAll(item.Path), durable.SyncDir(filepath.Dir(item.Path))); err != nil {
			return err
		}
		items[i].Deleted, freed = true, freed+item.Bytes
	}
	s.Backups.ReadDirs(ctx, backup.DirWithin)
	d.Conclude("Deleted " + words.Size(freed) + " of old data.")
	return nil
}
