package history

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"slices"

	"filippo.io/age"

	"github.com/mountgate/mountgate/internal/history/store"
)

// Writer adds files to one timeline of a store.
type Writer struct {
	Store store.Store
	// Folder is the timeline's.
	Folder string
	// Recipients can read the files. With none, anyone can.
	Recipients []age.Recipient
	// ReadBack has each file read again, and compared with what was sent.
	ReadBack bool
}

// Put stores a file with what content writes, or with nil an empty one.
func (w Writer) Put(ctx context.Context, f File, content func(io.Writer) error) error {
	return w.put(ctx, f, "", func(to io.Writer) (err error) {
		z := compressor(to)
		if content != nil {
			err = content(z)
		}
		return errors.Join(err, endCompression(z))
	})
}

// PutBatch stores a batch, which takes no more writes then.
func (w Writer) PutBatch(ctx context.Context, b *Batch) error {
	if err := endCompression(b.z); err != nil {
		return err
	}
	b.file.Name = w.nameOf(b.file)
	return w.put(ctx, b.File(), b.Previous, func(to io.Writer) error {
		_, err := to.Write(b.body.Bytes())
		return err
	})
}

// Keys is what the names of its files say of the recipients.
func (w Writer) Keys() string {
	if len(w.Recipients) == 0 {
		return ""
	}
	var keys []string
	for _, recipient := range w.Recipients {
		keys = append(keys, fmt.Sprint(recipient))
	}
	slices.Sort(keys)
	return fmt.Sprintf("%.4x", sha256.Sum256(fmt.Append(nil, slices.Compact(keys))))
}

func (w Writer) nameOf(f File) string {
	if f.Keys = w.Keys(); f.Keys != "" {
		return path.Join(w.Folder, f.baseName()+encryptedSuffix)
	}
	return path.Join(w.Folder, f.baseName())
}

// put takes a name that exists for done: that file has the same revisions of the same timeline.
func (w Writer) put(ctx context.Context, f File, previous Digest, compressed func(io.Writer) error) error {
	name, sent := w.nameOf(f), sha256.New()
	whole := func(to io.Writer) error {
		if err := writeHeader(to, name, previous); err != nil {
			return err
		}
		return compressed(to)
	}
	err := w.Store.Put(ctx, name, func(to io.Writer) error {
		if w.ReadBack {
			to = io.MultiWriter(to, sent)
		}
		if len(w.Recipients) == 0 {
			return whole(to)
		}
		encrypted, err := age.Encrypt(to, w.Recipients...)
		if err != nil {
			return err
		} else if err := whole(encrypted); err != nil {
			return err
		}
		return encrypted.Close()
	})
	switch {
	case errors.Is(err, fs.ErrExist):
		return w.checkExists(ctx, name)
	case err == nil && w.ReadBack:
		return w.compare(ctx, name, sent.Sum(nil))
	}
	return err
}

func (w Writer) checkExists(ctx context.Context, name string) error {
	file, err := w.Store.Open(ctx, name)
	if err != nil {
		return fmt.Errorf("the store refuses %s as a file that exists, and does not have it: %w", name, err)
	}
	return file.Close()
}

// compare deletes a file that is not as it was sent, so that it is sent again.
func (w Writer) compare(ctx context.Context, name string, sent []byte) error {
	stored := sha256.New()
	file, err := w.Store.Open(ctx, name)
	if err == nil {
		defer file.Close()
		_, err = io.Copy(stored, file)
	}
	if err != nil {
		return fmt.Errorf("the store has taken %s, and does not give it back: %w", name, err)
	} else if !bytes.Equal(stored.Sum(nil), sent) {
		return errors.Join(fmt.Errorf("the store has taken %s, and gives other bytes back; check the server", name), w.Store.Delete(ctx, name))
	}
	return nil
}
