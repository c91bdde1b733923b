package volume

import (
	"cmp"
	"context"
	"errors"
	"path/filepath"
	"slices"
	"strings"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// The driver's side of the channel to mountgate run.

// podRun is what the driver knows of a pod whose etcd mountgate run starts.
type podRun struct {
	// Channel is the directory that they speak in, below the one that is shown.
	Channel string `json:"channel"`
	// Place is where run last said that etcd keeps its member, or zero.
	Place etcddir.Place `json:"place,omitzero"`
	// Replacing means that run is giving the volume a new member.
	Replacing bool `json:"replacing,omitempty"`
}

func (r podRun) inPod() bool { return r.Channel != "" }

// question is a request, and the directory that it came from.
type question struct {
	channel.Request
	in string
}

// in runs work on a directory below the one that is shown, if that exists.
func (s site) in(dir string, work func(*kmount.Dir) error) error {
	return s.along(func(root *kmount.Dir, _ []*kmount.Dir) error {
		dir, err := root.Sub(filepath.Join(s.Subdir, dir))
		if err != nil {
			return nil // there is none
		}
		defer dir.Close()
		return work(dir)
	})
}

func (s site) has(dir string, what func(*kmount.Dir) bool) (found bool) {
	_ = s.in(dir, func(dir *kmount.Dir) error { // a mount that is gone has nothing
		found = what(dir)
		return nil
	})
	return found
}

// openChannel also makes again what a wipe has taken. It thaws for that, and run does not start etcd meanwhile.
func (s site) openChannel(in string) error {
	if err := s.thaw(); err != nil {
		return err
	}
	return s.along(func(dir *kmount.Dir, _ []*kmount.Dir) (err error) {
		for name := range strings.SplitSeq(filepath.Join(s.Subdir, in), "/") {
			if dir, err = channel.MakeBelow(dir, name); err != nil {
				return err
			}
			defer dir.Close()
		}
		return channel.Open(dir)
	})
}

// enforceForPod makes the kernel's flag agree with the verdict, and keeps the channel open if run starts the pod's etcd.
func (n *Node) enforceForPod(id string, f *Finding) error {
	if f.site.Staging == "" {
		return nil
	}
	_ = f.site.in(".", channel.Listen) // one that is frozen or read-only gets it later, if ever
	if run := f.evidence.Run; run.inPod() && !f.site.has(run.Channel, channel.IsOpen) {
		err := f.site.openChannel(run.Channel)
		f.Frozen, f.Flagged = false, false
		n.guard.watch(id, f.site, f.guarded)
		return errors.Join(f.enforce(), err)
	}
	return f.enforce()
}

// answerRun judges the member once more if run has asked, so that the reply is newer than the question.
func (n *Node) answerRun(ctx context.Context, s subject, before Finding) (errs error) {
	for _, in := range slices.Compact([]string{".", cmp.Or(before.evidence.Run.Channel, ".")}) {
		if before.site.Staging == "" || !before.site.has(in, channel.IsOpen) {
			continue
		}
		errs = errors.Join(errs, before.site.in(in, func(top *kmount.Dir) error {
			return channel.Serve(top, func(request channel.Request) (channel.Reply, error) {
				s.question = &question{request, in}
				f, err := n.examine(ctx, s)
				if err == nil {
					err = f.enforce()
				}
				return f.reply(), err
			})
		}))
	}
	return errs
}

// hearRun takes the word of run on the volume's own member, whose files the pod can change anyway.
func (m *mark) hearRun(q question) {
	m.Run, m.Invited = podRun{Channel: q.in, Place: etcddir.Place{Data: filepath.Join(q.in, q.Place.Data)}, Replacing: q.Replacing}, q.Invited
	if q.Place.WAL != "" {
		m.Run.Place.WAL = filepath.Join(q.in, q.Place.WAL)
	}
	if m.Member != nil && m.Member.MemberID == m.Invited { // it has arrived, and is judged as any other
		m.Invited = ""
	}
}

// noticeRun is for a run that has not asked, as when its pod sees only a subPath.
func (m *mark) noticeRun(s site) {
	if !m.Run.inPod() && s.Data != "" && s.has(s.Data, channel.Announced) {
		m.Run.Channel = s.Data
	}
}

func (f Finding) reply() channel.Reply {
	e, known := f.evidence, cmp.Or(f.evidence.Member, &marked{})
	reply := channel.Reply{
		Accepted: e.Accepted == acceptanceOf(e.found), MemberID: known.MemberID, ClusterID: known.ClusterID, Position: known.Position, PeerURLs: known.PeerURLs,
	}
	if f.Verdict != nil && !f.Tolerated {
		reply.Verdict, reply.Why = string(f.Verdict.Reason), f.Verdict.Found
	}
	return reply
}
