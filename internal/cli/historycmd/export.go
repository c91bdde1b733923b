package historycmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/rebuild"
	"github.com/mountgate/mountgate/internal/history/replay"
	"github.com/mountgate/mountgate/internal/linux/paths"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/words"
)

// The commands that take files out of a store.

func addAt(cmd *cobra.Command, at *when.When, byDefault string) {
	cmd.Flags().Var(at, "at", `a revision, a time, or "10m ago" (default: `+byDefault+")")
}

const lastChange = "the last change that was kept"

// outPath takes a pod's for one among its backups.
func outPath(r reading, out string) (string, error) {
	if r.home.host == nil && r.home.Dir != "" {
		return filepath.Join(r.home.Dir, filepath.Base(out)), nil
	} else if paths.IsThere(out) {
		return "", outcome.WrongCall.Errorf("%s exists already; give --out a new name", out)
	}
	return cli.Absolute("--out", out)
}

func exportCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "export [VOLUME]", Short: "Write an ordinary snapshot of any moment",
		Long:    "Write an ordinary snapshot, at that very revision, for etcdutl or any other tool.\nThe file holds every Secret, and gets its name only once it is whole.",
		Example: "  mountgate history export --at \"10m ago\" --out etcd.db",
	}
	var at when.When
	addAt(cmd, &at, lastChange)
	out := cmd.Flags().String("out", "", "the new `file`")
	compact := cmd.Flags().Bool("compact", false, "leave out all earlier revisions, and not only those that etcd had compacted by then")
	return reads(cmd, func(ctx context.Context, r reading) error {
		if strings.HasSuffix(*out, "/") {
			return outcome.WrongCall.Errorf("--out names the new file, and not its directory; add a name, such as etcd.db")
		}
		path, err := outPath(r, *out)
		if err != nil {
			return err
		} else if !cmd.Flags().Changed("work-dir") {
			r.WorkDir = filepath.Dir(path)
		}
		moment, err := r.Find(ctx, r.timeline, at)
		if err != nil {
			return err
		}
		made, err := replay.Export(ctx, r.Reader, moment, path, *compact)
		if err != nil {
			return fmt.Errorf("no snapshot was written: %w", err)
		} else if r.json {
			return cli.PrintJSON(made)
		}
		fmt.Printf("Wrote %s (%s, %s): %s.\nIt holds every Secret.\n", path, words.Size(made.Bytes), words.Count(made.Keys, "key"), made.Moment)
		return nil
	})
}

// unpacked is the JSON of history files.
type unpacked struct {
	Dir   string   `json:"dir"`
	Files []string `json:"files"`
}

func filesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "files [VOLUME]", Short: "Unpack the keys and settings that a control plane on new machines needs",
		Long: `Unpack what a control-plane node has sent to an encrypted store: under needed, the files
that cannot be made again; under reference, the rest of its settings; and kubeadm.yaml.`,
		Example: "  mountgate history files --from s3://bucket/prefix --identity key.txt --out /root/rebuild",
	}
	var at when.When
	addAt(cmd, &at, "the newest")
	out := cmd.Flags().String("out", "", "the new `directory`")
	return reads(cmd, func(ctx context.Context, r reading) error {
		dir, err := outPath(r, *out)
		if err != nil {
			return err
		}
		t, err := r.Choose(r.timeline, at)
		if err != nil {
			return err
		}
		var chosen history.File
		for _, f := range t.Of(history.Rebuild) {
			if chosen.Name == "" || at.IsZero() || f.Last <= at.Revision || f.To.Before(at.Time) {
				chosen = f
			}
		}
		if chosen.Name == "" {
			return errors.New("timeline " + t.ID + " of " + r.Store.String() + " has no such files. Only a control-plane node sends them, and only to a remote store that is encrypted. To see the other timelines, run: mountgate history list")
		}
		var archive []byte
		found := unpacked{Dir: dir}
		err = r.Read(ctx, chosen, func(content io.Reader) (err error) {
			archive, err = rebuild.Read(content)
			return err
		})
		if err == nil {
			found.Files, err = rebuild.Unpack(archive, dir)
		}
		if err != nil {
			return err
		} else if r.json {
			return cli.PrintJSON(found)
		}
		fmt.Printf("Unpacked the files of %s into %s:\n", when.Both(chosen.To), dir)
		for _, name := range found.Files {
			if !strings.HasPrefix(name, rebuild.Reference+"/") {
				fmt.Println("  " + words.Plain(name))
			}
		}
		fmt.Println("They hold the cluster's private keys. Delete them once it is rebuilt.")
		return nil
	})
}
