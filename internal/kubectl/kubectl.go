// Package kubectl is the plugin kubectl mountgate. It builds for any system.
//
// It reaches the cluster by running kubectl, so it logs in, and is let in, exactly as the operator is.
// The work is done in the pods: by mountgate run, or by the node's CSI driver.
package kubectl

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os/exec"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/mountgate/mountgate/internal/outcome"
)

// client runs kubectl.
type client struct {
	// namespace is "" until it has been looked up, if the operator names none.
	namespace, context, kubeconfig string
}

func (c *client) command(ctx context.Context, args ...string) *exec.Cmd {
	var flags []string
	for name, value := range map[string]string{"context": c.context, "kubeconfig": c.kubeconfig} {
		if value != "" {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	cmd := exec.CommandContext(ctx, "kubectl", append(flags, args...)...)
	cmd.WaitDelay = time.Second
	return cmd
}

// run returns what kubectl, or the program in the pod, has complained of.
func (c *client) run(ctx context.Context, in io.Reader, out io.Writer, args ...string) error {
	var complaint strings.Builder
	cmd := c.command(ctx, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = in, out, &complaint
	err := cmd.Run()
	text, _, _ := strings.Cut(complaint.String(), "command terminated with exit code") // kubectl's own last line
	switch text = strings.TrimPrefix(strings.TrimSpace(text), "mountgate: "); {
	case err == nil:
		return nil
	case errors.Is(ctx.Err(), context.DeadlineExceeded):
		return outcome.Failed.Errorf("no answer in time")
	case text == "":
		return outcome.Failed.Mark(cmp.Or(ctx.Err(), err))
	}
	return failureOf(cmd, plainLines(text))
}

// failureOf passes on what a mountgate in a pod has said, and how it has ended.
func failureOf(cmd *exec.Cmd, complaint string) error {
	return outcome.OfExitCode(cmd.ProcessState.ExitCode()).Errorf("%s", strings.ReplaceAll(complaint, ":\n  ", ": "))
}

func (c *client) text(ctx context.Context, args ...string) (string, error) {
	var out strings.Builder
	err := c.run(ctx, nil, &out, args...)
	return strings.TrimSpace(out.String()), err
}

func decoded[T any](ctx context.Context, c *client, in io.Reader, args ...string) (value T, _ error) {
	var out bytes.Buffer
	if err := c.run(ctx, in, &out, args...); err != nil {
		return value, err
	}
	return value, json.Unmarshal(out.Bytes(), &value)
}

// list gets the objects of a kind in the namespace.
func list[T any](ctx context.Context, c *client, kind string, flags ...string) ([]T, error) {
	all, err := decoded[struct{ Items []T }](ctx, c, nil, append([]string{"get", kind, "--output=json", "--namespace=" + c.namespace}, flags...)...)
	return all.Items, err
}

func (c *client) findNamespace(ctx context.Context) (err error) {
	if c.namespace == "" {
		c.namespace, err = c.text(ctx, "config", "view", "--minify", "--output=jsonpath={..namespace}")
		c.namespace = cmp.Or(c.namespace, "default")
	}
	return err
}

// container is one in which a mountgate runs. It is zero if there is none.
type container struct {
	namespace, pod, name, program string
	// flags are those of that mountgate which the next needs too.
	flags []string
}

// containerIn finds the one whose mountgate has this verb and flag, and takes over the flag called shared.
func containerIn(pod corev1.Pod, verb, flag, shared string) container {
	for _, c := range pod.Spec.Containers {
		argv := slices.Concat(c.Command, c.Args)
		if len(c.Command) == 0 {
			argv = slices.Insert(argv, 0, "mountgate") // the entry point of our image
		}
		if end := slices.Index(argv, "--"); end >= 0 {
			argv = argv[:end]
		}
		if len(argv) > 1 && argv[1] == verb && slices.ContainsFunc(argv, func(arg string) bool { return strings.HasPrefix(arg, flag) }) {
			others := func(arg string) bool { return !strings.HasPrefix(arg, shared+"=") }
			return container{pod.Namespace, pod.Name, c.Name, argv[0], slices.DeleteFunc(slices.Clone(argv), others)}
		}
	}
	return container{}
}

// exec returns kubectl's arguments for a command of that mountgate.
func (in container) exec(withInput bool, verb string, args ...string) []string {
	return slices.Concat([]string{"exec", "--namespace=" + in.namespace, "--container=" + in.name, fmt.Sprint("--stdin=", withInput), in.pod, "--", in.program, verb}, in.flags, args)
}

// call asks a pod's mountgate run.
func call[Out, In any](ctx context.Context, c *client, pod Pod, verb string, argument In) (Out, error) {
	text, _ := json.Marshal(argument)
	out, err := decoded[Out](ctx, c, nil, pod.run.exec(false, "call", verb, string(text))...)
	if err != nil {
		err = fmt.Errorf("%s: %w", pod.Name, err)
	}
	return out, err
}
