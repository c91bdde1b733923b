package cli

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/mountgate/mountgate/internal/audit"
	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/gate"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/words"
)

// Change is one run of a command that changes something. It shows the plan and asks, keeps the node's log, and prints the end.
type Change struct {
	dialog.Dialog
	cmd         *cobra.Command
	dir         *StateDir
	format      *Output
	asks        Asks
	yes, dryRun *bool

	volume        string
	plan, summary []string
	forOthers     string
	leftOut       []string
	agreed        bool
	// end is nil unless the log has the command's beginning.
	end func(audit.Ending)
}

// Asks says when a command asks.
type Asks int

// The choices.
const (
	// Always needs --yes where there is no terminal.
	Always Asks = iota
	// OnATerminal goes on where there is none.
	OnATerminal
	// Never is for what one command undoes.
	Never
	// NeverAndUnlogged is for what a script may do every minute.
	NeverAndUnlogged
)

// AddChange adds --yes, --dry-run and -o.
func AddChange(cmd *cobra.Command, dir *StateDir, asks Asks) *Change {
	c := &Change{cmd: cmd, dir: dir, format: AddOutput(cmd), asks: asks}
	c.yes = cmd.Flags().BoolP("yes", "y", false, "do not ask")
	c.dryRun = cmd.Flags().Bool("dry-run", false, "say what would be done, and stop")
	cmd.Flags().Lookup("yes").Hidden = asks >= Never // a script may give it to every command
	n := NewNarrator()
	c.Dialog = dialog.Dialog{
		Confirm: c.confirm, Progress: n.Progress, Say: n.Say, Conclude: c.conclude,
		LeaveToOthers: func(command string) { c.forOthers = command }, LeaveOut: func(peerURLs []string) { c.leftOut = peerURLs },
	}
	return c
}

// AddWait adds --wait, for a command that leaves it to the operator to stop etcd.
func (c *Change) AddWait() *Change {
	c.cmd.Flags().DurationVar(&c.Wait, "wait", 40*time.Second, "how long to wait for an etcd that is being stopped")
	return c
}

// Log has this run logged, although the command as a rule is not.
func (c *Change) Log() { c.asks = min(c.asks, Never) }

// out keeps standard output for the JSON, if that is asked for.
func (c *Change) out() io.Writer {
	if c.format.IsJSON() {
		return os.Stderr
	}
	return os.Stdout
}

func (c *Change) confirm(plan string) error {
	if c.plan = strings.Split(plan, "\n"); c.asks < Never || *c.dryRun {
		_, _ = fmt.Fprintln(c.out(), plan)
	}
	switch canAsk := term.IsTerminal(int(os.Stdin.Fd())); {
	case *c.dryRun:
		return outcome.ErrDryRun
	case *c.yes, c.asks >= Never, !canAsk && c.asks == OnATerminal:
	case !canAsk:
		return dialog.ErrNoTerminal
	default:
		if err := dialog.AskToGoOn(c.cmd.Context(), c.out()); err != nil {
			return err
		}
	}
	if c.agreed = true; c.end == nil && c.asks != NeverAndUnlogged {
		c.end = audit.In(c.dir.String()).Begin(c.volume, c.cmd.Name(), audit.Operator(), commandLine())
	}
	return nil
}

func commandLine() string {
	line := "mountgate"
	for _, arg := range os.Args[1:] {
		line += " " + words.Quote(arg)
	}
	return line
}

func (c *Change) conclude(lines ...string) {
	c.summary = append(c.summary, slices.DeleteFunc(slices.Clone(lines), func(line string) bool { return line == "" })...)
	_, _ = fmt.Fprintln(c.out(), strings.Join(lines, "\n"))
}

// Run does work on a volume, which must call Confirm before it changes anything. done, if set, is the last line.
func (c *Change) Run(volume, done string, work func() error) error {
	return RunForResult(c, volume, func() (none outcome.NoResult, err error) {
		if err = work(); err == nil && done != "" {
			c.Conclude(done)
		}
		return none, err
	})
}

// maxPlans bounds how often a plan is shown anew, for a volume that keeps changing.
const maxPlans = 5

// RunForResult is Run for a command whose JSON has a result.
func RunForResult[Result any](c *Change, volume string, work func() (Result, error)) error {
	c.volume = volume
	result, err := work()
	// The operator agrees to what is done, and --yes to whatever that is.
	for plans := 1; errors.Is(err, gate.ErrChanged) && plans < maxPlans; plans++ {
		c.Say("Something has changed meanwhile, and the plan with it.")
		c.agreed = false
		result, err = work()
	}
	kind := c.kindOf(err)
	if err != nil && c.cmd.Context().Err() != nil {
		err = c.interrupted(err)
	}
	if kind == outcome.DryRun {
		err = nil
		c.Conclude("Nothing was changed.")
	}
	problem := problemOf(err)
	if c.end != nil {
		c.end(audit.Ending{Outcome: kind, Result: cmp.Or(problem.Message, append(c.summary, "")[0]), ForOthers: c.forOthers, LeftOut: c.leftOut})
	}
	if c.format.IsJSON() {
		err = errors.Join(err, PrintJSON(outcome.Report[Result]{Command: nameOf(c.cmd), Volume: volume, Outcome: kind, Plan: c.plan, Summary: c.summary, Result: result, Error: problem}))
	}
	if err != nil && kind.ExitCode() == 0 { // only the printing has failed
		return err
	}
	return kind.Mark(err)
}

// interrupted drops an error's first line, which has whatever the signal has made fail. Any others say how things stand.
func (c *Change) interrupted(err error) error {
	if _, rest, has := strings.Cut(err.Error(), "\n"); has && c.agreed {
		return errors.New("interrupted\n" + rest)
	} else if c.agreed {
		return errors.New("interrupted. To finish, run the same command again")
	}
	return errors.New("interrupted, and nothing was changed")
}

// kindOf takes an error from before the plan for a check's, unless it is the system's.
func (c *Change) kindOf(err error) outcome.Kind {
	if kind := kindOf(err); kind != outcome.Failed || c.agreed || c.asks >= Never || errors.As(err, new(syscall.Errno)) {
		return kind
	}
	return outcome.Of(err, outcome.Refused)
}
