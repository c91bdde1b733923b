package state

import (
	"errors"
	"path/filepath"

	"github.com/google/uuid"
)

// Claim is what one volume of the node, host or CSI, takes for its disk.
type Claim struct {
	ID     string
	Host   bool
	FSUUID uuid.UUID // Nil if it has met no filesystem yet
	Device string
	// Configured means that an operator gave Device to a host volume. Any other
	// path is only where a disk once was, and may have been reused since.
	Configured bool
}

// Volume names the claim's volume for people.
func (c Claim) Volume() string {
	if c.Host {
		return "host volume " + c.ID
	}
	return "volume " + c.ID
}

// OtherClaims lists the claims of every volume of the node but one, which is id
// in the gate's directory dir. With an error, the list may lack some.
func OtherClaims(dir, id string) (claims []Claim, errs error) {
	onHost, csiDir := filepath.Base(dir) == hostDirName, dir
	if onHost {
		csiDir = filepath.Dir(dir)
	}
	add := func(c Claim, err error) {
		if c.ID == id && c.Host == onHost {
			return
		}
		if errs = errors.Join(errs, err); err == nil {
			claims = append(claims, c)
		}
	}
	for _, gateDir := range []string{csiDir, HostDir(csiDir)} {
		records, err := RecordsIn(gateDir).List()
		errs = errors.Join(errs, err)
		for _, e := range records {
			add(Claim{ID: e.Value.ID, Host: gateDir != csiDir, FSUUID: e.Value.FSUUID, Device: e.Value.DevicePath}, e.Err)
		}
	}
	configs, err := HostRecordsIn(HostDir(csiDir)).List()
	for _, e := range configs {
		add(Claim{ID: e.Value.ID, Host: true, Device: e.Value.Config.Device, Configured: !e.Value.Released}, e.Err)
	}
	return claims, errors.Join(errs, err)
}

// OnlyDamage reports whether an error of OtherClaims comes of nothing but files
// that will read no better at the next try.
func OnlyDamage(err error) bool {
	if joined, ok := err.(interface{ Unwrap() []error }); ok {
		for _, part := range joined.Unwrap() {
			if !OnlyDamage(part) {
				return false
			}
		}
		return true
	}
	return err == nil || errors.Is(err, ErrDamaged) || errors.Is(err, ErrNewer)
}
