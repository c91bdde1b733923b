package snapshot

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcd"
	"github.com/mountgate/mountgate/internal/etcd/cluster"
	"github.com/mountgate/mountgate/internal/etcddir"
)

// GoOn is told every few MiB how far a snapshot has come, and stops it with an error.
type GoOn func(done, total int64) error

// A Source writes a database, and then its checksum.
type Source func(context.Context, *sink) error

// Save writes a snapshot to f, flushes it, and verifies it.
func Save(ctx context.Context, from Source, f *os.File, goOn GoOn) (etcddir.Database, error) {
	to := &sink{file: f, goOn: goOn}
	if err := from(ctx, to); err != nil {
		return etcddir.Database{}, err
	} else if err := goOn(to.done, to.done); err != nil {
		return etcddir.Database{}, err
	}
	flushed := make(chan error, 1)
	go func() { flushed <- f.Sync() }()
	db, err := etcddir.CheckDatabase(ctx, f)
	if err != nil {
		err = fmt.Errorf("etcd's database %w", err)
	}
	return db, errors.Join(err, <-flushed)
}

type sink struct {
	file       *os.File
	goOn       GoOn
	done, next int64
}

// write is told how many bytes will follow.
func (s *sink) write(data []byte, left int64) error {
	const stride = 8 << 20
	if s.done >= s.next {
		s.next += stride
		// One flush of gigabytes at the end would hold up every other on that disk.
		_ = unix.SyncFileRange(int(s.file.Fd()), 0, s.done, unix.SYNC_FILE_RANGE_WRITE)
		if err := s.goOn(s.done, s.done+int64(len(data))+left); err != nil {
			return err
		}
	}
	n, err := s.file.Write(data)
	s.done += int64(n)
	return err
}

// stallAfter is how long a member may send nothing.
const stallAfter = 20 * time.Second

// FromMember asks a member's API.
func FromMember(s etcd.Settings, url string) Source {
	return func(ctx context.Context, to *sink) error {
		c, err := cluster.Dial(s, url)
		if err != nil {
			return err
		}
		defer c.Close()
		ctx, stop := context.WithCancelCause(ctx)
		defer stop(nil)
		stalled := time.AfterFunc(stallAfter, func() { stop(fmt.Errorf("etcd has sent nothing for %s", stallAfter)) })
		defer stalled.Stop()
		stream, err := c.Stream(ctx)
		if err != nil {
			return c.Explain(err)
		}
		// The last message is the checksum of all before it.
		for sum, last := sha256.New(), []byte(nil); ; {
			stalled.Reset(stallAfter)
			message, err := stream.Recv()
			stalled.Stop() // a slow disk is not etcd's fault
			switch {
			case errors.Is(err, io.EOF) && bytes.Equal(last, sum.Sum(nil)):
				return nil
			case errors.Is(err, io.EOF):
				return errors.New("the snapshot that etcd has sent does not match its checksum")
			case err != nil:
				return cmp.Or(context.Cause(ctx), c.Explain(err))
			}
			_, _ = sum.Write(last)
			last = message.Blob
			if err := to.write(last, int64(message.RemainingBytes)); err != nil {
				return err
			}
		}
	}
}

// ErrWritten means that the database has changed while it was read.
var ErrWritten = errors.New("etcd has written to its database meanwhile, so it may be about to serve; see: mountgate status --cluster")

// FromFile reads the database of an etcd that has replayed its log, and applies nothing more.
func FromFile(path string) Source {
	return func(ctx context.Context, to *sink) error {
		f, err := os.Open(path)
		if err != nil {
			return err
		}
		defer f.Close()
		before, err := etcddir.ExtentOf(f)
		if err != nil {
			return fmt.Errorf("%s %w", path, err)
		}
		sum, buffer := sha256.New(), make([]byte, 256<<10)
		for left := before.Size; left > 0; {
			chunk := buffer[:min(int64(len(buffer)), left)]
			if _, err := io.ReadFull(f, chunk); err != nil || ctx.Err() != nil {
				return cmp.Or(err, ctx.Err())
			}
			left -= int64(len(chunk))
			_, _ = sum.Write(chunk)
			if err := to.write(chunk, left); err != nil {
				return err
			}
		}
		if after, _ := etcddir.ExtentOf(f); after != before {
			return ErrWritten
		}
		return to.write(sum.Sum(nil), 0)
	}
}
