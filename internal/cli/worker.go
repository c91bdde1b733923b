package cli

import (
	"context"
	"encoding/json"
	"fmt"
	"os/exec"
)

// AskWorker leaves the reading of disks to a child that it does not wait for, and returns the JSON that this prints.
// A process that has touched a hanging disk cannot exit, and would hold the operator's shell.
func AskWorker[Answer any](ctx context.Context, args ...string) (answer Answer, _ error) {
	child := exec.CommandContext(ctx, "/proc/self/exe", args...)
	out, err := child.StdoutPipe()
	if err != nil {
		return answer, err
	}
	if err = child.Start(); err == nil {
		err = json.NewDecoder(out).Decode(&answer)
	}
	if err != nil {
		return answer, fmt.Errorf("check the disks: %w", err)
	}
	return answer, nil
}
