package kubectl

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"golang.org/x/term"

	"github.com/mountgate/mountgate/internal/dialog"
	"github.com/mountgate/mountgate/internal/outcome"
	"github.com/mountgate/mountgate/internal/retry"
	"github.com/mountgate/mountgate/internal/statefulset"
)

// session is one command's dealings with the cluster and the operator.
type session struct {
	client
	output      string
	yes, dryRun bool
	timeout     time.Duration

	// plan is the last that was shown. printed means that standard output has its JSON.
	plan            []string
	agreed, printed bool
}

func (s *session) json() bool { return strings.EqualFold(s.output, "json") }

// say keeps standard output for the JSON, if that is asked for.
func (s *session) say(text string) {
	out := os.Stdout
	if s.json() {
		out = os.Stderr
	}
	_, _ = fmt.Fprintln(out, plainLines(text))
}

// conclude prints a result, or the words for it.
func conclude[T any](s *session, result T, text string) error {
	if !s.json() {
		s.say(text)
		return nil
	}
	s.printed = true
	encoder := json.NewEncoder(os.Stdout)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(result)
}

func (s *session) confirm(ctx context.Context, plan ...string) error {
	s.plan = plan
	switch s.say(strings.Join(plan, "\n")); {
	case s.dryRun:
		return outcome.ErrDryRun
	case s.yes:
	case !term.IsTerminal(int(os.Stdin.Fd())):
		return dialog.ErrNoTerminal
	default:
		if err := dialog.AskToGoOn(ctx, os.Stderr); err != nil {
			return err
		}
	}
	s.agreed = true
	return nil
}

// operator names whoever runs this, as the API server knows them.
func (s *session) operator(ctx context.Context) string {
	name, _ := s.text(ctx, "auth", "whoami", "--output=jsonpath={.status.userInfo.username}") // it is only for the log
	return cmp.Or(name, "an operator")
}

// surveyManaged is for a command that mountgate run carries out.
func (s *session) surveyManaged(ctx context.Context, name string) (Report, error) {
	r, err := s.survey(ctx, name)
	if err == nil && !r.Managed {
		err = fmt.Errorf("the pods of StatefulSet %s have no mountgate run --statefulset, which this needs; move it to the chart for etcd, as statefulset.md says", r.Name)
	}
	return r, err
}

// await surveys the set until each of the pods that pending returns votes. It says what they wait for meanwhile.
func (s *session) await(ctx context.Context, name string, pending func(Report) ([]Pod, error)) (r Report, err error) {
	said := map[string]string{}
	done := retry.Until(ctx, 500*time.Millisecond, s.timeout, func() bool {
		var now Report
		if now, err = s.survey(ctx, name); err != nil {
			return false // the API server may be back in a moment
		}
		var pods []Pod
		r = now
		pods, err = pending(r)
		for _, p := range pods {
			if line := cmp.Or(p.Silence, p.Hold.Found, "it does not vote yet"); said[p.Name] != line {
				said[p.Name] = line
				s.say(p.Name + ": " + line + ".")
			}
		}
		return len(pods) == 0 || err != nil
	})
	if !done {
		if ctx.Err() != nil {
			err = nil // it tells only of the interrupt
		}
		return r, errors.Join(outcome.Unfinished.Errorf("it has not finished yet, and the pods go on with it; see: %s", statefulset.Command("status", s.namespace, name)), err)
	}
	return r, err
}
