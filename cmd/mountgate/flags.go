package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"golang.org/x/term"
	mountutils "k8s.io/mount-utils"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/words"
)

const defaultKubeletDir, defaultStateDir = "/var/lib/kubelet", "/var/lib/mountgate"

// stateDir is the --state-dir flag.
type stateDir string

func addStateDir(cmd *cobra.Command) *stateDir {
	dir := stateDir(defaultStateDir)
	cmd.Flags().Var(&dir, "state-dir", "directory of this node's records and file pool")
	return &dir
}

func (d *stateDir) String() string { return string(*d) }
func (*stateDir) Type() string     { return "dir" }

func (d *stateDir) Set(text string) error {
	if text == "" {
		return errors.New("it is empty")
	}
	abs, err := filepath.Abs(text)
	*d = stateDir(abs)
	return err
}

// checkOutside keeps the state out of the directory that kubeadm reset empties.
func (d *stateDir) checkOutside(kubeletDir string) error {
	if mountutils.PathWithinBase(kmount.Resolve(d.String()), kmount.Resolve(kubeletDir)) {
		return fmt.Errorf("the state directory %s lies under the kubelet directory %s, which kubeadm reset empties; choose another --state-dir", d, kubeletDir)
	}
	return nil
}

func addMetricsAddress(cmd *cobra.Command) *string {
	return cmd.Flags().String("metrics-address", "", "host:port to serve /metrics and /healthz on, and for the host gate /status (default: none)")
}

// output is the -o flag.
type output string

func addOutput(cmd *cobra.Command) *output {
	o := output("text")
	cmd.Flags().VarP(&o, "output", "o", "text or json")
	return &o
}

func (o *output) String() string { return string(*o) }
func (*output) Type() string     { return "format" }
func (o *output) json() bool     { return *o == "json" }

func (o *output) Set(text string) error {
	if *o = output(strings.ToLower(text)); *o != "text" && *o != "json" {
		return errors.New("use text or json")
	}
	return nil
}

func printJSON[T any](value T) error {
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Whether a command goes on where there is no terminal to ask on.
const goesOn, needsYes = false, true

// addConfirm returns a function that says what is about to happen and, on a terminal, asks first.
func addConfirm(cmd *cobra.Command, strict bool) func(plan string) error {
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
			return errDryRun
		case *yes, !canAsk && !strict:
			return nil
		case !canAsk:
			return errors.New("there is no terminal to ask on, so nothing was changed; to go on, add --yes")
		}
		return dialog.AskToGoOn(cmd.Context(), out)
	}
}

func newDialog(confirm func(plan string) error) *dialog.Dialog {
	n := newNarrator()
	return &dialog.Dialog{
		Confirm: confirm, Progress: n.progress, Say: n.say,
		Conclude: func(lines ...string) { fmt.Println(strings.Join(lines, "\n")) },
	}
}

// addDialog is addConfirm for a command that may move data.
func addDialog(cmd *cobra.Command) *dialog.Dialog {
	talk := newDialog(addConfirm(cmd, goesOn))
	cmd.Flags().DurationVar(&talk.Wait, "wait", 40*time.Second, "how long to wait for an etcd that is being stopped")
	return talk
}

var errDryRun = errors.New("dry run")

// finish prints the last line of a command that was confirmed.
func finish(err error, done string) error {
	if errors.Is(err, errDryRun) {
		done, err = "Nothing was changed.", nil
	}
	if err == nil && done != "" {
		fmt.Println(done)
	}
	return err
}

func oneArgument(what string) cobra.PositionalArgs {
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

// acceptDays has every flag that takes a duration read it as the config does.
func acceptDays(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Value.Type() == "duration" {
				f.Value = durationFlag{f.Value}
			}
		})
	}
}

// absolute refuses an empty path, which is what a variable that is not set gives.
func absolute(flag, path string) (string, error) {
	if path == "" {
		return "", fmt.Errorf("%s needs a path", flag)
	}
	return filepath.Abs(path)
}
