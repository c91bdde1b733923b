package driver

import (
	"context"
	"fmt"
	"path/filepath"

	"github.com/mountgate/mountgate/internal/driver/pool"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// poolOf returns the pool that made a volume, or nil.
func (d *Driver) poolOf(id string) pool.Pool {
	for _, p := range d.pools {
		if p.Owns(id) {
			return p
		}
	}
	return nil
}

// volumeAt returns the id of the pool volume whose device path this is, or "".
func (d *Driver) volumeAt(path string) string {
	id := filepath.Base(path)
	if p := d.poolOf(id); p != nil && p.DevicePath(id) == filepath.Clean(path) {
		return id
	}
	return ""
}

func (d *Driver) lookup(id string) error {
	p := d.poolOf(id)
	if p == nil {
		return fmt.Errorf("volume %.256s: %w; a static PV needs the attribute %s", id, pool.ErrNotFound, devicePathKey)
	}
	_, err := p.Get(id)
	return err
}

// attach returns a volume's device path: a pool's own, or the one that a static PV declares.
func (d *Driver) attach(ctx context.Context, id, declared string) (string, error) {
	if declared != "" {
		if !filepath.IsAbs(declared) {
			return "", invalidf("%s %.256q: it must be an absolute path", devicePathKey, declared)
		}
		if id = d.volumeAt(declared); id == "" {
			return declared, nil
		}
	}
	if err := d.lookup(id); err != nil {
		return "", err
	}
	p := d.poolOf(id)
	return p.DevicePath(id), d.gate.Locked(ctx, id, func() error { return p.Attach(id) })
}

func (d *Driver) detach(ctx context.Context, id string) error {
	p := d.poolOf(id)
	if p == nil {
		return nil
	}
	return d.gate.Detach(ctx, id, func() error { return p.Detach(id) })
}

// findDevice says where the volume's disk is, given the path in the request.
func (d *Driver) findDevice(v *mounter.Volume, path string) {
	if p := d.poolOf(v.ID); path == "" && p != nil {
		path = p.DevicePath(v.ID)
	}
	if path != "" {
		v.Devices = []string{path}
	}
	// Nobody repeats the attachment after a reboot.
	if id := d.volumeAt(path); id != "" {
		v.Attach = func() error { return d.poolOf(id).Attach(id) }
		if id != v.ID {
			v.Format = mounter.FormatNever // blank or not, it is the other volume's
		}
	}
}
