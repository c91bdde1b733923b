package capture

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/rebuild"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/retry"
)

// upkeep does all for the remote store but its newest changes. Every node lists it, so that a wrong credential shows before an election.
type upkeep struct {
	uploader
	// rebuildSent is the checksum of the files for a rebuild that were sent last, and rebuildTo their timeline.
	rebuildSent [sha256.Size]byte
	rebuildTo   string
	began       time.Time
	// askedForKeys is when a snapshot was last asked for because the recipients had changed.
	askedForKeys time.Time
}

// standInAfter is how far the store may fall behind before any node writes to it: the leader's may have no mountgate that works.
const standInAfter = 30 * time.Second

// failuresApart matters because a try may send a whole snapshot.
var failuresApart = wait.Backoff{Duration: 2 * time.Second, Factor: 2, Cap: 2 * time.Minute, Steps: math.MaxInt}

func (u *upkeep) run(ctx context.Context) {
	u.began = time.Now()
	for delays := failuresApart; ctx.Err() == nil; {
		err := u.step(ctx)
		if u.note(keeping, err); err != nil && !errors.Is(err, errNotYet) {
			retry.Sleep(ctx, delays.Step())
			continue
		}
		delay := tendEvery
		if _, isUnproved := u.troubleOf(keyProof); err != nil || isUnproved || len(u.theirs.Spans()) == 0 {
			delay = 2 * brief
		}
		delays = failuresApart
		retry.Sleep(ctx, sendEvery)
		retry.SleepOrWake(ctx, delay, u.wakeRemote)
	}
}

func (r *Recorder) troubleOf(j job) (trouble, bool) {
	r.mu.Lock()
	defer r.mu.Unlock()
	t, has := r.troubles[j]
	return t, has
}

func (u *upkeep) step(ctx context.Context) error {
	if err := u.survey(ctx); err != nil {
		if !errors.Is(err, errNotYet) && !u.leading {
			u.change(func(s *state) { s.remote.BehindSince = cmp.Or(s.remote.BehindSince, time.Now()) })
		}
		return err
	}
	unproved := u.unprovedKeys()
	if len(unproved) > 0 {
		u.note(keyProof, fmt.Errorf("nobody has restored %s under the private key of %s yet", u.Remote, strings.Join(unproved, ", or of ")))
	} else {
		u.note(keyProof, nil)
	}
	leads, behind := u.leads(ctx), u.behindSince()
	if time.Since(behind) < brief {
		behind = time.Time{}
	}
	u.change(func(s *state) {
		if show(&s.remote, u.theirs); !s.isSending || !leads {
			s.remote.BehindSince = behind
		}
	})
	standsIn := !behind.IsZero() && min(time.Since(behind), time.Since(u.began)) > standInAfter
	if !leads && !standsIn {
		return nil
	}
	if needsOtherKeys(u.theirs, u.to.Keys()) && len(unsentSnapshots(u.ours, u.theirs)) == 0 && time.Since(u.askedForKeys) > snapshotsApart.Cap {
		u.askedForKeys = time.Now()
		u.Backups.Want()
	}
	u.to.ReadBack = true
	tail := u.unsentTail()
	if !leads || !behind.IsZero() && !u.now().isSending { // the other loop has sent them, and the store does not have them
		tail = nil
	}
	err := u.send(ctx, slices.DeleteFunc(unsent(u.ours, u.theirs), func(s stretch) bool { return slices.Contains(tail, s) }))
	if err == nil && tail == nil {
		u.change(func(s *state) { s.remote.BehindSince = time.Time{} })
	}
	if err = errors.Join(err, u.sendSnapshots(ctx), u.sendRebuild(ctx), u.sendProofs(ctx), u.sendEarlier(ctx)); err != nil {
		return err
	} else if err := u.survey(ctx); err != nil {
		return err
	}
	u.change(func(s *state) { show(&s.remote, u.theirs) })
	expired := expiredRemotely(u.there.Catalog, u.theirs, u.Remote.KeepFor, time.Now())
	if len(unproved) > 0 && len(unproved) == len(u.Remote.Recipients) { // what earlier keys open may be all that can be restored
		expired = slices.DeleteFunc(expired, func(f history.File) bool { return f.Keys != u.to.Keys() })
	}
	if slices.ContainsFunc(expired, func(f history.File) bool { return f.Kind == history.Snapshot }) {
		klog.InfoS("History: deleting what is older than keepFor", "volume", u.Backups.Volume, "store", u.Remote.String(), "keepFor", u.Remote.KeepFor, "files", len(expired))
	}
	return errors.Join(merge(ctx, u.dir, u.ours, u.theirs, u.to), remove(ctx, u.to.Store, append(expired, leftovers(u.there.Catalog)...)))
}

// unprovedKeys returns the recipients under whose private keys nobody has restored the store.
func (u *upkeep) unprovedKeys() []string {
	return slices.DeleteFunc(slices.Clone(u.Remote.Recipients), func(recipient string) bool {
		return slices.ContainsFunc(u.there.Others, func(e store.Entry) bool { return e.Name == history.KeyProof(recipient) })
	})
}

// sendEarlier completes the timelines that had not reached the store in full when a restore ended them.
func (u *upkeep) sendEarlier(ctx context.Context) (errs error) {
	for _, ours := range u.dir.Timelines {
		for _, theirs := range u.there.Timelines {
			isSame := theirs.Folder == theirs.ID && (theirs.ID == ours.ID || theirs.IsConcurrent(ours))
			if !isSame || ours.Folder == "" || ours.ID == u.ours.ID || theirs.ID == u.theirs.ID || ours.Head() <= theirs.Head() {
				continue
			}
			earlier := uploader{Recorder: u.Recorder, to: u.to, dir: u.dir, ours: u.usable(ours), theirs: theirs}
			earlier.to.Folder = theirs.Folder
			errs = errors.Join(errs, earlier.send(ctx, unsent(earlier.ours, theirs)), earlier.sendSnapshots(ctx))
		}
	}
	return errs
}

func (u *uploader) sendSnapshots(ctx context.Context) (errs error) {
	if u.ours.Anew && !u.theirs.Anew {
		if err := u.to.Put(ctx, history.FileAt(history.Anew, floor(u.ours, u.theirs), u.ours.Began), nil); err != nil {
			return err
		}
	}
	for _, f := range unsentSnapshots(u.ours, u.theirs) {
		err := u.to.Put(ctx, f, func(to io.Writer) error {
			return u.dir.Read(ctx, f, func(from io.Reader) error { return copyVerified(to, from, f.Size) })
		})
		if errs = errors.Join(errs, err); err == nil {
			u.theirs.Add(f)
		}
	}
	return errs
}

// copyVerified fails unless a snapshot ends in the checksum of all before it.
func copyVerified(to io.Writer, snapshot io.Reader, size int64) error {
	sum, stored := sha256.New(), make([]byte, sha256.Size)
	if _, err := io.CopyN(io.MultiWriter(to, sum), snapshot, size-sha256.Size); err != nil {
		return err
	} else if _, err := io.ReadFull(snapshot, stored); err != nil {
		return err
	} else if !bytes.Equal(stored, sum.Sum(nil)) {
		return errors.New("it does not match its checksum")
	}
	_, err := to.Write(stored)
	return err
}

// sendProofs sends the last hash and its proof, once the store has that revision.
func (u *upkeep) sendProofs(ctx context.Context) error {
	proof := u.ours.Newest(history.Proof)
	hashes := slices.DeleteFunc(u.ours.Of(history.Hash), func(f history.File) bool { return f.Last != proof.Last })
	if len(hashes) == 0 || !proof.To.After(u.theirs.Newest(history.Proof).To) {
		return nil
	} else if u.theirs.SpanOf(proof.Last).First == 0 {
		if proof.Last > u.theirs.Head() {
			retry.Wake(u.wakeRemote)
		}
		return nil
	}
	hash := hashes[len(hashes)-1]
	sum, err := u.dir.Checksum(ctx, hash)
	if err == nil {
		err = putChecksum(ctx, u.to, hash, sum)
	}
	if err != nil {
		return err
	}
	return u.to.Put(ctx, proof, nil)
}

// sendRebuild sends a cluster's own keys when they have changed, and only ever encrypted.
func (u *upkeep) sendRebuild(ctx context.Context) error {
	now := u.now()
	if len(u.to.Recipients) == 0 || now.member == nil {
		return nil
	}
	files, err := u.Rebuild(now.settings)
	if err != nil {
		return fmt.Errorf("the files for a rebuild cannot be read: %w", err)
	} else if len(files) == 0 {
		return nil
	}
	archive, err := rebuild.Pack(ctx, files, now.member)
	sum := sha256.Sum256(archive)
	if err != nil || sum == u.rebuildSent && u.rebuildTo == u.theirs.ID && len(u.theirs.Of(history.Rebuild)) > 0 {
		return err
	}
	err = u.to.Put(ctx, history.FileAt(history.Rebuild, max(u.theirs.Head(), 1), time.Now()), func(w io.Writer) error {
		_, err := w.Write(archive)
		return err
	})
	if err == nil {
		u.rebuildSent, u.rebuildTo = sum, u.theirs.ID
	}
	return err
}
