package etcd

import (
	"errors"
	"strings"
)

// Credentials are what the operator has given mountgate for etcd's client port. Any may be empty.
type Credentials struct {
	User string
	// The rest are paths on this host. CACert signs the servers' certificates.
	PasswordFile, Cert, Key, CACert string
}

// Check refuses half of a pair. It reads no file.
func (c Credentials) Check() error {
	switch {
	case strings.Contains(c.User, ":"):
		return errors.New("the user has a colon in it; give the name alone, and put the password in a file")
	case (c.User == "") != (c.PasswordFile == ""):
		return errors.New("a user and a password file go together; give both")
	case (c.Cert == "") != (c.Key == ""):
		return errors.New("a certificate and its key go together; give both")
	}
	return nil
}
