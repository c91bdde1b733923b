// Command kubectl-mountgate is the plugin alone, which also builds for macOS. On Linux, mountgate is the same under that name.
package main

import (
	"os"

	"github.com/mountgate/mountgate/internal/kubectl"
)

func main() { os.Exit(kubectl.Main()) }
