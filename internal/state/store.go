package state

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/version"
)

// Version is the format that this release writes.
const Version = 2

const maxFileSize = 1 << 20

// Why a file that exists cannot be used.
var (
	ErrDamaged = errors.New("damaged")
	ErrNewer   = errors.New("written by a newer mountgate")
)

// Replaceable reports whether a file may be saved over, given the error of its
// Load. A newer one, or one that could not be read just now, may not.
func Replaceable(err error) bool {
	return err == nil || errors.Is(err, fs.ErrNotExist) || errors.Is(err, ErrDamaged)
}

// File is the pointer type of a struct that embeds Header.
type File[T any] interface {
	*T
	Head() *Header
}

// Store is a directory with one JSON file for each id.
type Store[T any, P File[T]] struct{ Dir string }

// Records is the gate's store.
type Records = Store[Record, *Record]

// RecordsIn opens the store in a gate's state directory.
func RecordsIn(dir string) Records { return Records{Dir: filepath.Join(dir, "volumes")} }

// Path names an id's file. The id is opaque text, so only its hash is used.
func (s Store[T, P]) Path(id string) string {
	sum := sha256.Sum256([]byte(id))
	return filepath.Join(s.Dir, hex.EncodeToString(sum[:16])+".json")
}

// Load reads an id's file. With any error, fs.ErrNotExist included, it returns
// an empty value that carries the id.
func (s Store[T, P]) Load(id string) (P, error) {
	value, err := s.read(s.Path(id))
	if err != nil {
		value = new(T)
		*value.Head() = Header{Version: Version, ID: id}
	}
	return value, err
}

func (s Store[T, P]) read(path string) (P, error) {
	value := P(new(T))
	if info, err := os.Stat(path); err == nil && info.Size() > maxFileSize {
		return value, fmt.Errorf("record %s is %w: larger than 1 MiB", path, ErrDamaged)
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return value, err
	}
	if err := Decode(data, value); err != nil {
		return value, fmt.Errorf("record %s is %w", path, err)
	}
	if s.Path(value.Head().ID) != path {
		return value, fmt.Errorf("record %s is %w: it names another volume", path, ErrDamaged)
	}
	return value, nil
}

// Decode parses a state file. An unknown key is damage: a flipped bit in a
// key's name must not read as "never held data".
func Decode[T any, P File[T]](data []byte, into P) error {
	head := into.Head()
	if err := json.Unmarshal(data, head); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if head.Version > Version {
		return fmt.Errorf("%w (release %.80q, in format %d; this one, %s, reads up to %d)", ErrNewer, head.Release, head.Version, version.String(), Version)
	}
	if head.Version < 1 {
		return fmt.Errorf("%w: it has no version", ErrDamaged)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(into); err != nil {
		return fmt.Errorf("%w: %w", ErrDamaged, err)
	}
	if old, ok := any(into).(interface{ migrate() }); ok {
		old.migrate()
	}
	return nil
}

// Save writes a file atomically and durably, unless it holds the value already.
// The caller holds the id's lock.
func (s Store[T, P]) Save(value P) error {
	value.Head().Version, value.Head().Release = Version, version.String()
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return durable.Save(s.Path(value.Head().ID), filepath.Join(s.Dir, "tmp"), append(data, '\n'))
}

// Delete removes an id's file, and what a Save that was killed has left of it.
func (s Store[T, P]) Delete(id string) error {
	_ = durable.Sweep(s.Path(id), filepath.Join(s.Dir, "tmp")) // there may be no such directory
	return durable.Remove(s.Path(id))
}

// Entry is one file of a store. If Err is set, Value holds at most the id.
type Entry[P any] struct {
	Value P
	Err   error
}

// List reads every file. One that cannot be read does not hide the others.
func (s Store[T, P]) List() ([]Entry[P], error) {
	files, err := os.ReadDir(s.Dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	var entries []Entry[P]
	for _, f := range files {
		if filepath.Ext(f.Name()) != ".json" {
			continue
		}
		if value, err := s.read(filepath.Join(s.Dir, f.Name())); !errors.Is(err, fs.ErrNotExist) {
			entries = append(entries, Entry[P]{value, err})
		}
	}
	return entries, err
}
