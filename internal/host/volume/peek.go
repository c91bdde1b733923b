package volume

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// contents is what a disk holds.
type contents struct {
	members etcddir.Members
	stored  string   // the directory that a gate has shown of it, or ""
	names   []string // at its root, but for those that are not etcd's
}

// notEtcds reports whether a name at a disk's root is the filesystem's or mountgate's own.
func notEtcds(name string) bool {
	return name == "lost+found" || name == ManifestsDir || strings.HasPrefix(name, copyDir) || strings.Contains(name, etcddir.Released)
}

// peek looks into a disk that need not be the volume's, on a mount that nobody
// else sees. more, if set, may read on from root.
func peek(ctx context.Context, device, fsType string, journal kmount.Journal, likely []string, more func(root string, c contents) error) (c contents, _ error) {
	d, err := blockdev.Open(device)
	if err != nil {
		return c, err
	}
	defer d.Close()
	// A daemon that met our read-only mount would take the filesystem for dead.
	locking, stop := context.WithTimeout(ctx, 10*time.Second)
	defer stop()
	if err := d.Lock(locking); err != nil {
		return c, fmt.Errorf("%s is locked by another program: %w", device, err)
	}
	if blockdev.HasLiveFilesystem(d.Number) {
		journal = kmount.InUse
	}
	root, err := kmount.Peek(fsType, d.Node, journal)
	if err == nil {
		defer root.Close()
		c, err = readContents(root, likely)
	}
	if err != nil {
		return c, fmt.Errorf("cannot look into %s: %w. Nothing was changed. See dmesg; after a crash, mount and unmount the disk once", device, err)
	}
	if more == nil {
		return c, nil
	}
	return c, more(root.Pinned(), c)
}

func readContents(root *kmount.Dir, likely []string) (c contents, _ error) {
	stored, err := root.Xattr(state.SubdirXattr)
	if err != nil {
		return c, err
	} else if filepath.IsLocal(string(stored)) {
		c.stored = string(stored)
	}
	entries, err := os.ReadDir(root.Pinned())
	if err != nil {
		return c, err
	}
	for _, e := range entries {
		c.names = append(c.names, e.Name())
	}
	c.names = slices.DeleteFunc(c.names, notEtcds)
	c.members, err = etcddir.Find(root.Pinned(), append(likely, c.stored)...)
	return c, err
}

// errSeen stops a call of the gate at its question.
var errSeen = errors.New("seen")

// candidate returns the filesystem that the gate would adopt, and changes nothing.
func (n *Node) candidate(ctx context.Context, a mounter.Adoption) (c mounter.Candidate, _ error) {
	a.Confirm = func(found mounter.Candidate) error {
		c = found
		return errSeen
	}
	if err := n.Gate.Adopt(ctx, a); !errors.Is(err, errSeen) {
		return c, err
	}
	return c, nil
}
