package capture

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/store"
)

// What is done alike to the directory and to the remote store. Changes are always read from the directory.

// copyChanges writes as much of a stretch as one file takes, and returns that file.
func copyChanges(ctx context.Context, from *history.Reader, t history.Timeline, s stretch, limit int64, to history.Writer) (history.File, error) {
	last, size := s.after, int64(0)
	for _, f := range t.Of(history.Changes) {
		if f.Has(last+1) && last < s.last && (size == 0 || size+f.Size <= limit) {
			last, size = min(f.Last, s.last), size+f.Size
		}
	}
	batch := &history.Batch{}
	batch.Reserve(min(size, maxMerged))
	err := from.Walk(ctx, t, history.Position{Revision: s.after}, max(last, s.after+1), func(w *history.Write) error {
		if batch.File().Last == 0 {
			batch.Previous = w.Previous
		}
		return batch.Add(w)
	})
	if err == nil {
		err = to.PutBatch(ctx, batch)
	}
	return batch.File(), err
}

// merge replaces runs of small files, as far as the local timeline has their revisions.
func merge(ctx context.Context, from *history.Reader, local, of history.Timeline, to history.Writer) (errs error) {
	to.ReadBack = true
	for _, run := range mergeable(of, to.Keys(), time.Now()) {
		s := stretchOf(run)
		// A run that was interrupted has left the merged file.
		merged := run[max(slices.IndexFunc(run, func(f history.File) bool { return stretchOf([]history.File{f}) == s }), 0)]
		if merged.Last != s.last || merged.First != s.after+1 {
			if span := local.SpanOf(s.last); span.First == 0 || span.First > s.after && local.ChangesWith(s.after+1).Name == "" {
				continue
			}
			var err error
			if merged, err = copyChanges(ctx, from, local, s, 8*maxMerged, to); err != nil || merged.Last != s.last {
				errs = errors.Join(errs, err)
				continue
			}
		}
		if err := remove(ctx, to.Store, slices.DeleteFunc(run, func(f history.File) bool { return f.Name == merged.Name })); err != nil {
			return errors.Join(errs, err)
		}
	}
	return errs
}

// remove goes from the oldest to the newest, so that what is left if it is interrupted can be restored.
func remove(ctx context.Context, s store.Store, files []history.File) error {
	for _, f := range files {
		if err := s.Delete(ctx, f.Name); err != nil {
			return err
		}
	}
	return nil
}

// leftovers are the files that a killed writer has left in the folders of timelines.
func leftovers(c history.Catalog) (files []history.File) {
	for _, e := range c.Others {
		if strings.Contains(e.Name, "/") && strings.HasSuffix(e.Name, store.Partial) && time.Since(e.Modified) > time.Hour {
			files = append(files, history.File{Name: e.Name})
		}
	}
	return files
}
