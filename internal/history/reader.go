package history

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"

	"filippo.io/age"

	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/words"
)

// Reader reads a store. One goroutine at a time may use it.
type Reader struct {
	Store store.Store
	// Only, if set, is the backup.HistoryFolder the one node whose files count.
	Only       string
	Identities []age.Identity
	// WorkDir takes what must be unpacked, in files that have no name.
	WorkDir string
	// Progress and Say may be nil.
	Progress func(step string, done, total int64)
	Say      func(string)
	// Catalog is as of the last List.
	Catalog

	spool spool
	// fetching, if set, is told how much of a file has come.
	fetching func(done, total int64)
	// whole has the names of the files that have been read to their ends.
	whole map[string]bool
	// used has the public keys of the identities that have opened a file.
	used []string
}

// List brings the catalog up to date.
func (r *Reader) List(ctx context.Context) error {
	entries, err := list(ctx, r.Store, "", r.Only)
	if err == nil {
		r.Catalog = catalogOf(entries, r.Only)
	}
	return err
}

// Close frees what it has downloaded. It can still be used.
func (r *Reader) Close() { r.spool.close() }

// HasRead reports whether a file has been read through, and was whole.
func (r *Reader) HasRead(f File) bool { return r.whole[f.Name] }

func (r *Reader) noteRead(f File) {
	if r.whole == nil {
		r.whole = map[string]bool{}
	}
	r.whole[f.Name] = true
}

// FileError is a file that cannot be used.
type FileError struct {
	File
	Cause error
}

func (e *FileError) Unwrap() error { return e.Cause }

func (e *FileError) Error() string {
	cause := words.Plain(e.Cause.Error())
	switch {
	case errors.Is(e.Cause, io.EOF), errors.Is(e.Cause, io.ErrUnexpectedEOF):
		cause = "it is cut short"
	case errors.Is(e.Cause, fs.ErrNotExist):
		cause = "it is missing"
	}
	return fmt.Sprintf("%s cannot be used: %s", e.Name, cause)
}

// DamagedChanges returns the file of changes that an error blames, or a zero one.
func DamagedChanges(err error) File {
	damaged, _ := errors.AsType[*FileError](err)
	if _, isTheServers := errors.AsType[store.ServerError](err); damaged == nil || isTheServers || damaged.Kind != Changes {
		return File{}
	}
	return damaged.File
}

// WithWayRound adds the next step to the error of a restore that a damaged file has stopped.
func WithWayRound(err error) error {
	if f := DamagedChanges(err); f.Name != "" {
		return fmt.Errorf("%w. Try another store, with --from. To give up all that is later, use: --at %d", err, f.First-1)
	}
	return err
}

// The errors of a key are no fault of a file's.
var (
	ErrNoKey    = errors.New("the store is encrypted; name the file of its private key with --identity")
	ErrWrongKey = errors.New("the key of --identity does not open the store; give the private key of one of the recipients that it was written for. If those have changed, put the old key and the new in one file")
)

// callersError passes through the reading of a file, and is not blamed on that.
type callersError struct{ error }

// Read has read take a file's content. That can be trusted only once Read has returned nil.
func (r *Reader) Read(ctx context.Context, f File, read func(io.Reader) error) error {
	return r.read(ctx, f, func(_ header, content io.Reader) error { return read(content) })
}

func (r *Reader) read(ctx context.Context, f File, read func(header, io.Reader) error) error {
	err := r.decode(ctx, f, read)
	if passed, is := errors.AsType[callersError](err); is {
		return passed.error
	}
	switch _, isWrongKey := errors.AsType[*age.NoIdentityMatchError](err); {
	case err == nil:
		r.noteRead(f)
		return nil
	case ctx.Err() != nil:
		return ctx.Err()
	case isWrongKey:
		return fmt.Errorf("%s: %w", f.Name, ErrWrongKey)
	}
	return &FileError{f, err}
}

func (r *Reader) decode(ctx context.Context, f File, read func(header, io.Reader) error) error {
	isEncrypted := strings.HasSuffix(f.Name, encryptedSuffix)
	if isEncrypted && len(r.Identities) == 0 {
		return callersError{ErrNoKey}
	} else if err := ctx.Err(); err != nil {
		return err
	}
	file, err := r.open(ctx, f)
	if err != nil {
		return err
	}
	defer file.Close()
	content := io.Reader(file)
	if r.fetching != nil {
		content = &countingReader{Reader: file, total: f.Size, tell: r.fetching}
	}
	if f.Plain {
		return read(header{}, content)
	} else if isEncrypted {
		if content, err = age.Decrypt(content, r.keys()...); err != nil {
			return err
		}
	}
	return unwrap(content, f.Name, read)
}

// Checksum reads a Hash.
func (r *Reader) Checksum(ctx context.Context, f File) (sum Checksum, err error) {
	err = r.Read(ctx, f, func(content io.Reader) error {
		if err := json.NewDecoder(io.LimitReader(content, maxHeader)).Decode(&sum); err != nil {
			return err
		} else if sum.Revision != f.Last || sum.Compacted < 0 || sum.Compacted > sum.Revision {
			return errors.New("it is of another revision than its name says")
		}
		return nil
	})
	return sum, err
}

// Position is a revision, and the digest of its last write if that is known.
type Position struct {
	Revision int64
	Digest   Digest
}

// ErrAnotherHistory is a file that is whole, and does not continue what comes before it.
var ErrAnotherHistory = errors.New("it does not continue the files before it, so it is of another history")

// Walk visits each write after a position, up to a revision. What it has visited can be trusted only once it has returned nil.
func (r *Reader) Walk(ctx context.Context, t Timeline, after Position, last int64, visit func(*Write) error) error {
	for relisted := int64(0); after.Revision < last; {
		f := t.ChangesWith(after.Revision + 1)
		if f.Name == "" {
			return fmt.Errorf("timeline %s has no file with revision %d, which has been deleted or lost", t.ID, after.Revision+1)
		}
		reached, err := r.walkFile(ctx, f, after, last, visit)
		if gone, _ := errors.AsType[*FileError](err); gone != nil && errors.Is(gone, fs.ErrNotExist) && relisted != after.Revision {
			// It may have been merged into another meanwhile.
			relisted, err = after.Revision, r.List(ctx)
			t, reached = r.Timeline(t), after
		}
		if after = reached; err != nil {
			return err
		}
	}
	return nil
}

func (r *Reader) walkFile(ctx context.Context, f File, after Position, last int64, visit func(*Write) error) (Position, error) {
	var kept Write // the newest that has been skipped or visited
	err := r.read(ctx, f, func(h header, content io.Reader) error {
		return readChanges(content, f, func(w *Write) error {
			if w.Previous = ""; w.Number == after.Revision+1 && w.Sub == 0 {
				w.Previous = cmp.Or(kept.Digest(), h.Previous)
			}
			if after.Digest.Differs(w.Previous) {
				return ErrAnotherHistory
			} else if w.Number == after.Revision || w.Number == min(last, f.Last) {
				kept.Stored = append(kept.Stored[:0], w.Stored...)
			}
			if w.Number <= after.Revision || w.Number > last {
				return nil
			} else if err := cmp.Or(visit(w), ctx.Err()); err != nil {
				return callersError{err}
			}
			return nil
		})
	})
	return Position{min(last, f.Last), kept.Digest()}, err
}

// LastWrite returns that of a revision, from the changes.
func (r *Reader) LastWrite(ctx context.Context, t Timeline, revision int64) (last Write, _ error) {
	err := r.Walk(ctx, t, Position{Revision: revision - 1}, revision, func(w *Write) error {
		last = Write{Revision: w.Revision, Sub: w.Sub, Deleted: w.Deleted, Stored: slices.Clone(w.Stored)}
		return nil
	})
	return last, cmp.Or(err, last.Decode())
}

// Showing returns a visit that also tells how far it has come between two revisions.
func (r *Reader) Showing(step string, after, last int64, visit func(*Write) error) func(*Write) error {
	if r.Progress == nil {
		return visit
	}
	return func(w *Write) error {
		if w.Number > after && w.Sub == 0 && (w.Number%256 == 0 || w.Number == last) && last-after > 1000 {
			r.Progress(step, w.Number-after, last-after)
		}
		return visit(w)
	}
}
