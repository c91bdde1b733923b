// Package outcome is how a command has ended, as its exit code and its JSON tell a script. It builds for any system.
package outcome

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
)

// Kind is one way to end.
type Kind string

// The kinds.
const (
	Done   Kind = "done"
	DryRun Kind = "dry-run"
	// Failed is any error that is none of the next three.
	Failed Kind = "failed"
	// WrongCall is a mistake on the command line.
	WrongCall Kind = "wrong-call"
	// Refused means that a check, or the operator, has said no.
	Refused Kind = "refused"
	// Unfinished means that a procedure has begun, and must be run again.
	Unfinished Kind = "unfinished"
)

// exitCodes are those of sysexits.h. 2 and 3 are taken, by check and by status --check.
var exitCodes = map[Kind]int{Failed: 1, WrongCall: 64, Refused: 69, Unfinished: 75}

// ExitCode is the program's.
func (k Kind) ExitCode() int { return exitCodes[k] }

// OfExitCode is for another mountgate that has exited with an error.
func OfExitCode(code int) Kind {
	for kind, known := range exitCodes {
		if code == known {
			return kind
		}
	}
	return Failed
}

type marked struct {
	error
	kind Kind
}

func (m marked) Unwrap() error { return m.error }

// Mark gives an error this kind, in the place of any that it had. It returns nil for nil.
func (k Kind) Mark(err error) error {
	if err == nil {
		return nil
	}
	return marked{err, k}
}

// Errorf is fmt.Errorf, with this kind.
func (k Kind) Errorf(format string, args ...any) error { return k.Mark(fmt.Errorf(format, args...)) }

// Of returns the kind of an error, or otherwise if it has no mark.
func Of(err error, otherwise Kind) Kind {
	if m, is := errors.AsType[marked](err); is {
		return m.kind
	} else if err == nil {
		return Done
	}
	return otherwise
}

// ErrDryRun ends a command once it has shown its plan.
var ErrDryRun = DryRun.Errorf("dry run")

// Execute runs a command line. Whatever fails before a command's own work has begun is a WrongCall.
func Execute(ctx context.Context, root *cobra.Command) (*cobra.Command, error) {
	begun := false
	var watch func(*cobra.Command)
	watch = func(cmd *cobra.Command) {
		if work := cmd.RunE; work != nil {
			cmd.RunE = func(cmd *cobra.Command, args []string) error {
				begun = true
				return work(cmd, args)
			}
		}
		for _, child := range cmd.Commands() {
			watch(child)
		}
	}
	watch(root)
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see: %s --help", err, cmd.CommandPath())
	})
	cmd, err := root.ExecuteContextC(ctx)
	if !begun {
		err = WrongCall.Mark(err)
	}
	return cmd, err
}
