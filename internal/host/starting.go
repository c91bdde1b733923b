package host

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"

	"k8s.io/klog/v2"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/host/system"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/durable"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/words"
)

// The launcher's part in a rejoin or a restore: stopping etcd, setting it to join, and starting it.

func (l launcher) VolumeOf(path etcd.Path) *volume.Volume {
	for _, v := range l.volumes {
		if _, inside := path.Under(v.ResolvedDataDir()); inside {
			return l.member(v)
		}
	}
	return nil
}

// unit returns the service that runs etcd, or "" for a static pod.
func (l launcher) unit() string {
	if settings, err := l.Etcd(); err == nil && settings.Source != l.v.Manifest {
		return settings.Source
	}
	return ""
}

// Stop leaves a pod to the withdrawn manifest. Whatever still runs afterwards is signalled.
func (l launcher) Stop(ctx context.Context) (wasUp bool) {
	unit := l.unit()
	if unit == "" {
		return false
	}
	state, _ := exec.CommandContext(ctx, "systemctl", "is-active", "--", unit).Output()
	_ = system.Systemctl(ctx, "stop", unit)
	return slices.Contains([]string{"active", "activating", "reloading"}, strings.TrimSpace(string(state)))
}

// joining returns the file that has etcd join, and what it must hold.
func (l launcher) joining(roster etcd.Roster, manifest []byte) (path string, content []byte, _ error) {
	settings, err := l.Etcd()
	switch path = settings.ConfigFile.Host; {
	case err != nil:
	case path != "":
		if content, err = l.readUnlessShut(path); err == nil {
			content, err = roster.InConfigFile(content)
		}
	case l.unit() != "":
		path, content, err = etcd.ThisHost.Joining(l.unit(), roster, l.readUnlessShut)
	default:
		path = l.v.Manifest
		content, err = roster.InPod(path, manifest, l.readUnlessShut)
	}
	return path, content, err
}

func (l launcher) CanJoin(roster etcd.Roster) error {
	path, _, err := l.joining(roster, l.peek(l.v.Manifest).likeliest())
	if err != nil || path == l.v.Manifest {
		return err
	} else if l.gates(etcd.Path{Host: path}) {
		return errors.New(path + " lies on the gated volume")
	}
	return system.CheckWritable(kmount.Resolve(path))
}

func (l launcher) Join(ctx context.Context, roster etcd.Roster) error {
	path, content, err := l.joining(roster, l.peek(l.v.Manifest).likeliest())
	switch {
	case err != nil:
		return err
	case path == l.v.Manifest:
		err = l.withManifest(ctx, path, func(m *manifest) error { return m.holdAs(content) })
	default:
		err = system.Rewrite(path, content)
	}
	// Before the gate can open: it goes by the files, and systemd by what it has loaded.
	if err == nil && l.unit() != "" && system.SystemdRuns() {
		err = system.Systemctl(ctx, "daemon-reload")
	}
	if settings, readErr := l.Etcd(); err == nil && !settings.Joins(roster) {
		return cmp.Or(readErr, fmt.Errorf("%s is set to join, but something overrides it", path))
	}
	return err
}

// holdAs withdraws the entry, and has content linked in its place once the gate opens.
func (m *manifest) holdAs(content []byte) error {
	if err := m.hold(); err != nil {
		return err
	}
	return m.remember(content, true)
}

// Joined leaves a manifest and a config file as they are: changing the one would restart
// etcd, and either is safer so. But the drop-in would hide any later change of ExecStart.
func (l launcher) Joined(ctx context.Context) error {
	unit := l.unit()
	if unit == "" {
		return nil
	}
	err := durable.Remove(etcd.ThisHost.JoinDropInOf(unit))
	_ = system.Systemctl(ctx, "daemon-reload") // there may be no systemd
	return err
}

func (l launcher) Ready(ctx context.Context, restored bool) error {
	if l.unit() != "" || l.v.Manifest == "" {
		return nil
	}
	// An operator may have moved the manifest away, to stop etcd.
	err := l.withManifest(ctx, l.v.Manifest, func(m *manifest) error {
		if content := m.likeliest(); m.entry.kind == absent && !m.rec.Withdrawn && content != nil {
			return m.remember(content, true)
		}
		return nil
	})
	if plane := system.ControlPlaneBeside(l.v.Manifest); err == nil && plane.Exists() {
		plane.Halt(ctx, restored)
	}
	return err
}

func (l launcher) Start(ctx context.Context) (byHand string) {
	unit := l.unit()
	if _, err := l.Etcd(); err != nil {
		return "Start etcd now."
	} else if unit == "" && !system.ControlPlaneBeside(l.v.Manifest).Exists() {
		return ""
	} else if unit != "" {
		_ = system.Systemctl(ctx, "daemon-reload") // the start reports what is wrong
		_ = system.Systemctl(ctx, "reset-failed", unit)
	}
	unit = cmp.Or(unit, system.Kubelet)
	if err := system.Systemctl(ctx, "start --no-block", unit); err != nil {
		return fmt.Sprintf("Start %s yourself, if it does not run (%v).", words.Quote(unit), err)
	}
	return ""
}

func (l launcher) Wake(ctx context.Context) {
	if plane := system.ControlPlaneBeside(l.v.Manifest); l.unit() == "" && plane.Exists() && !plane.Runs() {
		klog.InfoS("Restarting kubelet, to end its backoff after the restore", "volume", l.v.Name)
		_ = system.Systemctl(ctx, "try-restart", system.Kubelet) // the backoff ends by itself
	}
}
