package kubectl

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/mountgate/mountgate/internal/words"
)

// lines hands on each whole line that is written to it.
type lines struct {
	take func(string)
	rest string
}

func lineWriter(take func(line string)) *lines { return &lines{take: take} }

func (l *lines) Write(p []byte) (int, error) {
	for l.rest += string(p); ; {
		line, rest, isWhole := strings.Cut(l.rest, "\n")
		if !isWhole {
			return len(p), nil
		}
		l.rest = rest
		l.take(line)
	}
}

// stream is run for a long command in a pod. It shows what that says on the way, and returns its last words as the error.
func (c *client) stream(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	var complaint []string
	cmd := c.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, lineWriter(func(line string) {
		switch text, isError := strings.CutPrefix(line, "mountgate: "); {
		case strings.HasPrefix(line, "command terminated with exit code"): // kubectl's own last line
		case isError || len(complaint) > 0:
			complaint = append(complaint, words.Plain(text))
		default:
			fmt.Fprintln(os.Stderr, words.Plain(line))
		}
	})
	if err := cmd.Run(); err == nil || len(complaint) == 0 {
		return cmp.Or(ctx.Err(), err)
	}
	return failureOf(cmd, c.respell(strings.Join(complaint, "\n")))
}

// podCommand is one that a pod advises, on a line of its own.
var podCommand = regexp.MustCompile(`(?m)^  mountgate (history \w+)`)

// respell makes those the plugin's.
func (c *client) respell(advice string) string {
	return podCommand.ReplaceAllString(advice, "  kubectl mountgate $1 -n "+c.namespace)
}
