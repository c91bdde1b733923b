package kubectl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/statefulset"
	"github.com/mountgate/mountgate/internal/words"
)

// The commands of the history are mountgate's own, run in a pod. A private key goes there on standard input, and is never stored.

// historyOptions are the operator's choices.
type historyOptions struct {
	// passed are the flags that go to the pod as they are.
	passed        *pflag.FlagSet
	identity, pod string
	key           []byte
}

func addHistoryFlags(cmd *cobra.Command, more func(passed *pflag.FlagSet)) *historyOptions {
	o := &historyOptions{passed: pflag.NewFlagSet("", pflag.ContinueOnError)}
	o.passed.String("from", "", "the `store`: remote for the chart's, or s3://BUCKET/PREFIX (default: a member's claim for backups)")
	o.passed.String("endpoint", "", "the `URL` of the bucket's server (default: the chart's, or Amazon's)")
	o.passed.String("region", "", "the bucket's region")
	o.passed.String("timeline", "", "the `id` of a timeline, or its start, as history list shows it")
	more(o.passed)
	cmd.Flags().AddFlagSet(o.passed)
	cmd.Flags().StringVar(&o.identity, "identity", "", "the `file` of the private key, on this machine, for a store that is encrypted")
	cmd.Flags().StringVar(&o.pod, "pod", "", "use this pod's claim for backups (default: the one with the most history)")
	return o
}

func addAt(passed *pflag.FlagSet) {
	passed.Var(new(when.When), "at", `a revision, a time, or "10m ago"`)
}

// flags are those that were given. A time is spelled so that the pod's zone and clock do not matter.
func (o *historyOptions) flags() (flags []string) {
	o.passed.VisitAll(func(f *pflag.Flag) {
		if f.Changed {
			flags = append(flags, "--"+f.Name+"="+f.Value.String())
		}
	})
	return flags
}

// typed are those flags as they were typed, or "" if there is none.
func (o *historyOptions) typed() (text string) {
	o.passed.VisitAll(func(f *pflag.Flag) {
		if at, is := f.Value.(*when.When); is && f.Changed {
			text += " --at " + at.Typed
		} else if f.Changed {
			text += " --" + f.Name + " " + f.Value.String()
		}
	})
	return strings.TrimSpace(text)
}

func windowOf(p Pod) summary.Span { return p.Status.History.Local.Timeline.Window() }

// mostHistory returns the pod whose history reaches furthest. If several are up to date, it is the one that reaches back furthest.
func mostHistory(pods []Pod, areServing bool) Pod {
	best := slices.MaxFunc(pods, func(a, b Pod) int { return cmp.Compare(windowOf(a).Last, windowOf(b).Last) })
	for _, p := range pods {
		local := p.Status.History.Local
		isCurrent := areServing && windowOf(p).Last != 0 && local.Lag(p.Status.History.Time) < 2*time.Second && local.Timeline.Cluster == best.Status.History.Local.Timeline.Cluster
		if isCurrent && windowOf(p).From.Before(windowOf(best).From) {
			best = p
		}
	}
	return best
}

func (o *historyOptions) choosePod(r Report, among func(Pod) bool) (Pod, error) {
	pods := r.wanted(func(p Pod) bool { return among(p) && cmp.Or(o.pod, p.Name) == p.Name })
	if len(pods) == 0 {
		return Pod{}, errors.New("no such pod can do this just now; see: " + r.command("status"))
	}
	return mostHistory(pods, r.Cluster.HasQuorum()), nil
}

// podToRead is the one in which a command reads the history.
func (s *session) podToRead(ctx context.Context, name string, o *historyOptions) (Pod, error) {
	r, err := s.surveyManaged(ctx, name)
	if err != nil {
		return Pod{}, err
	}
	return o.choosePod(r, Pod.answers)
}

// plainStdout keeps what a pod prints from steering the terminal.
func plainStdout() io.Writer {
	return lineWriter(func(line string) { fmt.Println(words.Plain(line)) })
}

// inPod runs a command of the history, and shows its progress.
func (s *session) inPod(ctx context.Context, p Pod, o *historyOptions, out io.Writer, command ...string) (err error) {
	args := slices.Concat([]string{"--socket=" + statefulset.DefaultSocket}, p.run.flags, o.flags())
	if o.identity != "" && o.key == nil {
		if o.key, err = os.ReadFile(o.identity); err != nil {
			return fmt.Errorf("read the private key: %w", err)
		}
	}
	var in io.Reader
	if o.identity != "" {
		in, args = bytes.NewReader(o.key), append(args, "--identity=-")
	}
	target := p.run
	target.flags = nil
	return s.stream(ctx, in, out, target.exec(in != nil, command[0], slices.Concat(command[1:], args)...)...)
}

func (s *session) historyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "history", Short: "See, check and export every change that has been kept", Example: "  kubectl mountgate history list",
		Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(
		s.passedOn("list", "Show which moments can be restored, the gaps, and the last proof", func(*pflag.FlagSet) {}),
		s.passedOn("verify", "Read a store through, and restore it on trial", func(*pflag.FlagSet) {}),
		s.passedOn("changes", "Show what was made, changed and deleted, and when", func(passed *pflag.FlagSet) {
			passed.String("prefix", "", "only the keys that begin with this")
			passed.Var(new(when.When), "since", "leave out what is earlier")
			passed.Var(new(when.When), "until", "leave out what is later")
			passed.Bool("keys", false, "show each change by itself, with its key")
		}),
		s.exportCommand(),
	)
	return cmd
}

func (s *session) passedOn(verb, short string, flags func(*pflag.FlagSet)) *cobra.Command {
	cmd := &cobra.Command{Use: verb + " [STATEFULSET]", Short: short, Example: "  kubectl mountgate history " + verb + " etcd"}
	o := addHistoryFlags(cmd, flags)
	return s.runs(cmd, func(ctx context.Context, name string) error {
		p, err := s.podToRead(ctx, name, o)
		if err != nil {
			return err
		}
		s.printed = true // the pod prints the JSON, also of an error
		return s.inPod(ctx, p, o, plainStdout(), "history", verb, "--output="+s.output)
	})
}

// export leaves a snapshot among a pod's backups.
func (s *session) export(ctx context.Context, p Pod, o *historyOptions, name string, compact bool) (made summary.Export, _ error) {
	var out bytes.Buffer
	err := s.inPod(ctx, p, o, &out, "history", "export", "--output=json", "--out="+name, fmt.Sprint("--compact=", compact))
	if err != nil {
		return made, err
	}
	return made, json.Unmarshal(out.Bytes(), &made)
}

// discard deletes that again. If it cannot, the pod does so later.
func (s *session) discard(ctx context.Context, p Pod, name string) {
	_, _ = call[struct{}](context.WithoutCancel(ctx), &s.client, p, statefulset.CallDiscard, name)
}

func (s *session) exportCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "export [STATEFULSET]", Short: "Write an ordinary snapshot of any moment, on this machine", Example: "  kubectl mountgate history export etcd --at \"10m ago\" --out etcd.db"}
	o := addHistoryFlags(cmd, addAt)
	out := cmd.Flags().String("out", "", "the new `file`")
	_ = cmd.MarkFlagRequired("out")
	return s.runs(cmd, func(ctx context.Context, name string) error {
		if _, err := os.Lstat(*out); err == nil {
			return fmt.Errorf("%s exists already; give --out a new name", *out)
		}
		p, err := s.podToRead(ctx, name, o)
		if err != nil {
			return err
		}
		file := statefulset.ExportName(p.Name, false)
		made, err := s.export(ctx, p, o, file, false)
		if err != nil {
			return err
		}
		defer s.discard(ctx, p, file)
		if err := s.download(ctx, p, statefulset.Backup{Name: file, Size: made.Bytes}, *out); err != nil {
			return err
		}
		made.Path = *out
		return conclude(s, made, fmt.Sprintf("Wrote %s (%s): %s.\nIt holds all of etcd's data, unencrypted.", *out, words.Size(made.Bytes), made.Moment))
	})
}

func (s *session) undeleteCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "undelete [STATEFULSET]", Short: "Put deleted keys back into etcd while it runs",
		Long: `Put deleted keys back from the history, each as it was before its deletion began.
It writes only keys that are absent, and stops nothing. --namespace is where the
StatefulSet is; for a namespace of a Kubernetes that this etcd serves, use --kube-namespace.`,
		Example: "  kubectl mountgate undelete etcd --prefix /config/",
	}
	var inner string
	cmd.Flags().StringVar(&inner, "kube-namespace", "", "put back this namespace of the Kubernetes whose data this etcd has")
	o := addHistoryFlags(cmd, func(passed *pflag.FlagSet) {
		addAt(passed)
		passed.String("prefix", "", "put back the keys that begin with this")
		passed.Var(new(when.When), "since", "leave out what was deleted before this")
		passed.String("etcd-prefix", "/registry", "that API server's flag of that name")
	})
	cmd.PreRunE = func(cmd *cobra.Command, _ []string) error {
		if inner == "" && !cmd.Flags().Changed("prefix") {
			return errors.New("say what to put back, with --prefix or --kube-namespace; here --namespace is only where the StatefulSet is")
		}
		return nil
	}
	s.addConfirm(cmd)
	return s.runs(cmd, func(ctx context.Context, name string) error {
		r, err := s.surveyManaged(ctx, name)
		if err != nil {
			return err
		}
		p, err := o.choosePod(r, r.votes)
		if err != nil {
			return err
		}
		command := []string{"undelete", r.Name}
		if inner != "" {
			command = append(command, "--namespace="+inner)
		}
		for { // a plan that has changed meanwhile is shown anew
			if err := s.undelete(ctx, p, o, command); err == nil || !strings.Contains(err.Error(), statefulset.OtherKeysMissing) {
				return err
			}
		}
	})
}

func (s *session) undelete(ctx context.Context, p Pod, o *historyOptions, command []string) error {
	var out bytes.Buffer
	var planned outcome.Report[struct {
		Text []string `json:"plan"`
		// Digest makes the pod refuse if it then finds other keys.
		Digest string `json:"digest"`
	}]
	if err := s.inPod(ctx, p, o, &out, append(command, "--agreed=none", "--output=json")...); err != nil {
		return err
	} else if err := json.Unmarshal(out.Bytes(), &planned); err != nil {
		return err
	} else if s.dryRun && s.json() {
		return conclude(s, json.RawMessage(out.Bytes()), "")
	} else if err := s.confirm(ctx, planned.Result.Text...); err != nil {
		return err
	}
	out.Reset()
	err := s.inPod(ctx, p, o, &out, append(command, "--agreed="+planned.Result.Digest, "--output="+s.output)...)
	if out.Len() > 0 && (err == nil || outcome.Of(err, outcome.Failed) != outcome.Refused) {
		s.printed = true
		_, _ = out.WriteTo(plainStdout())
	}
	return err
}
