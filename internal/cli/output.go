package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/status"
	"github.com/mountgate/mountgate/internal/words"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// Output is the -o flag.
type Output string

// AddOutput adds that, unless the command has it.
func AddOutput(cmd *cobra.Command) *Output {
	if flag := cmd.Flags().Lookup("output"); flag != nil {
		return flag.Value.(*Output)
	}
	o := Output("text")
	cmd.Flags().VarP(&o, "output", "o", "text or json")
	return &o
}

func (o *Output) String() string { return string(*o) }

// Type is for pflag.
func (*Output) Type() string { return "format" }

// IsJSON reports whether that is asked for.
func (o *Output) IsJSON() bool { return *o == "json" }

// Set is for pflag.
func (o *Output) Set(text string) error {
	if *o = Output(strings.ToLower(text)); *o != "text" && *o != "json" {
		return errors.New("use text or json")
	}
	return nil
}

// printedJSON keeps a second document off standard output.
var printedJSON bool

// PrintJSON prints a command's result.
func PrintJSON[T any](value T) error {
	printedJSON = true
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(value)
}

// Exit ends the program with this code, and nothing more said.
type Exit int

func (e Exit) Error() string { return fmt.Sprint("exit code ", int(e)) }

// Execute runs a command line, says why it has failed if so, and returns the exit code.
func Execute(ctx context.Context, root *cobra.Command) int {
	cmd, err := outcome.Execute(ctx, root)
	if code, is := errors.AsType[Exit](err); is || err == nil {
		return int(code)
	}
	kind := kindOf(err)
	if format := cmd.Flags().Lookup("output"); format != nil && format.Value.String() == "json" && !printedJSON {
		_ = PrintJSON(outcome.Report[outcome.NoResult]{Command: nameOf(cmd), Outcome: kind, Error: problemOf(err)}) // the next line says it too
	}
	fmt.Fprintln(os.Stderr, explain(err))
	return kind.ExitCode()
}

func nameOf(cmd *cobra.Command) string {
	return strings.TrimPrefix(cmd.CommandPath(), cmd.Root().Name()+" ")
}

func kindOf(err error) outcome.Kind {
	switch {
	case errors.As(err, new(*mounter.Refusal)):
		return outcome.Of(err, outcome.Refused)
	case errors.Is(err, mounter.ErrInvalid), errors.Is(err, mounter.ErrUnknownVolume):
		return outcome.Of(err, outcome.WrongCall)
	}
	return outcome.Of(err, outcome.Failed)
}

func problemOf(err error) outcome.Problem {
	p := outcome.ProblemOf(err)
	if r, is := errors.AsType[*mounter.Refusal](err); is {
		p.Reason, p.Found, p.Expected, p.Next = string(r.Reason), r.Found, r.Expected, r.Next
	}
	return p
}

// explain lays each refusal of an error out on several lines.
func explain(err error) string {
	text := err.Error()
	for _, r := range refusalsIn(err) {
		text = strings.Replace(text, r.Error(), status.Explain(r), 1)
	}
	if text == err.Error() {
		text = "mountgate: " + text
	}
	return words.SetOff(text)
}

func refusalsIn(err error) (all []*mounter.Refusal) {
	switch err := err.(type) { //nolint:errorlint // this is the walk that errors.As makes, which stops at the first
	case *mounter.Refusal:
		return []*mounter.Refusal{err}
	case interface{ Unwrap() error }:
		return refusalsIn(err.Unwrap())
	case interface{ Unwrap() []error }:
		for _, part := range err.Unwrap() {
			all = append(all, refusalsIn(part)...)
		}
	}
	return all
}

// Finish prints the last line of a command that has no more to tell.
func Finish(err error, done string) error {
	if err == nil && done != "" {
		fmt.Println(done)
	}
	return err
}
