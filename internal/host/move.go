package host

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/treecopy"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Dialog is how a long command talks to its operator.
type Dialog struct {
	// Confirm is told the plan. Its error changes nothing.
	Confirm  func(plan string) error
	Progress func(step string, done, total int64)
}

// move runs a command that moves a volume's data, and then makes a pass, so
// that it needs no daemon.
func (h *Host) move(ctx context.Context, v Volume, work func(*volumeRecord) error) error {
	defer h.wake()
	h.lookAtAll(ctx)
	if err := h.withVolume(ctx, v, work); err != nil {
		return err
	}
	_, err := h.pass(ctx, v)
	return err
}

// copyStopped copies etcd's data and then calls done. It keeps the manifest
// withdrawn and locked meanwhile, so that kubelet starts no etcd.
func (h *Host) copyStopped(ctx context.Context, v Volume, from, to string, dialog Dialog, done func() error) error {
	work := func() error {
		err := treecopy.Mirror(ctx, from, to, dialog.Progress)
		if runningUnder(from) {
			return stopEtcdFirst(v)
		} else if err != nil {
			return err
		}
		return done()
	}
	if v.Manifest == "" {
		return work()
	}
	return h.withManifest(ctx, v.Manifest, func(m *manifest) error {
		if m.entry.kind != absent {
			if err := m.withdraw(); err != nil {
				return err
			}
		}
		return work()
	})
}

func timestamp() string { return time.Now().UTC().Format("20060102T150405") }

func runningUnder(dir string) bool {
	return slices.ContainsFunc(etcddir.Find(dir), func(member string) bool { return etcddir.Running(filepath.Join(dir, member)) })
}

func stopEtcdFirst(v Volume) error {
	how := "stop it first"
	if v.Manifest != "" {
		how = fmt.Sprintf("stop it first, with: mv %s %s/", v.Manifest, filepath.Dir(filepath.Dir(v.Manifest)))
	}
	return &mounter.Refusal{Volume: v.Name, Reason: mounter.InUse, Found: "etcd holds its WAL", Next: "Nothing was moved; " + how}
}

// stageRoot mounts the disk, opens its root, and reports which directory of it is published.
func (h *Host) stageRoot(ctx context.Context, request mounter.Volume) (*kmount.Dir, mounter.Report, error) {
	if err := h.gate.Stage(ctx, request); err != nil && !mounter.RefusedFor(err, mounter.OptionsDiffer) {
		return nil, mounter.Report{}, err
	}
	report, err := status.Inspect(ctx, h.gate, request.ID)
	if err != nil || report.Subdir == "" {
		return nil, report, errors.Join(err, errors.New("the volume's record could not be saved; free space in the state directory"))
	}
	root, err := kmount.Open(request.Staging)
	if err == nil && (!root.Mounted || root.Broken || root.Device != report.Device) {
		root.Close()
		return nil, report, fmt.Errorf("%s lost its mount meanwhile; try again", request.Staging)
	}
	return root, report, err
}
