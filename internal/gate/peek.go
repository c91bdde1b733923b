package gate

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/blockdev"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/state"
	"github.com/mountgate/mountgate/internal/verdict"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Disk is what a disk that is offered holds.
type Disk struct {
	Members etcddir.Members
	Stored  string   // the directory that a gate has shown of it, or ""
	Names   []string // at its root, but for those that are not etcd's
}

// NotEtcds reports whether a name at a disk's root is the filesystem's or mountgate's own.
func NotEtcds(name string) bool {
	return name == "lost+found" || strings.HasPrefix(name, "mountgate-") || strings.Contains(name, etcddir.Released)
}

// Peek looks into a disk that need not be the volume's, on a mount that nobody
// else sees. more, if set, may read on from root.
func Peek(ctx context.Context, device, fsType string, journal kmount.Journal, likely []string, more func(root string, c Disk) error) (c Disk, _ error) {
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

func readContents(root *kmount.Dir, likely []string) (c Disk, _ error) {
	stored, err := root.Xattr(state.SubdirXattr)
	if err != nil {
		return c, err
	} else if filepath.IsLocal(string(stored)) {
		c.Stored = string(stored)
	}
	entries, err := os.ReadDir(root.Pinned())
	if err != nil {
		return c, err
	}
	for _, e := range entries {
		c.Names = append(c.Names, e.Name())
	}
	c.Names = slices.DeleteFunc(c.Names, NotEtcds)
	c.Members, err = etcddir.Find(root.Pinned(), append(likely, c.Stored)...)
	return c, err
}

// DescribeAdoption is the first lines of its plan.
func DescribeAdoption(id string, c mounter.Candidate) []string {
	text := []string{fmt.Sprintf("Volume %s will accept the %s filesystem %s (%s) on %s.", id, c.FSType, c.FSUUID, words.Size(c.Size), c.Device)}
	if c.Replaces == c.FSUUID {
		text = append(text, "It is the volume's already, so this acknowledges the warnings on it.")
	} else if c.Replaces != uuid.Nil {
		text = append(text, fmt.Sprintf("It replaces filesystem %s, which will be refused from now on.", c.Replaces))
	}
	if c.KnownAs != "" {
		text = append(text, fmt.Sprintf("Volume %s has the same UUID: go on only if this disk is a clone, or is leaving that volume.", c.KnownAs))
	}
	return text
}

// WhoseMember compares the member on a disk with the one that this node has had.
func WhoseMember(known *record.Member, found *etcddir.Member) []string {
	switch {
	case Lacks(known, found):
		return []string{"DANGER: " + DoubtAbout(known, found) + "."}
	case found == nil:
		return []string{"The disk holds no member, so etcd will start empty."}
	}
	return []string{fmt.Sprintf("It holds %s.", verdict.Describe(found.MemberID, found.ClusterID))}
}

// DoubtAbout says why what a disk holds may not be the known member.
func DoubtAbout(known *record.Member, found *etcddir.Member) string {
	had := verdict.Describe(known.MemberID, known.ClusterID)
	switch {
	case found == nil:
		return fmt.Sprintf("the disk holds no member, and this node had %s. etcd will start EMPTY", had)
	case known.MemberID == "":
		return fmt.Sprintf("the disk holds %s, and nothing shows that it is the one that this node had", verdict.Describe(found.MemberID, found.ClusterID))
	}
	return fmt.Sprintf("the disk holds %s. That is not this node's, which is %s", verdict.Describe(found.MemberID, found.ClusterID), had)
}

// Lacks reports whether the node has had a member, and a disk holds none, or one with other ids.
func Lacks(known *record.Member, found *etcddir.Member) bool {
	return known != nil && (found == nil || known.MemberID != "" && (known.MemberID != found.MemberID || known.ClusterID != found.ClusterID))
}
