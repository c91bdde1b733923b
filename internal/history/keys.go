package history

import (
	"slices"

	"filippo.io/age"
)

// Which of a reader's private keys work.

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
