package install

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/prometheus/procfs"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/outcome"
)

// Finding the etcd of a node that has no config yet.

const kubeadmManifest, kubeadmDataDir = "/etc/kubernetes/manifests/etcd.yaml", "/var/lib/etcd"

// Found is an etcd, and the one of Manifest and Unit that starts it. Where kubeadm has yet to run, only its DataDir is known.
type Found struct {
	etcd.Settings
	Manifest, Unit string
}

// Discover takes the manifest or the unit that is named, and otherwise looks in the usual places.
func Discover(manifest, unit string) (Found, error) {
	if unit != "" {
		return fromUnit(strings.TrimSuffix(unit, ".service") + ".service")
	} else if manifest != "" {
		return fromManifest(manifest)
	}
	pod, err := fromManifest(kubeadmManifest)
	all := []Found{pod}
	if pod.Source == "" {
		all = nil
	}
	for _, name := range etcd.DefaultUnits {
		if found, unitErr := fromUnit(name); unitErr == nil {
			all = append(all, found)
		} else if !errors.Is(unitErr, fs.ErrNotExist) && err == nil && pod.Source == "" {
			err = unitErr
		}
	}
	// A package may have left a unit that has never run.
	if used := slices.DeleteFunc(slices.Clone(all), Found.isEmpty); len(used) > 0 {
		all = used
	}
	switch {
	case len(all) > 1:
		return Found{}, fmt.Errorf("both %s and %s start an etcd; choose one with --manifest or --unit", all[0].Source, all[1].Source)
	case err != nil:
		return Found{}, err
	case len(all) == 1:
		return all[0], nil
	}
	return pod, checkNoEtcdRuns()
}

func (f Found) isEmpty() bool {
	members, err := etcddir.Find(f.DataDir.Host)
	return err == nil && len(members) == 0
}

func unreadable(err error) error {
	return fmt.Errorf("where etcd keeps its data is not known: %w. Name another with --manifest or --unit, or write the config by hand", err)
}

func fromManifest(path string) (f Found, _ error) {
	text, err := etcd.ReadFile(path)
	if f.Manifest = path; errors.Is(err, fs.ErrNotExist) {
		f.DataDir.Host = kubeadmDataDir
		return f, nil
	} else if err == nil {
		f.Settings, err = etcd.FromPod(path, text, etcd.ReadFile)
	}
	if err != nil {
		return f, unreadable(err)
	}
	return f, nil
}

var validUnit = regexp.MustCompile(`^\w[\w.:@-]{0,200}$`)

func fromUnit(name string) (f Found, err error) {
	if f.Unit = name; !validUnit.MatchString(name) {
		return f, outcome.WrongCall.Errorf("invalid --unit %.80q: give a service's name, such as etcd", name)
	} else if f.Settings, err = etcd.ThisHost.FromUnit(name, etcd.ReadFile); err != nil {
		return f, unreadable(err)
	}
	return f, nil
}

// checkNoEtcdRuns keeps a node from seeming protected while its etcd is not. A pod's own network does not count.
func checkNoEtcdRuns() error {
	self, err := procfs.Self()
	if err != nil {
		return fmt.Errorf("look for a running etcd: %w", err)
	}
	ours, _ := self.Namespaces()
	all, _ := procfs.AllProcs()
	for _, proc := range all {
		if theirs, _ := proc.Namespaces(); theirs["net"] == ours["net"] {
			if running, err := etcd.FromProcess(proc.PID); err == nil {
				return fmt.Errorf("an etcd runs on %s, as process %d, and what starts it is not known; name that with --manifest or --unit", running.DataDir, proc.PID)
			}
		}
	}
	return nil
}

// Place is where etcd's data directory lies.
func (f Found) Place() kmount.Place { return kmount.PlaceOf(f.DataDir.Host) }

// SharesItsDisk reports whether the mount under etcd also has the node's records, or the containers of k3s or RKE2.
func (f Found) SharesItsDisk(stateDir string) bool {
	mountpoint := f.Place().Mountpoint
	_, hasRecords := kmount.Below(mountpoint, kmount.Resolve(stateDir))
	_, hasAgent := kmount.Below(mountpoint, kmount.Resolve(f.DataDir.Host+"/../../../agent"))
	return hasRecords || hasAgent && f.Embedder != "" || mountpoint == "/"
}

// gatedDir chooses the directory on which the device is to be shown.
func (f Found) gatedDir(device, stateDir string) (string, error) {
	if f.DataDir.Host == "" {
		return "", fmt.Errorf("%s keeps etcd's data in %s, which ends with the container; give it a hostPath first", f.Source, f.DataDir)
	}
	dir := kmount.Resolve(f.DataDir.Host)
	parent := filepath.Dir(dir)
	if f.Embedder != "" && paths.IsThere(filepath.Join(parent, "state.db")) && f.isEmpty() {
		return "", fmt.Errorf("this %s keeps its data in SQLite, and has no etcd to guard; start it once with --cluster-init, which moves the data to etcd", f.Embedder)
	}
	_, logInside := f.WALDir.Under(dir)
	switch place := f.Place(); {
	case place.Device == blockdev.NumberAt(device) && f.SharesItsDisk(stateDir):
		return "", fmt.Errorf("%s is mounted at %s, and more than etcd depends on it; name a blank disk", device, place.Mountpoint)
	case place.Device == blockdev.NumberAt(device): // all that the disk shows stays in sight
		dir = place.Mountpoint
	case f.Embedder != "", parent == kubeadmDataDir: // k3s renames etcd's own directory, and Debian's is one of several
		dir = parent
	case !logInside && filepath.Dir(f.WALDir.Host) == parent && strings.Contains(filepath.Base(parent), "etcd"):
		dir = parent
	}
	if _, inside := f.WALDir.Under(dir); f.WALDir != (etcd.Path{}) && !inside {
		return "", fmt.Errorf("etcd keeps its WAL in %s, outside %s, so one disk cannot take both; write the config by hand, with a volume for each", f.WALDir, dir)
	}
	return dir, nil
}
