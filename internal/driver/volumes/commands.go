package volumes

import (
	"context"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// What an operator does to a CSI volume.

// Accept lets etcd start on what a volume holds now.
func (n *Node) Accept(ctx context.Context, id string, confirm func(plan string) error) error {
	plan := func() (f gate.Finding, text []string, err error) {
		report, f, err := n.check(ctx, id, n.judge)
		if err == nil {
			text, err = f.DescribeAccept(report)
		}
		return f, text, err
	}
	_, agreed, err := plan()
	if err != nil {
		return err
	} else if err := confirm(strings.Join(agreed, "\n")); err != nil {
		return err
	}
	f, text, err := plan()
	if err != nil {
		return err
	} else if !slices.Equal(text, agreed) {
		return gate.ErrChanged
	} else if err := n.Node.Accept(ctx, id, f); err != nil {
		return err
	}
	_, err = n.Enforce(ctx, id)
	return err
}

// Adopt accepts a disk as a volume's, and says first what it holds.
func (n *Node) Adopt(ctx context.Context, a mounter.Adoption, confirm func(plan string) error) error {
	c, err := n.Disks.Candidate(ctx, a)
	if err != nil {
		return err
	}
	r, err := n.Records.Of(a.ID).Load(ctx)
	if err != nil {
		return err
	}
	text := gate.DescribeAdoption(a.ID, c)
	// The gate can adopt a disk that it cannot mount yet, and checks the subdir again when it does.
	disk, peekErr := gate.Peek(ctx, c.Device, c.FSType, kmount.SkipJournal, []string{a.Subdir}, nil)
	found := disk.Members.Under(filepath.Clean(a.Subdir)).Likeliest()
	switch {
	case peekErr != nil:
		text = append(text, "What it holds is not known: "+peekErr.Error()+".")
	case found == nil && len(disk.Members) > 0:
		return &mounter.Refusal{
			Volume: a.ID, Reason: mounter.DataElsewhere, Found: fmt.Sprintf("the subdir %q holds no member; etcd's data lies in %s on the disk", a.Subdir, disk.Members),
			Next: "Nothing was changed. Give --subdir the directory that the pod is to see; . is the disk's root",
		}
	default:
		text = append(text, gate.WhoseMember(r.Member, found)...)
	}
	if err := confirm(strings.Join(text, "\n")); err != nil {
		return err
	}
	a.Device, a.FSUUID = c.Device, c.FSUUID // no other disk may come in its place
	if err := n.Disks.Adopt(ctx, a); err != nil {
		return err
	}
	if found != nil {
		found = &etcddir.Member{} // which of several the pod sees is settled when the disk is mounted
	}
	return n.Adopted(ctx, a.ID, found, n.Policy)
}
