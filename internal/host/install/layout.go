package install

import (
	"cmp"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/host/volume"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The rule on which directory of an adopted disk etcd saw at dataDir. Every path
// that etcd used must show the same files afterwards. Nothing here does I/O.

// defaultSubdir is what is shown of a disk that holds nothing yet.
const defaultSubdir = "data"

// layout is what is known of a disk, and of where it used to be mounted.
type layout struct {
	gate.Disk
	volume, dataDir string
	// asked is the directory that the operator named, or "".
	asked string
	// etcdAt is etcd's own directory relative to dataDir, or "" if that is not known.
	etcdAt string
	// belowMountpoint is dataDir relative to an empty directory above it, if dataDir
	// does not exist: the disk cannot have been mounted on it, but on that one.
	belowMountpoint string
	// mountpointInside means that the bare dataDir holds a directory, on which the disk may have been mounted.
	mountpointInside bool
}

// decideShown returns the directory, which is "." for the disk's root.
func decideShown(l layout) (string, *mounter.Refusal) {
	main := l.Members.Main()
	switch candidates := l.candidates(); {
	case len(l.Members) == 0 && (l.asked != "" || l.Stored != "" || len(l.Names) == 0):
		return cmp.Or(l.asked, l.Stored, defaultSubdir), nil
	case len(l.Members) == 0:
		return "", l.unsure(fmt.Sprintf("the disk holds %q, but no member was found in it", l.Names[:min(len(l.Names), 3)]))
	case l.asked != "" && l.serves(l.asked):
		return l.asked, nil
	case l.asked != "":
		return "", l.unsure(fmt.Sprintf("etcd would start empty with the subdir %q: the member lies in %s on the disk", l.asked, main))
	case l.Stored != "" && l.serves(l.Stored):
		return l.Stored, nil
	case l.etcdAt != "" && len(candidates) == 1:
		return candidates[0], nil
	case l.etcdAt != "" && len(candidates) == 0:
		return "", l.unsure(fmt.Sprintf("etcd looks in %s, and no directory of the disk has a member there: it lies in %s", filepath.Join(l.dataDir, l.etcdAt), main))
	case l.etcdAt == "" && len(main) == 1 && main.AtTop() && !l.mountpointInside:
		return ".", nil
	case l.etcdAt == "" && l.belowMountpoint != "" && len(main.Under(l.belowMountpoint)) == len(main):
		return l.belowMountpoint, nil
	}
	return "", l.unsure(fmt.Sprintf("etcd's data lies in %s on the disk, and it is not certain which directory was at %s", main, l.dataDir))
}

// serves reports whether etcd would find a member if dir were shown at dataDir.
func (l layout) serves(dir string) bool {
	if l.etcdAt == "" {
		return len(l.Members.Under(dir)) > 0
	}
	return l.Members.Under(dir).At(l.etcdAt) != nil
}

// candidates lists the directories that would give etcd a member at its own path.
func (l layout) candidates() (dirs []string) {
	for _, m := range l.Members.Main() {
		if l.etcdAt == "." {
			dirs = append(dirs, m.Path)
		} else if dir, ok := strings.CutSuffix("./"+m.Path, "/"+l.etcdAt); ok {
			dirs = append(dirs, filepath.Clean(dir))
		}
	}
	return dirs
}

// unsure refuses, and gives the flag for each way in which the disk may have been mounted.
func (l layout) unsure(found string) *mounter.Refusal {
	choices := l.candidates()
	if l.etcdAt == "" {
		choices = []string{"."}
		for _, m := range l.Members.Main() {
			choices = append(choices, m.Path)
		}
	}
	if len(l.Members) == 0 {
		choices = []string{".", defaultSubdir}
	}
	next := "Correct etcd's data directory, or make dataDir the directory on which the disk was mounted"
	if choices = slices.Compact(choices); len(choices) > 0 {
		var lines []string
		for _, dir := range choices[:min(len(choices), 5)] {
			lines = append(lines, fmt.Sprintf("\n  %s  # %s", words.Command("adopt", l.volume, "--subdir", dir), l.outcome(dir)))
		}
		next = "Name the directory of the disk that was at " + l.dataDir + ", which is . if the disk was mounted right there:" + strings.Join(lines, "")
	}
	return volume.Facts{Name: l.volume}.Refusal(mounter.DataElsewhere, found, untouched+next)
}

// memberUnder returns the member that etcd would use if dir were shown, or nil.
func (l layout) memberUnder(dir string) *etcddir.Member {
	under := l.Members.Under(dir)
	return cmp.Or(under.At(l.etcdAt), under.Likeliest())
}

func (l layout) outcome(dir string) string {
	if m := l.memberUnder(dir); m != nil {
		return "etcd will find its member in " + filepath.Join(l.dataDir, m.Path)
	}
	return "etcd will find no member, and start empty"
}
