//go:build e2e

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"strings"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// follow runs sections of the manual as they are written.
func (c cluster) follow(page string, headings ...string) {
	c.Helper()
	for _, heading := range headings {
		c.shell(CommandsOf(c, page, heading))
	}
}

func (c cluster) shell(script string) {
	c.Helper()
	shell := Start(c, exec.Command("bash", "-eux", "-c", script))
	c.until("the manual's commands", func() error {
		if request, err := os.ReadFile("/run/systemctl.request"); err == nil {
			c.systemctl(strings.Fields(string(request)))
			Must(c, os.Remove("/run/systemctl.request"))
		}
		if shell.Alive() {
			return errors.New("they still run")
		}
		return nil
	})
	Equal(c, "their exit code", shell.Wait(), 0)
}

func (c cluster) systemctl(args []string) {
	unit := args[len(args)-1]
	running := c.running[unit] != nil && c.running[unit].Alive()
	switch args[0] {
	case "start", "enable":
		if !running {
			c.start(unit)
		}
	case "stop", "disable":
		if running {
			c.running[unit].Stop()
		}
	default:
		c.Fatalf("systemctl %s is not simulated", args)
	}
}
