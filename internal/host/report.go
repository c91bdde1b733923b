package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The warnings on how etcd is started.
const (
	Ungated       mounter.Reason = "Ungated"
	EtcdUnknown   mounter.Reason = "EtcdUnknown"
	WALOnMount    mounter.Reason = "WALOnMount"
	StrayManifest mounter.Reason = "StrayManifest"
	NoManifest    mounter.Reason = "NoManifest"
	ProbeDropped  mounter.Reason = "ProbeDropped"
)

// Reports verifies every volume now, and repairs nothing.
func (h *Host) Reports(ctx context.Context) (reports []mounter.Report, errs error) {
	reports = []mounter.Report{}
	entries, errs := state.HostRecordsIn(h.dir).List()
	for _, e := range entries {
		errs = errors.Join(errs, e.Err)
	}
	for _, v := range h.volumes {
		report, err := h.member(v).Status(ctx)
		if report.State == mounter.StateOpen && report.Usage != nil {
			h.setStanding(v, volume.Standing{Permit: volume.MayStart}) // so its files may be read
		}
		reports, errs = append(reports, h.complete(v, report)), errors.Join(errs, err)
	}
	return reports, errs
}

// complete adds what is wrong with the manifest or the unit to a volume's report.
func (h *Host) complete(v Volume, r mounter.Report) mounter.Report {
	if r.State == status.StateReleased {
		return r
	}
	if r.State == mounter.StateOpen && paths.IsThere(h.stoppedFile()) && h.needsListener(v) {
		r.Warn(volume.GateStopped, "the daemon has stopped, and a command has opened the gate since, so etcd would start unchecked", "Run: systemctl start mountgate")
	}
	settings, err := launcher{h, v}.Etcd()
	if v.Manifest != "" {
		m := h.peek(v.Manifest)
		r.Checks = append(r.Checks, m.check(r.State == mounter.StateOpen && r.Member != nil && !r.Member.Running)...)
		for _, stray := range h.strays(v, etcd.PodName(m.content())) {
			r.Warn(StrayManifest, "kubelet will also run "+stray+", ungated", "Move it out of that directory")
		}
		switch {
		case m.entry.kind == absent && !m.rec.Withdrawn:
			r.Warn(NoManifest, "kubelet runs no etcd, because "+v.Manifest+" is not there", m.howToGetOne(v, settings.WasReset(), len(r.Members) > 0))
			return r
		case err != nil && r.State == mounter.StateOpen:
			r.Warn(EtcdUnknown, "it cannot be seen whether etcd keeps its data in "+v.DataDir+": "+err.Error(),
				"Check that it does; a plain --data-dir in etcd's command, or in a config file on a hostPath, ends this warning")
		}
		m.warnOfDroppedProbe(&r, v)
	}
	for _, dir := range settings.Dirs() {
		if !h.gates(dir) {
			r.Warn(Ungated, fmt.Sprintf("%s keeps etcd's data in %s, outside the gate", settings.Source, dir), "Stop etcd, move the data into "+v.DataDir+", and point etcd there")
		}
	}
	if rest, _ := settings.WALDir.Under(v.ResolvedDataDir()); rest == "." {
		r.Warn(WALOnMount, "etcd's --wal-dir is the mountpoint "+v.DataDir+", where it cannot create a WAL",
			"Stop etcd, move any *.wal files into "+filepath.Join(v.DataDir, "wal")+", and make that the --wal-dir")
	}
	return r
}

// check says nothing of a manifest that is not there, which fails no gate.
func (m *manifest) check(isAwaited bool) []mounter.Check {
	check := mounter.Check{Name: "manifest", OK: true, Detail: m.path + " is linked to " + m.entry.target}
	switch {
	case m.entry.kind == plain:
		check.Detail = m.path + " is a plain file, and is taken in once every gate of it is open"
	case m.entry.kind == absent && m.rec.Withdrawn:
		check.OK, check.Detail = false, m.path+" is withdrawn until every gate of it is open"
	case m.entry.kind == absent:
		return nil
	case isAwaited:
		check.Detail += ", and kubelet has yet to start etcd. While its API server is down, that can take a minute. If it takes longer, see: journalctl -u kubelet"
	}
	return []mounter.Check{check}
}

func (m *manifest) howToGetOne(v Volume, reset, hasMember bool) string {
	switch _, err := os.Lstat(movedAway(m.path)); {
	case reset && hasMember:
		return "kubeadm reset could not reach the disk, which still holds the old member. To erase that, run kubeadm reset again, before init or join"
	case reset:
		return "Run kubeadm init or join, once the gate is open"
	case err == nil || m.rec.File != "":
		return "Move it back to start etcd"
	}
	return "Run kubeadm init or join; one that the disk may hold in " + filepath.Join(v.Staging(m.stateDir), volume.ManifestsDir) + " is not this node's, and is not linked"
}

// strays lists copies of the manifest. kubelet runs every file whose name does not start with a dot.
func (h *Host) strays(v Volume, podName string) (paths []string) {
	dir := filepath.Dir(v.Manifest)
	files, _ := os.ReadDir(dir)
	for _, f := range files {
		path := filepath.Join(dir, f.Name())
		if strings.HasPrefix(f.Name(), ".") || f.IsDir() || slices.ContainsFunc(h.volumes, func(v Volume) bool { return v.Manifest == path }) {
			continue
		}
		e, _ := readEntry(path, false)
		// Most files here are the API server's and its like, and need no parsing.
		if text := string(e.content); e.kind == linked {
			paths = append(paths, path)
		} else if strings.Contains(text, v.DataDir) || podName != "" && strings.Contains(text, "name: "+podName) {
			settings, _ := h.podSettings(path, e.content)
			if podName != "" && etcd.PodName(e.content) == podName || settings.Under(v.ResolvedDataDir()) != "" {
				paths = append(paths, path)
			}
		}
	}
	return paths
}
