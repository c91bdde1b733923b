package dialog

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
)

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
	return errors.New("nothing was changed")
}
