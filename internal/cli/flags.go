// Package cli is what mountgate's commands share: their flags, the question before a change, and how they end.
package cli

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	"k8s.io/klog/v2"
	mountutils "k8s.io/mount-utils"

	"github.com/mountgate/mountgate/internal/linux/kmount"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/words"
)

// The usual places.
const (
	DefaultKubeletDir = "/var/lib/kubelet"
	DefaultStateDir   = "/var/lib/mountgate"
	DefaultConfig     = "/etc/mountgate/host.yaml"
)

// StateDir is the --state-dir flag.
type StateDir string

// AddStateDir adds that.
func AddStateDir(cmd *cobra.Command) *StateDir {
	dir := StateDir(DefaultStateDir)
	cmd.Flags().Var(&dir, "state-dir", "directory of this node's records and file pool")
	return &dir
}

func (d *StateDir) String() string { return string(*d) }

// Type is for pflag.
func (*StateDir) Type() string { return "dir" }

// Set is for pflag.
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
		return outcome.WrongCall.Errorf("the state directory %s lies under the kubelet directory %s, which kubeadm reset empties; choose another --state-dir", d, kubeletDir)
	}
	return nil
}

// AddMetricsAddress adds that flag.
func AddMetricsAddress(cmd *cobra.Command) *string {
	return cmd.Flags().String("metrics-address", "", "host:port to serve /metrics and /healthz on, and for the host gate /status (default: none)")
}

// OneArgument is for a command that takes one thing.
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
		return "", outcome.WrongCall.Errorf("%s needs a path", flag)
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

// Positive refuses a time that is none.
func Positive(flag string, d time.Duration) error {
	if d <= 0 {
		return outcome.WrongCall.Errorf("invalid %s %s: it must be positive", flag, d)
	}
	return nil
}
