package host

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// StateReleased is the state of a volume that the gate no longer serves.
const StateReleased mounter.State = "released"

// Reports verifies every volume now, and changes nothing.
func (h *Host) Reports(ctx context.Context) (reports []mounter.Report, errs error) {
	reports = []mounter.Report{}
	entries, errs := h.records.List()
	for _, e := range entries {
		errs = errors.Join(errs, e.Err)
	}
	for _, v := range h.volumes {
		report, err := status.Inspect(ctx, h.gate, v.Name)
		if !errors.Is(err, mounter.ErrUnknownVolume) {
			errs = errors.Join(errs, err)
		}
		reports = append(reports, h.complete(v, report))
	}
	return reports, errs
}

// complete adds the host gate's findings to pkg/mounter's report.
func (h *Host) complete(v Volume, r mounter.Report) mounter.Report {
	rec, _ := h.records.Load(v.Name)
	r.ID, r.DevicePath = v.Name, v.Device
	// The host gate runs in kubelet's own mount namespace.
	r.Warnings = slices.DeleteFunc(r.Warnings, func(w mounter.Warning) bool { return w.Reason == mounter.NotShared })
	warn := func(reason mounter.Reason, found, next string) {
		r.Warnings = append(r.Warnings, mounter.Warning{Reason: reason, Found: found, Next: next})
	}
	if _, err := os.Lstat(rec.Original); err == nil {
		warn(OriginalKept, rec.Original+" holds the data from before the move, with every Secret", "Once etcd is healthy, delete it: rm -r "+rec.Original)
	}
	if rec.Released {
		r.State, r.Refusal = StateReleased, nil
		return r
	}
	if rec.Paused {
		warn(Paused, "nothing is repaired, mounted or withdrawn, also after a reboot", "When you are done, run: mountgate resume "+v.Name)
	}
	if r.State != mounter.StateOpen || rec.Moving != "" {
		r.State, r.Refusal = mounter.StateShut, whyShut(v, rec, r.Refusal)
	} else if r.Device != 0 && !leadsTo(v.Device, r.Device) {
		warn(DeviceMoved, v.Device+" no longer leads to the disk that is mounted", "Correct it before the next boot, which would be refused")
	}
	if v.Manifest != "" {
		h.checkManifest(v, &r, warn)
	}
	return r
}

func whyShut(v Volume, rec *volumeRecord, gates *mounter.Refusal) *mounter.Refusal {
	if refusal := checkDataDir(v, rec); refusal != nil {
		return refusal
	}
	if rec.Failure != "" {
		return &mounter.Refusal{Volume: v.Name, Reason: GateFailed, Found: rec.Failure, Next: "Cure the cause; it is tried again"}
	}
	if gates != nil && gates.Reason != mounter.MountLost {
		return gates
	}
	return &mounter.Refusal{
		Volume: v.Name, Reason: mounter.MountLost, Found: "the volume is not mounted at " + v.DataDir,
		Next: "Unless it is paused, the daemon mounts it; see that it runs: systemctl status mountgate",
	}
}

func (h *Host) checkManifest(v Volume, r *mounter.Report, warn func(reason mounter.Reason, found, next string)) {
	m := h.peek(v.Manifest)
	check := mounter.Check{Name: "manifest", OK: true, Detail: v.Manifest + " is linked to " + m.entry.target}
	switch {
	case m.entry.kind == plain:
		check.Detail = v.Manifest + " is a plain file, and is taken in once every gate of it is open"
	case m.entry.kind == absent && m.rec.Withdrawn:
		check.OK, check.Detail = false, v.Manifest+" is withdrawn until every gate of it is open"
	case m.entry.kind == absent:
		check.OK, check.Detail = false, v.Manifest+" is not there"
		next := "Move it back to start etcd"
		if m.rec.File == "" {
			next = "Run kubeadm init or join; one that the disk may hold in " + filepath.Join(v.staging(h.stateDir), manifestsDir) + " is not this node's, and is not linked"
		}
		warn(NoManifest, "kubelet runs no etcd, because "+check.Detail, next)
	}
	r.Checks = append(r.Checks, check)
	if paths := ungatedPaths(m.content(), h.volumes); len(paths) > 0 && m.entry.kind != absent {
		warn(Ungated, fmt.Sprintf("%s keeps etcd's data in %s, outside the gate", v.Manifest, strings.Join(paths, " and ")),
			"Stop etcd, move the data into "+v.DataDir+", and point the manifest there")
	}
	for _, stray := range h.strays(v, parsePod(m.content()).Name) {
		warn(StrayManifest, "kubelet will also run "+stray+", ungated", "Move it out of that directory")
	}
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
			pod := parsePod(e.content)
			if podName != "" && pod.Name == podName || slices.ContainsFunc(dataPaths(pod), func(p string) bool { return gated(p, []Volume{v}) }) {
				paths = append(paths, path)
			}
		}
	}
	return paths
}
