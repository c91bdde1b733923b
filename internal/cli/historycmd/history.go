// Package historycmd has the commands that read a store of history: history, undelete and restore.
package historycmd

import (
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/backup"
	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/capture"
	"github.com/mountgate/mountgate/internal/history/replay"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/words"
)

// The commands that tell what a store has.

// Commands returns them all.
func Commands() []*cobra.Command {
	return []*cobra.Command{restoreCommand(), undeleteCommand(), historyCommand(), trialCommand()}
}

func historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history", Short: "See, check and export every change that has been kept", Example: "  mountgate history list",
		Long: `See, check and export every change that has been kept. These change nothing in etcd,
and with --from they run on any machine. WHEN is a revision, a time, or "10m ago".`,
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(listCommand(), verifyCommand(), changesCommand(), exportCommand(), filesCommand())
	return cmd
}

// reading is one run of such a command.
type reading struct {
	*history.Reader
	home     home
	timeline string
	json     bool
}

// reads gives a command its flags, and its work.
func reads(cmd *cobra.Command, work func(context.Context, reading) error) *cobra.Command {
	flags := addStoreFlags(cli.AddVolumeFlags(cmd))
	cli.AddOutput(cmd)
	cmd.Args = atMostOneVolume
	cmd.RunE = func(_ *cobra.Command, args []string) error { return flags.read(args, work) }
	return cmd
}

// read opens the store for work.
func (f *storeFlags) read(args []string, work func(context.Context, reading) error) error {
	r, h, err := f.open(args)
	if err != nil {
		return err
	}
	defer r.Close()
	if f.timeline != "" {
		if err := r.CheckTimeline(f.timeline); err != nil {
			return err
		}
	}
	return f.withRoom(work(f.Cmd.Context(), reading{r, h, f.timeline, cli.AddOutput(f.Cmd).IsJSON()}))
}

func (r reading) timelines() []history.Timeline {
	return slices.DeleteFunc(slices.Clone(r.Timelines), func(t history.Timeline) bool { return !strings.HasPrefix(t.ID, strings.TrimSpace(r.timeline)) })
}

// listing is the JSON of history list.
type listing struct {
	Store     string             `json:"store"`
	Timelines []summary.Timeline `json:"timelines"`
	Doubtful  []backup.Backup    `json:"doubtful,omitempty"`
}

func listCommand() *cobra.Command {
	return reads(&cobra.Command{
		Use: "list [VOLUME]", Short: "Show which moments can be restored, the gaps, and the last proof",
		Long:    "Show each timeline's window, its gaps, its size, and when it was last proved.\nIt reads only the files' names, so it needs no key.",
		Example: "  mountgate history list\n  mountgate history list --from s3://bucket/prefix",
	}, func(_ context.Context, r reading) error {
		found := listing{Store: r.Store.String(), Timelines: []summary.Timeline{}, Doubtful: r.Doubtful}
		for _, t := range r.timelines() {
			found.Timelines = append(found.Timelines, t.Summary())
		}
		if r.json {
			return cli.PrintJSON(found)
		}
		fmt.Printf("%s has %s.\n", found.Store, words.Count(len(found.Timelines), "timeline"))
		for _, t := range found.Timelines {
			printTimeline(t)
		}
		if len(found.Doubtful) > 0 {
			fmt.Println("\nDoubtful backups, which restore takes only with --snapshot:")
		}
		for _, b := range found.Doubtful {
			fmt.Println("  " + words.Plain(b.Path))
		}
		return nil
	})
}

func printTimeline(t summary.Timeline) {
	line := func(label, text string) { fmt.Printf("  %-9s %s\n", label, text) }
	fmt.Printf("\ntimeline %s\n", t.ID)
	for i, span := range t.Spans {
		if i > 0 {
			line("GAP", fmt.Sprint(span.From.Sub(t.Spans[i-1].To).Round(time.Second), ", of which no change was kept"))
		}
		line("restores", span.String())
	}
	if t.Incomplete {
		line("DAMAGED", "it has changes to which no snapshot leads, so a file is missing, or is still being uploaded")
	}
	line("size", words.Size(t.Bytes)+", with "+words.Count(t.Snapshots, "snapshot"))
	if t.Proved.IsZero() {
		line("proved", "never")
	} else {
		line("proved", when.Both(t.Proved))
	}
}

// verification is the JSON of history verify.
type verification struct {
	Store     string            `json:"store"`
	Timelines []replay.Verified `json:"timelines"`
	// Notes are no damage.
	Notes []string `json:"notes,omitempty"`
}

func verifyCommand() *cobra.Command {
	return reads(&cobra.Command{
		Use: "verify [VOLUME]", Short: "Read a store through, and restore it on trial",
		Long: `Read every file, replay every change, compare etcd's own hashes, and restore the last
moment into a file that is not kept. It fails on any damage. Run it once with the
private key when you set a remote store up: that ends the warning HistoryKeyUnproved.`,
		Example: "  mountgate history verify\n  mountgate history verify --from remote --identity key.txt",
	}, func(ctx context.Context, r reading) error {
		found, damage, unopened := verification{Store: r.Store.String()}, 0, 0
		for _, t := range r.timelines() {
			verified, err := replay.Verify(ctx, r.Reader, t)
			if err != nil {
				return err
			}
			found.Timelines, damage, unopened = append(found.Timelines, verified), damage+len(verified.Damage), unopened+verified.Unopened
		}
		switch isRestored := slices.ContainsFunc(found.Timelines, func(v replay.Verified) bool { return v.Restored != 0 }); {
		case damage > 0:
		case isRestored:
			found.Notes = r.NoteKeyProof(ctx)
		case unopened > 0 && len(r.KeysUsed()) == 0:
			return history.ErrWrongKey
		case unopened == 0:
			return fmt.Errorf("%s has nothing to restore yet; check its name, and on a node see: mountgate status", r.Store)
		}
		switch err := printVerification(found, r.json); {
		case damage > 0:
			return fmt.Errorf("%s is DAMAGED. A restore stops at a damaged file, and never goes past it. Take a new backup, and check the disk or the server", r.Store)
		case unopened > 0:
			return fmt.Errorf("%s could not be checked, being for another key, or damaged at the start; if the recipients have changed, put both private keys in the file", words.Count(unopened, "file"))
		default:
			return err
		}
	})
}

func printVerification(found verification, asJSON bool) error {
	if asJSON {
		return cli.PrintJSON(found)
	}
	fmt.Printf("%s has been read through.\n", found.Store)
	for _, v := range found.Timelines {
		printTimeline(v.Timeline)
		for _, damage := range v.Damage {
			fmt.Printf("  %-9s %s\n", "DAMAGED", damage)
		}
		if v.Restored != 0 {
			fmt.Printf("  %-9s revision %d was restored, and %s of etcd's matched\n", "ok", v.Restored, words.Count(v.Hashes, "hash"))
		}
	}
	for _, note := range found.Notes {
		fmt.Println("\n" + note)
	}
	return nil
}

// trialCommand is what the daemon runs as its child.
func trialCommand() *cobra.Command {
	return &cobra.Command{
		Use: capture.TrialCommand + " JSON", Short: "Restore a node's own directory on trial", Hidden: true, Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			var trial capture.Trial
			if err := json.Unmarshal([]byte(args[0]), &trial); err != nil {
				return err
			}
			return trial.Run(cmd.Context())
		},
	}
}
