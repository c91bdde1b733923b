//go:build e2e

package e2e

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"strings"

	. "github.com/mountgate/mountgate/tests/testbed"
)

var shellBlock = regexp.MustCompile("(?s)```sh\n(.*?)```")

// commandsOf returns the shell commands of one section of the manual.
func (c cluster) commandsOf(page, heading string) (script string) {
	_, section, _ := strings.Cut(Read(c, Root()+"/docs/"+page), "\n## "+heading+"\n")
	section, _, _ = strings.Cut(section, "\n## ")
	for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
		script += block[1]
	}
	Equal(c, "the section "+heading+" has commands", script != "", true)
	return script
}

// follow runs a section of the manual as it is written.
func (c cluster) follow(page, heading string) {
	c.Helper()
	c.shell(c.commandsOf(page, heading))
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
