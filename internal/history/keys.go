package history

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"

	"filippo.io/age"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/mountgate/mountgate/internal/history/store"
)

// A reader's private keys, and which of them work.

// recipientOf returns the public key of a private one, or "".
func recipientOf(identity age.Identity) string {
	switch key := identity.(type) {
	case *age.X25519Identity:
		return key.Recipient().String()
	case *age.HybridIdentity:
		return key.Recipient().String()
	}
	return ""
}

// notingKey tells its reader when it has opened a file.
type notingKey struct {
	age.Identity
	reader *Reader
}

func (k notingKey) Unwrap(stanzas []*age.Stanza) ([]byte, error) {
	fileKey, err := k.Identity.Unwrap(stanzas)
	if recipient := recipientOf(k.Identity); err == nil && !slices.Contains(k.reader.used, recipient) {
		k.reader.used = append(k.reader.used, recipient)
	}
	return fileKey, err
}

func (r *Reader) keys() (keys []age.Identity) {
	for _, identity := range r.Identities {
		keys = append(keys, notingKey{identity, r})
	}
	return keys
}

// KeysUsed returns the public key of each identity that has opened a file.
func (r *Reader) KeysUsed() []string { return r.used }

// ReadIdentities reads a file of private keys, or with "-" standard input. It never repeats what it has read.
func ReadIdentities(path string) ([]age.Identity, error) {
	file := os.Stdin
	switch {
	case path == "":
		return nil, nil
	case strings.Contains(strings.ToUpper(path), "AGE-SECRET-KEY"):
		return nil, errors.New("--identity takes the name of a file, and not the key itself, which others can see on a command line")
	case path != "-":
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, fmt.Errorf("read the private key: %w", err)
		}
		defer file.Close()
	}
	text, err := io.ReadAll(transform.NewReader(io.LimitReader(file, 1<<20), unicode.BOMOverride(unicode.UTF8.NewDecoder())))
	if err != nil {
		return nil, fmt.Errorf("read the private key: %w", err)
	}
	var lines []string
	for line := range strings.Lines(string(text)) {
		lines = append(lines, strings.ToUpper(strings.TrimSpace(line)))
	}
	identities, err := age.ParseIdentities(strings.NewReader(strings.Join(lines, "\n")))
	if err != nil {
		return nil, errors.New("--identity needs a file as age-keygen writes it: comments, and lines that begin with AGE-SECRET-KEY. If it has a passphrase, run: age -d FILE | mountgate ... --identity -")
	}
	return identities, nil
}

// NoteKeyProof tells the nodes that a key works. It writes the file twice, which shows whether the store lets one be overwritten.
func (r *Reader) NoteKeyProof(ctx context.Context) (notes []string) {
	for _, recipient := range r.KeysUsed() {
		put := func() error {
			return r.Store.Put(ctx, KeyProof(recipient), func(io.Writer) error { return nil })
		}
		if err := put(); err != nil && !errors.Is(err, fs.ErrExist) {
			return []string{fmt.Sprintf("The key works, but the nodes will go on warning, because that could not be noted in the store: %v.", err)}
		}
		notes = append(notes, "The private key of "+recipient+" restores this store. Keep it off the nodes, where you will find it for a restore.")
		if _, isDir := r.Store.(store.Dir); !isDir && put() == nil {
			notes = append(notes, "This server ignores If-None-Match, and lets a file be overwritten. mountgate never uses a name twice; against others, turn versioning on.")
		}
	}
	return notes
}
