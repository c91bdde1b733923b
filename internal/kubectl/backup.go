package kubectl

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"

	"github.com/google/renameio/v2"

	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/words"
)

// backupOptions are the operator's choices. to is a file on their own machine.
type backupOptions struct {
	list, acceptHistory bool
	to                  string
}

func (s *session) backUp(ctx context.Context, name string, o backupOptions) error {
	r, err := s.surveyManaged(ctx, name)
	if err != nil {
		return err
	} else if o.list {
		all := []statefulset.Backup{}
		for _, p := range r.Pods {
			all = append(all, p.Status.Backups...)
		}
		return conclude(s, all, r.backups())
	} else if _, err := os.Lstat(o.to); err == nil {
		return fmt.Errorf("%s exists already; give --to the name of a new file", o.to)
	}
	sources := r.wanted(r.votes)
	if len(sources) == 0 {
		sources = r.wanted(hasData)
	}
	if len(sources) == 0 {
		return errors.New("no member has data to save; see: " + r.command("status"))
	}
	source, request := newestMember(sources), statefulset.BackupRequest{}
	accepted := false
	if o.acceptHistory { // each pod judges its own backups
		request = statefulset.BackupRequest{AcceptHistory: true, By: s.operator(ctx)}
		for _, p := range slices.DeleteFunc(sources, func(p Pod) bool { return p.Name == source.Name }) {
			saved, err := call[statefulset.Backup](ctx, &s.client, p, statefulset.CallBackup, request)
			if err != nil {
				return err
			}
			accepted = accepted || saved.Accepted
		}
	}
	saved, err := call[statefulset.Backup](ctx, &s.client, source, statefulset.CallBackup, request)
	if err != nil {
		return err
	}
	text := fmt.Sprintf("Saved and verified %s (%s, revision %d), on the claim for the backups of %s.", saved.Name, words.Size(saved.Size), saved.Revision, source.Name)
	if saved.Doubt != "" {
		text += "\nIt is doubtful, because " + saved.Doubt + ". So restore takes it only by name."
	}
	if saved.Accepted = saved.Accepted || accepted; o.acceptHistory {
		text += "\n" + words.HistoryAccepted(saved.Accepted)
	}
	if o.to != "" {
		if err := s.download(ctx, source, saved, o.to); err != nil {
			return fmt.Errorf("%s is saved on its claim, but could not be copied here: %w", saved.Name, err)
		}
		text += "\nCopied it to " + o.to + ". It holds all of etcd's data, unencrypted."
	}
	return conclude(s, saved, text)
}

// download gives the file its name only once its checksum holds.
func (s *session) download(ctx context.Context, from Pod, b statefulset.Backup, path string) error {
	f, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = f.Cleanup() }()
	name, _ := json.Marshal(b.Name)
	if err := s.run(ctx, nil, f, from.run.exec(false, "call", statefulset.CallDownload, string(name))...); err != nil {
		return err
	}
	sum, stored := sha256.New(), make([]byte, sha256.Size)
	_, copyErr := io.Copy(sum, io.NewSectionReader(f, 0, b.Size-sha256.Size))
	if _, err := f.ReadAt(stored, b.Size-sha256.Size); err != nil || copyErr != nil || !bytes.Equal(stored, sum.Sum(nil)) {
		return errors.New("the copy does not match its checksum; run this again")
	}
	return f.CloseAtomicallyReplace()
}
