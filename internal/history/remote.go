package history

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"filippo.io/age"

	"github.com/mountgate/mountgate/internal/history/store"
)

// Remote is a store off the node, which the nodes of a cluster share. It is zero if there is none.
type Remote struct {
	store.Address
	// Recipients are public keys of age. There are none only if it is Unencrypted.
	Recipients  []string      `json:"recipients,omitempty"`
	Unencrypted bool          `json:"unencrypted,omitempty"`
	KeepFor     time.Duration `json:"keepFor"`
}

// DefaultKeepFor is the window of a Remote that names none.
const DefaultKeepFor = 30 * 24 * time.Hour

// Check reaches nothing.
func (r Remote) Check() error {
	_, err := r.Keys()
	switch {
	case r.URL == "":
		return errors.New("it needs a URL: s3://BUCKET/PREFIX, or a directory")
	case err != nil:
		return err
	case len(r.Recipients) == 0 && !r.Unencrypted:
		return errors.New("it needs recipients: the public key that age-keygen prints. To send every Secret in the clear instead, set unencrypted")
	case len(r.Recipients) > 0 && r.Unencrypted:
		return errors.New("it has recipients, and is also set to be unencrypted; choose one")
	case r.KeepFor < time.Hour: // so that 6m is not taken for minutes when it means months
		return errors.New("it must keep its files for an hour or more. The unit m is minutes; give months as days, such as 180d")
	}
	return r.Address.Check()
}

// Keys reads the recipients. Its error never repeats one, which may be a private key.
func (r Remote) Keys() (keys []age.Recipient, _ error) {
	for i, text := range r.Recipients {
		if strings.Contains(strings.ToUpper(text), "AGE-SECRET-KEY") {
			return nil, fmt.Errorf("recipient %d is a PRIVATE key, which does not belong on a node; give the public one, which age-keygen -y prints", i+1)
		}
		parsed, err := age.ParseRecipients(strings.NewReader(strings.ToLower(text)))
		if err != nil || len(parsed) != 1 {
			return nil, fmt.Errorf("recipient %d is no public key of age; that begins with age1, and age-keygen -y prints it", i+1)
		}
		keys = append(keys, parsed[0])
	}
	return keys, nil
}

// KeyProof names the empty file, at the top of a store, which says that it has been restored under a public key's private one.
func KeyProof(recipient string) string {
	return fmt.Sprintf("key-%.8x.proved", sha256.Sum256([]byte(strings.ToLower(strings.TrimSpace(recipient)))))
}
