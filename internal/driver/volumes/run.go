package volumes

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/internal/verdict"
)

// The driver's side of the channel. It keeps the record for mountgate run, and takes
// that one's word on the volume's own member, whose files the pod can change anyway.

// isBeingReplaced means that run is giving the volume a new member, and needs the directory thawed for it.
func isBeingReplaced(r record.Record) bool {
	return r.Pod.UsesRun && (r.Recovery.Rejoin.Underway() || r.Recovery.Restore.ID != "" || r.Invited != "")
}

func has(dirs gate.Dirs, path string, what func(*kmount.Dir) bool) (found bool) {
	_ = dirs.In(path, func(dir *kmount.Dir) error { // a mount that is gone has nothing
		found = what(dir)
		return nil
	})
	return found
}

// serveRun enforces a finding, and keeps the channel open if run starts the pod's etcd. If that has asked, it judges anew.
func (n *Node) serveRun(ctx context.Context, s site, f gate.Finding) (_ gate.Finding, err error) {
	_ = f.Dirs.In(".", channel.Listen) // one that is frozen or read-only gets it later, if ever
	in := f.Record.Pod.Channel
	if in == "" && f.Dirs.Data != "" && has(f.Dirs, f.Dirs.Data, channel.Announced) { // its pod sees only a subPath
		in, f.Record.Pod.Channel = f.Dirs.Data, f.Dirs.Data
		err = record.Update(ctx, s.Record(), func(r *record.Record) { r.Pod.Channel = in })
		n.CheckSoon(s.Name())
	}
	if in != "" && !has(f.Dirs, in, channel.IsOpen) { // a wipe has taken it. run does not start etcd meanwhile
		err = errors.Join(err, f.Dirs.Thaw(), f.Dirs.In(".", func(shown *kmount.Dir) error { return channel.Open(shown, in) }))
		f.Flags = gate.Flags{}
		n.CheckSoon(s.Name())
	}
	err = errors.Join(err, setFlag(f))
	for _, in := range slices.Compact([]string{".", cmp.Or(in, ".")}) {
		answer := func(request channel.Request) (channel.Reply, error) { return n.answer(ctx, s, in, request, &f) }
		err = errors.Join(err, f.Dirs.In(in, func(top *kmount.Dir) error { return channel.Serve(top, answer) }))
	}
	return f, err
}

// answer takes the record that run sends, if that was made from the present one, and replaces the finding.
func (n *Node) answer(ctx context.Context, s site, in string, request channel.Request, f *gate.Finding) (reply channel.Reply, err error) {
	place := etcddir.Place{Data: filepath.Join(in, request.Place.Data)}
	if request.Place.WAL != "" {
		place.WAL = filepath.Join(in, request.Place.WAL)
	}
	unsaved := record.Update(ctx, s.Record(), func(r *record.Record) {
		r.Pod.Channel, r.Pod.Place, r.Pod.UsesRun = in, place, true
		if reply.Conflict = request.Mark != nil && request.Tag != channel.Tag(r.Mark); !reply.Conflict {
			take(r, request)
		}
	})
	now, err := n.Judge(ctx, s)
	if err != nil {
		return reply, err
	}
	*f = now
	reply.Mark, reply.Recovery = channel.Shared(f.Next), f.Record.Recovery
	reply.Accept, reply.FormerCluster = s.Cures(f.Record).Accept, f.Record.Pod.FormerCluster
	if f.Record.Pod.Claim.Name == "" {
		reply.Accept += " # in the pod of the node's driver"
	}
	if request.Event != nil {
		n.API.Tell(f.Record.Pod, *request.Event)
	}
	if f.Next.Accepted == verdict.Acceptance(f.Files.Contents) {
		reply.Mark.Accepted = record.AnyFiles
	}
	if f.Reason != "" && !isBeingReplaced(f.Record) {
		reply.Verdict = f.Verdict
	}
	if unsaved != nil {
		reply.Unsaved = unsaved.Error()
	}
	return reply, setFlag(*f)
}

func take(r *record.Record, request channel.Request) {
	r.Recovery = *cmp.Or(request.Recovery, &r.Recovery)
	if request.Mark == nil {
		return
	}
	next := channel.Shared(*request.Mark)
	if next.Starts = r.Starts; request.Mark.Accepted == record.AnyFiles {
		next.Accepted = r.Accepted
	}
	if r.Mark = next; r.Member != nil {
		r.Member.Place = r.Pod.Place
	}
}
