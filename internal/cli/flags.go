// Package cli is what mountgate's commands share: their flags, the question before a change, and how they end.
package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	"k8s.io/klog/v2"
	mountutils "k8s.io/mount-utils"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/words"
)

// The usual places.
const DefaultKubeletDir, DefaultStateDir, DefaultConfig = "/var/lib/kubelet", "/var/lib/mountgate", "/etc/mountgate/host.yaml"

// StateDir is the --state-dir flag.
type StateDir string

func AddStateDir(cmd *cobra.Command) *StateDir {
	dir := StateDir(DefaultStateDir)
	cmd.Flags().Var(&dir, "state-dir", "directory of this node's records and file pool")
	return &dir
}

func (d *StateDir) String() string { return string(*d) }
func (*StateDir) Type() string     { return "dir" }

func (d *StateDir) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	abs, err := filepath.Abs(text)
	*d = StateDir(abs)
	return err
}

// CheckOutside keeps the state out of the directory that kubeadm reset empties.
func (d *StateDir) CheckOutside(kubeletDir string) error {
	if mountutils.PathWithinBase(kmount.Resolve(d.String()), kmount.Resolve(kubeletDir)) {
		return fmt.Errorf("the state directory %s lies under the kubelet directory %s, which kubeadm reset empties; choose another --state-dir", d, kubeletDir)
	}
	return nil
}

func AddMetricsAddress(cmd *cobra.Command) *string {
	return cmd.Flags().String("metrics-address", "", "host:port to serve /metrics and /healthz on, and for the host gate /status (default: none)")
}

// Output is the -o flag.
type Output string

func AddOutput(cmd *cobra.Command) *Output {
	o := Output("text")
	cmd.Flags().VarP(&o, "output", "o", "text or json")
	return &o
}

func (o *Output) String() string { return string(*o) }
func (*Output) Type() string     { return "format" }
func (o *Output) IsJSON() bool   { return *o == "json" }

func (o *Output) Set(text string) error {
	if *o = Output(strings.ToLower(text)); *o != "text" && *o != "json" {
		return errors.New("use text or json")
	}
	return nil
}

func PrintJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Whether a command goes on where there is no terminal to ask on.
const GoesOn, NeedsYes = false, true

// AddConfirm returns a function that says what is about to happen and, on a terminal, asks first.
func AddConfirm(cmd *cobra.Command, strict bool) func(plan string) error {
	yes := cmd.Flags().BoolP("yes", "y", false, "do not ask, even on a terminal")
	dryRun := cmd.Flags().Bool("dry-run", false, "say what would be done, and stop")
	return func(plan string) error {
		out := os.Stdout
		if format := cmd.Flags().Lookup("output"); format != nil && format.Value.String() == "json" {
			out = os.Stderr
		}
		_, _ = fmt.Fprintln(out, plan)
		switch canAsk := term.IsTerminal(int(os.Stdin.Fd())); {
		case *dryRun:
			return ErrDryRun
		case *yes, !canAsk && !strict:
			return nil
		case !canAsk:
			return errors.New("there is no terminal to ask on, so nothing was changed; to go on, add --yes")
		}
		return dialog.AskToGoOn(cmd.Context(), out)
	}
}

func NewDialog(confirm func(plan string) error) *dialog.Dialog {
	n := NewNarrator()
	return &dialog.Dialog{
		Confirm: confirm, Progress: n.Progress, Say: n.Say,
		Conclude: func(lines ...string) { fmt.Println(strings.Join(lines, "\n")) },
	}
}

// AddDialog is addConfirm for a command that may move data.
func AddDialog(cmd *cobra.Command) *dialog.Dialog {
	talk := NewDialog(AddConfirm(cmd, GoesOn))
	cmd.Flags().DurationVar(&talk.Wait, "wait", 40*time.Second, "how long to wait for an etcd that is being stopped")
	return talk
}

var ErrDryRun = errors.New("dry run")

// Finish prints the last line of a command that was confirmed.
func Finish(err error, done string) error {
	if errors.Is(err, ErrDryRun) {
		done, err = "Nothing was changed.", nil
	}
	if err == nil && done != "" {
		fmt.Println(done)
	}
	return err
}

func OneArgument(what string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != 1 {
			return fmt.Errorf("name one %s; see: %s --help", what, cmd.CommandPath())
		}
		return nil
	}
}

// durationFlag is pflag's own, which knows no unit above hours.
type durationFlag struct{ pflag.Value }

func (f durationFlag) Set(text string) error {
	d, err := words.ParseDuration(text)
	if err != nil {
		return err
	}
	return f.Value.Set(d.String())
}

// AcceptDays has every flag that takes a duration read it as the config does.
func AcceptDays(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Value.Type() == "duration" {
				f.Value = durationFlag{f.Value}
			}
		})
	}
}

// Absolute refuses an empty path, which is what a variable that is not set gives.
func Absolute(flag, path string) (string, error) {
	if path == "" {
		return "", fmt.Errorf("%s needs a path", flag)
	}
	return filepath.Abs(path)
}

// LogOnlyErrors is for a command that says in its own words what it does, unless -v asks for more.
func LogOnlyErrors(*cobra.Command, []string) {
	if !klog.V(1).Enabled() {
		klog.LogToStderr(false) // errors still go there
		klog.SetOutput(io.Discard)
	}
}
