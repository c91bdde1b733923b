package capture

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/replay"
	"github.com/mountgate/mountgate/internal/history/store"
	"github.com/mountgate/mountgate/internal/retry"
)

// A history is proved by restoring it: after each snapshot, all changes since the last proof must give etcd's own hash.

// prover belongs to the loop of the directory.
type prover struct {
	*Recorder
	// tried is when the last trial began, and of which timeline.
	tried   time.Time
	triedOf string
	failed  bool
}

func (p *prover) proveIfDue(ctx context.Context) {
	now := p.now()
	dir, err := p.directory(ctx)
	if err != nil || now.member == nil {
		return
	}
	t := dir.Timeline(now.timeline)
	apart := tendEvery
	if p.failed { // so that the warning is seen
		apart = min(max(p.Backups.Schedule.Every, tendEvery), time.Hour)
	}
	if t.Newest(history.Proof).To.After(t.Newest(history.Snapshot).To) || t.ID == p.triedOf && time.Since(p.tried) < apart {
		return
	}
	began := time.Now()
	if err = p.prove(ctx, dir, now.member, t); errors.Is(err, errNotYet) || ctx.Err() != nil {
		return
	} else if _, isDamage := errors.AsType[trialError](err); isDamage {
		p.Backups.Want()
	}
	p.tried, p.triedOf, p.failed = began, t.ID, err != nil
	p.note(proving, err)
	p.wakeAll()
}

func checksumOf(ctx context.Context, c *cluster.Client) (history.Checksum, error) {
	ctx, stop := context.WithTimeout(ctx, 5*time.Minute) // it reads the whole database
	defer stop()
	hash, err := c.HashKV(ctx, "", 0)
	if err != nil {
		return history.Checksum{}, unreachable(c, err)
	}
	keys, err := c.Get(ctx, "\x00", clientv3.WithFromKey(), clientv3.WithCountOnly(), clientv3.WithSerializable(), clientv3.WithRev(hash.Header.Revision))
	if err != nil {
		return history.Checksum{}, unreachable(c, err)
	}
	return history.Checksum{Revision: hash.Header.Revision, Compacted: max(hash.CompactRevision, 0), Hash: hash.Hash, Keys: int(keys.Count)}, nil
}

func putChecksum(ctx context.Context, to history.Writer, f history.File, sum history.Checksum) error {
	return to.Put(ctx, f, func(w io.Writer) error { return json.NewEncoder(w).Encode(sum) })
}

func (p *prover) prove(ctx context.Context, dir *history.Reader, member *cluster.Client, t history.Timeline) error {
	sum, err := checksumOf(ctx, member)
	at := time.Now()
	if err != nil {
		return err
	}
	isKept := retry.Until(ctx, 100*time.Millisecond, slow, func() bool { return p.now().head.Last >= sum.Revision || p.now().member != member })
	if !isKept || p.now().member != member || dir.List(ctx) != nil {
		return errNotYet
	}
	t = dir.Timeline(t)
	base := trialBase(t, sum.Revision, p.failed)
	if base.Name == "" {
		return trialError("no snapshot leads to the last change, so a file is missing")
	}
	to := history.Writer{Store: dir.Store, Folder: t.Folder}
	if err := putChecksum(ctx, to, history.FileAt(history.Hash, sum.Revision, at), sum); err != nil {
		return err
	} else if err := backup.CheckRoom("a trial restore", p.Backups.Schedule.Dir, max(base.Size, t.Newest(history.Snapshot).Size)); err != nil {
		return err
	} else if err := (Trial{p.Backups.Schedule.Dir, dir.Only, base.Name, sum.Revision}).inChild(ctx); err != nil {
		return err
	}
	return to.Put(ctx, history.FileAt(history.Proof, sum.Revision, time.Now()), nil)
}

// Trial is one restore from a node's own directory.
type Trial struct {
	Dir, Folder, Snapshot string
	Revision              int64
}

// TrialCommand is the one of this program that runs a Trial, which it is given as JSON.
const TrialCommand = "trial-restore"

// trialError is what a trial has found.
type trialError string

func (e trialError) Error() string { return string(e) }

// inChild keeps the work, the memory and the mapped files out of the gate's process.
func (t Trial) inChild(ctx context.Context) error {
	argument, _ := json.Marshal(t)
	var complaint strings.Builder
	cmd := exec.CommandContext(ctx, "/proc/self/exe", TrialCommand, string(argument))
	cmd.Args[0], cmd.Stderr, cmd.SysProcAttr = "mountgate", &complaint, &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		return err
	}
	_ = unix.Setpriority(unix.PRIO_PGRP, cmd.Process.Pid, 19)
	if err := cmd.Wait(); err == nil || complaint.Len() == 0 {
		return err
	}
	line, _, _ := strings.Cut(strings.TrimPrefix(complaint.String(), "mountgate: "), "\n")
	return trialError(line)
}

// Run is the child's part.
func (t Trial) Run(ctx context.Context) error {
	dir := &history.Reader{Store: store.Dir(t.Dir), Only: t.Folder, WorkDir: t.Dir}
	if err := dir.List(ctx); err != nil {
		return err
	}
	timeline := dir.With(t.Snapshot)
	if timeline.ID == "" {
		return fmt.Errorf("%s is gone", t.Snapshot)
	}
	for _, base := range timeline.Of(history.Snapshot) {
		if base.Name == t.Snapshot {
			made, err := replay.Trial(ctx, dir, timeline, base, t.Revision)
			if err == nil && !made.HashChecked {
				err = errors.New("etcd's hash is gone")
			}
			return err
		}
	}
	return nil
}
