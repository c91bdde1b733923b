package dialog

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/mountgate/mountgate/internal/outcome"
)

// ErrNoTerminal refuses a command that must ask, and cannot.
var ErrNoTerminal = outcome.Refused.Errorf("there is no terminal to ask on, so nothing was changed; to go on, add --yes")

// AskToGoOn returns nil if the operator types yes before ctx ends, as it does at a Ctrl-C.
func AskToGoOn(ctx context.Context, out io.Writer) error {
	_, _ = fmt.Fprint(out, "Go on? [y/N] ")
	typed := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		typed <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-typed:
		if answer == "y" || answer == "yes" {
			return nil
		}
	case <-ctx.Done():
		_, _ = fmt.Fprintln(out)
	}
	return outcome.Refused.Errorf("nothing was changed")
}
