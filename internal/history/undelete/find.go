// Package undelete puts deleted keys back into a cluster that runs. It writes only keys that are absent, and stops nothing.
package undelete

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/kubekey"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
)

// Finding each key's last version before its deletion began.

// Request has either a Prefix or a Namespace.
type Request struct {
	Prefix, Namespace string
	Registry          kubekey.Registry
	// Timeline is an id, or "".
	Timeline string
	// At, if set, takes the keys as they were then. Since, if set, leaves out those that were deleted before.
	At, Since when.When
}

// The most that one run holds in memory.
const (
	MaxKeys  = 500_000
	MaxBytes = 512 << 20
)

// version is a key's last that was not being deleted.
type version struct {
	key    string
	value  []byte
	lease  int64
	object kubekey.Object
	// meta is nil unless it is an object of Kubernetes that can be read.
	meta *metav1.ObjectMeta
	// deleted is zero while the key exists. With inGap, it is the snapshot that first lacked the key.
	deleted history.Revision
	inGap   bool
	// isEarlier means that it was deleted before its namespace was, and so on purpose. It then has no value.
	isEarlier bool
}

// finder is given a history's writes in order. It does no I/O.
type finder struct {
	Request
	versions map[string]*version
	bytes    int
	// began is the revision at which the namespace's last deletion did, or zero. deleting means that this has yet to end.
	began    history.Revision
	deleting bool
	// madeAnew counts the objects that are left to their controllers, by kind.
	madeAnew map[string]int
}

func newFinder(r Request) *finder {
	return &finder{Request: r, versions: map[string]*version{}, madeAnew: map[string]int{}}
}

func (f *finder) matches(key string, o kubekey.Object) bool {
	if f.Namespace != "" {
		return o.Home() == f.Namespace
	}
	return strings.HasPrefix(key, f.Prefix)
}

// isMadeAnew reports whether Kubernetes makes an object again by itself, or has no use for an old one.
func isMadeAnew(o kubekey.Object, meta *metav1.ObjectMeta) bool {
	switch o.Kind {
	case "events", "leases", "masterleases", "ipaddresses":
		return true
	case "pods", "endpointslices":
		return meta != nil && metav1.GetControllerOfNoCopy(meta) != nil
	}
	return false
}

func (f *finder) forget(key string) {
	if v := f.versions[key]; v != nil {
		f.bytes -= len(v.value)
		delete(f.versions, key)
	}
}

func (f *finder) visit(w *history.Write) error {
	key := string(w.KV.Key)
	o := f.Registry.Parse(key)
	if key == "" || !f.matches(key, o) {
		return nil
	}
	isTheNamespace := f.Namespace != "" && o.Kind == kubekey.Namespaces
	if w.Deleted {
		f.delete(key, w.Revision)
		f.deleting = f.deleting && !isTheNamespace
		return nil
	}
	var meta *metav1.ObjectMeta
	if o.Kind != "" {
		meta = kubekey.Metadata(w.KV.Value)
	}
	isGoing := meta != nil && meta.DeletionTimestamp != nil
	if isTheNamespace && isGoing && !f.deleting && f.At.IsZero() {
		f.beginDeletion(w.Revision)
	} else if isTheNamespace && !isGoing {
		f.deleting = false
	}
	// Controllers change what is left of a namespace while it is being deleted.
	if isGoing || f.deleting && f.versions[key] != nil {
		return nil
	}
	f.forget(key)
	if isMadeAnew(o, meta) {
		f.madeAnew[o.Kind]++
		return nil
	} else if f.deleting {
		return nil
	}
	if meta != nil {
		meta = &metav1.ObjectMeta{UID: meta.UID, OwnerReferences: meta.OwnerReferences}
	}
	f.versions[key] = &version{key: key, value: slices.Clone(w.KV.Value), lease: w.KV.Lease, object: o, meta: meta}
	if f.bytes += len(w.KV.Value); f.bytes > MaxBytes || len(f.versions) > MaxKeys {
		return fmt.Errorf("that is more than %d keys or %d MiB; give a longer --prefix, or a later --since", MaxKeys, MaxBytes>>20)
	}
	return nil
}

func (f *finder) delete(key string, at history.Revision) {
	isTooEarly := at.Number < f.Since.Revision || at.Time.Before(f.Since.Time)
	if v := f.versions[key]; v != nil && (isTooEarly || !f.At.IsZero()) {
		f.forget(key)
	} else if v != nil && !v.isEarlier {
		v.deleted = at
	}
}

// beginDeletion leaves out what had been deleted before the namespace was, unless Since says how far to go back.
func (f *finder) beginDeletion(at history.Revision) {
	f.began, f.deleting = at, true
	for _, v := range f.versions {
		if v.deleted.Number != 0 && f.Since.IsZero() {
			f.bytes -= len(v.value)
			v.isEarlier, v.value = true, nil
		}
	}
}

// takeSnapshot begins a span. What it lacks was deleted in the gap before it.
func (f *finder) takeSnapshot(at history.Revision, walk func(func(*history.Write) error) error) error {
	before := maps.Clone(f.versions)
	err := walk(func(w *history.Write) error {
		if w.Time = at.Time; w.Number > at.Number {
			return nil
		}
		if len(before) > 0 {
			delete(before, string(w.KV.Key))
		}
		return f.visit(w)
	})
	for key, v := range before {
		if v.deleted.Number == 0 {
			v.inGap = true
			f.delete(key, at)
		}
	}
	return err
}

// search reads as little of a timeline as the request needs.
func (f *finder) search(ctx context.Context, r *history.Reader, m history.Moment) (searched summary.Span, _ error) {
	t := m.Timeline
	snapshots := t.Of(history.Snapshot)
	start := snapshots[0]
	for _, s := range snapshots {
		isBeforeSince := s.Last < f.Since.Revision || s.To.Before(f.Since.Time.Add(-time.Minute)) // it is named before it is taken
		if s.Last <= m.Number && (isBeforeSince || !f.At.IsZero()) {
			start = s
		}
	}
	for _, span := range t.Spans() {
		if span.Last < start.Last || span.First > m.Number {
			continue
		}
		bases := t.Bases(max(span.First, start.Last))
		base, err := r.OpenNearest(ctx, t, bases)
		if err != nil {
			return searched, err
		}
		after, last := base.Position, min(span.Last, m.Number)
		err = f.takeSnapshot(history.Revision{Number: after.Revision, Time: bases[0].To}, func(visit func(*history.Write) error) error { return base.Walk(ctx, visit) })
		if base.Close(); err == nil {
			err = r.Walk(ctx, t, after, last, r.Showing("reading the changes", after.Revision, last, f.visit))
		}
		if err != nil {
			return searched, err
		}
	}
	return summary.Span{First: start.Last, Last: m.Number, From: start.To, To: m.Time}, nil
}

// candidates are the versions to put back, as far as the history can tell.
func (f *finder) candidates() (found []*version) {
	for _, v := range f.versions {
		// The history may lag behind the end of a namespace's deletion.
		if !v.isEarlier && (v.deleted.Number != 0 || !f.At.IsZero() || f.deleting) {
			found = append(found, v)
		}
	}
	return found
}
