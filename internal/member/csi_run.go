package member

import (
	"cmp"
	"context"
	"path/filepath"
	"strings"

	"github.com/mountgate/mountgate/internal/channel"
	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// The driver's side of the channel to mountgate run.

// inDataDir runs work on etcd's data directory, if that exists.
func (s site) inDataDir(work func(*kmount.Dir) error) error {
	return s.along(func(root *kmount.Dir, _ []*kmount.Dir) error {
		dir, err := root.Sub(filepath.Join(s.Subdir, s.Data))
		if err != nil {
			return nil // there is none
		}
		defer dir.Close()
		return work(dir)
	})
}

func (s site) has(what func(*kmount.Dir) bool) (found bool) {
	_ = s.inDataDir(func(dir *kmount.Dir) error { // a mount that is gone has nothing
		found = what(dir)
		return nil
	})
	return found
}

// openChannel also makes again what a wipe has taken. It thaws for that, and run does not start etcd meanwhile.
func (s site) openChannel() error {
	if err := s.thaw(); err != nil {
		return err
	}
	return s.along(func(dir *kmount.Dir, _ []*kmount.Dir) (err error) {
		for name := range strings.SplitSeq(filepath.Join(s.Subdir, s.Data), "/") {
			if dir, err = channel.MakeBelow(dir, name); err != nil {
				return err
			}
			defer dir.Close()
		}
		return channel.Open(dir)
	})
}

// enforceForPod makes the kernel's flag agree with the verdict, and keeps the channel open if run starts the pod's etcd.
func (n *Node) enforceForPod(s subject, f *Finding) error {
	if f.asksFirst && !f.site.has(channel.IsOpen) {
		err := f.site.openChannel()
		f.Frozen, f.Flagged = false, false
		n.guard.watch(s.ID, f.site, f.guarded)
		return cmp.Or(f.enforce(), err)
	}
	return f.enforce()
}

// answerRun judges the member once more if run has asked, so that the reply is newer than the question.
func (n *Node) answerRun(ctx context.Context, s subject, before Finding) error {
	if !before.asksFirst || !before.site.has(channel.IsOpen) {
		return nil
	}
	return before.site.inDataDir(func(dataDir *kmount.Dir) error {
		return channel.Serve(dataDir, func(request channel.Request) (channel.Reply, error) {
			s.request = &request
			f, err := n.examine(ctx, s)
			if err == nil {
				err = f.enforce()
			}
			return f.reply(), err
		})
	})
}

// hearRun takes the word of run on the volume's own member, whose files the pod can change anyway.
func (m *mark) hearRun(s subject, site site) {
	m.Run = m.Run || site.has(channel.Announced)
	if s.request != nil {
		m.Replacing, m.Invited = s.request.Replacing, s.request.Invited
		if m.Member != nil && m.Member.MemberID == m.Invited { // it has arrived, and is judged as any other
			m.Invited = ""
		}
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
