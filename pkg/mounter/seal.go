package mounter

import (
	"errors"

	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// Seal makes the bare directory at path immutable, as Publish does, for a caller
// whose target must be safe before any disk is there. It creates a missing
// directory, and the seal outlasts a power cut.
func Seal(path string) error {
	if at, err := kmount.Look(path); err != nil || !at.Exists {
		if err := errors.Join(err, durable.MkdirAll(path, 0o755)); err != nil {
			return err
		}
	}
	bare, err := kmount.OpenBare(path)
	if err != nil {
		return err
	}
	defer bare.Close()
	if bare.Sealed {
		return nil
	}
	if err := seal(bare); err != nil {
		return err
	}
	return bare.File.Sync()
}

// seal lets a filesystem that has no immutable flag pass: Inspect warns of it.
func seal(bare *kmount.Dir) error {
	if err := bare.SetSealed(true); !errors.Is(err, kmount.ErrNoSeal) {
		return err
	}
	return nil
}
