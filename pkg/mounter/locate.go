package mounter

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/linux/blockdev"
)

// disk is a device, open and locked from the first read until it is mounted.
type disk struct {
	*blockdev.Device
	facts diskFacts
}

// A disk that starts to answer reads announces it with no event.
const rereadEvery = 100 * time.Millisecond

// locate finds and reads the volume's disk, and waits for one that is late.
func (op *operation) locate(v Volume) (*disk, error) {
	if len(v.Devices) > 0 {
		op.rec.DevicePath = v.Devices[0]
	}
	d, err := op.openFirst(v)
	if op.options.DeviceWait == 0 || !RefusedFor(err, DeviceMissing, Unreadable) {
		return d, err
	}
	ctx, stop := context.WithTimeout(op.ctx, op.timeout(op.options.DeviceWait))
	defer stop()
	changed, err := blockdev.Watch(ctx, v.Devices)
	if err != nil {
		return nil, err
	}
	for {
		if d, err = op.openFirst(v); !RefusedFor(err, DeviceMissing, Unreadable) {
			return d, err
		}
		again := time.Second
		if RefusedFor(err, Unreadable) {
			again = rereadEvery
		}
		select {
		case <-changed:
		case <-time.After(again):
		case <-ctx.Done():
			return nil, err
		}
	}
}

// timeout shortens a wait so that its refusal reaches the caller before the deadline does.
func (op *operation) timeout(limit time.Duration) time.Duration {
	if deadline, ok := op.ctx.Deadline(); ok {
		return min(limit, time.Until(deadline)*4/5)
	}
	return limit
}

// openFirst opens the first candidate that exists and has no other volume's serial.
func (op *operation) openFirst(v Volume) (*disk, error) {
	if len(v.Devices) == 0 {
		return nil, errNoDevice
	}
	if v.Attach != nil {
		err := v.Attach()
		if refusal, ok := errors.AsType[*Refusal](err); ok {
			return nil, refusal
		} else if err != nil {
			return nil, &Refusal{Reason: DeviceMissing, Found: err.Error(), Next: untouched + "Bring the volume's disk or file back to this node"}
		}
	}
	failure := &Refusal{
		Reason: DeviceMissing, Found: "there is no disk at " + strings.Join(v.Devices, " or "),
		Next: untouched + "Attach the disk, or correct the device path",
	}
	for path := range candidates(v) {
		device, err := blockdev.Open(path)
		switch {
		case errors.Is(err, blockdev.ErrAbsent):
			continue
		case errors.Is(err, blockdev.ErrNotBlock):
			return nil, &Refusal{Reason: NotBlockDevice, Found: path + " is not a block device", Next: untouched + "Correct the device path"}
		case err != nil:
			return nil, unreadable(path, err)
		}
		d := &disk{Device: device, facts: diskFacts{path: path, number: device.Number}}
		if len(v.Serials) > 0 {
			if d.facts.serial, err = device.Serial(); err != nil {
				d.Close()
				return nil, unreadable(path, err)
			}
		}
		if r := decideSerial(v, d.facts); r != nil {
			d.Close()
			failure = r
			continue
		}
		op.rec.DevicePath = path
		if err = op.lock(d); err == nil {
			err = op.observe(v, d)
		}
		if err != nil {
			d.Close()
			return nil, err
		}
		return d, nil
	}
	return nil, failure
}

// candidates ends with the disk that has the volume's serial, whose link udev may
// have left stale or not made.
func candidates(v Volume) iter.Seq[string] {
	return func(yield func(string) bool) {
		for _, path := range v.Devices {
			if !yield(path) {
				return
			}
		}
		if len(v.Serials) > 0 {
			yield(blockdev.WithSerial(v.Serials))
		}
	}
}

// lock keeps a second volume that names the same blank disk from formatting it too.
func (op *operation) lock(d *disk) error {
	ctx, stop := context.WithTimeout(op.ctx, op.timeout(op.lockWait))
	defer stop()
	if d.Lock(ctx) != nil {
		d.facts.holders = []string{"a program that has locked it, such as mkfs"}
		return deviceBusy(d.facts)
	}
	return nil
}

func unreadable(path string, cause error) *Refusal {
	return &Refusal{
		Reason: Unreadable, Found: fmt.Sprintf("%s cannot be read (%v)", path, cause),
		Next: untouched + "See dmesg, and check the disk and the path to it",
	}
}
