// Package fitness measures a disk with the write pattern of etcd's WAL.
package fitness

import (
	"context"
	"crypto/rand"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// The pattern, as in the fio test that etcd's documentation points to.
const (
	writeSize = 2300
	totalSize = 22 << 20
	Writes    = totalSize / writeSize
	// Guidance is etcd's limit for the p99 of a WAL fsync.
	Guidance = 10 * time.Millisecond
)

// Result is the latency of fdatasync.
type Result struct {
	Writes    int           `json:"writes"`
	P50       time.Duration `json:"p50Nanos"`
	P99       time.Duration `json:"p99Nanos"`
	Max       time.Duration `json:"maxNanos"`
	Pass      bool          `json:"pass"`
	Histogram []Bucket      `json:"histogram"`
}

// Bucket counts the syncs that took less than Below, and no less than the bucket before.
type Bucket struct {
	Below time.Duration `json:"belowNanos"`
	Count int           `json:"count"`
}

// Measure writes in dir until it is done or limit has passed. Its file has no
// name, so nothing is left however it ends.
func Measure(ctx context.Context, dir string, limit time.Duration, progress func(done, total int64)) (Result, error) {
	var st unix.Statfs_t
	if err := unix.Statfs(dir, &st); err != nil {
		return Result{}, fmt.Errorf("%s: %w; name a directory on the disk", dir, err)
	}
	if st.Type == unix.TMPFS_MAGIC || st.Type == unix.RAMFS_MAGIC {
		return Result{}, fmt.Errorf("%s is in memory; name a directory on the disk", dir)
	}
	if free := int64(st.Bavail) * st.Bsize; free < 2*totalSize {
		return Result{}, fmt.Errorf("%s has %d MiB free, and the check could fill it; it needs 44 MiB", dir, free>>20)
	}
	f, err := os.OpenFile(dir, os.O_WRONLY|unix.O_TMPFILE, 0o600)
	if err != nil {
		return Result{}, fmt.Errorf("%w; name a directory that you may write to", err)
	}
	defer f.Close()
	// etcd preallocates its segments too.
	if err := unix.Fallocate(int(f.Fd()), 0, 0, totalSize); err != nil {
		return Result{}, fmt.Errorf("preallocate in %s: %w", dir, err)
	}
	record := make([]byte, writeSize)
	_, _ = rand.Read(record)
	var syncs []time.Duration
	for begun := time.Now(); len(syncs) < Writes && (len(syncs) == 0 || time.Since(begun) < limit); {
		if _, err := f.Write(record); err != nil {
			return Result{}, err
		}
		start := time.Now()
		if err := unix.Fdatasync(int(f.Fd())); err != nil {
			return Result{}, fmt.Errorf("fdatasync in %s: %w", dir, err)
		}
		syncs = append(syncs, time.Since(start))
		progress(max(int64(len(syncs)), int64(Writes*time.Since(begun).Seconds()/limit.Seconds())), Writes)
		if err := ctx.Err(); err != nil {
			return Result{}, err
		}
	}
	return summarize(syncs), nil
}

func summarize(syncs []time.Duration) Result {
	slices.Sort(syncs)
	n := len(syncs)
	r := Result{Writes: n, P50: syncs[(n-1)/2], P99: syncs[(n*99+99)/100-1], Max: syncs[n-1]}
	r.Pass = r.P99 < Guidance
	// Bounds go 1, 2, 5, 10, so that the guidance is one of them.
	for decade := 10 * time.Microsecond; len(syncs) > 0; decade *= 10 {
		for _, below := range []time.Duration{decade, 2 * decade, 5 * decade} {
			count, _ := slices.BinarySearch(syncs, below)
			if count > 0 || len(r.Histogram) > 0 && len(syncs) > 0 {
				r.Histogram, syncs = append(r.Histogram, Bucket{below, count}), syncs[count:]
			}
		}
	}
	return r
}

func (r Result) String() string {
	var b strings.Builder
	for _, bucket := range r.Histogram {
		fmt.Fprintf(&b, "  < %-6s %6d %s\n", bucket.Below, bucket.Count, strings.Repeat("#", (bucket.Count*50+r.Writes-1)/r.Writes))
	}
	verdict := "PASS: p99 is under"
	if !r.Pass {
		verdict = "FAIL: p99 is not under"
	}
	ms := func(d time.Duration) float64 { return d.Seconds() * 1000 }
	fmt.Fprintf(&b, "fdatasync after each of %d writes: p50 %.2f ms, p99 %.2f ms, max %.2f ms\n%s etcd's guidance of %s.",
		r.Writes, ms(r.P50), ms(r.P99), ms(r.Max), verdict, Guidance)
	return b.String()
}
