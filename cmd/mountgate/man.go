//go:build man

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"

	"github.com/mountgate/mountgate/internal/cli"
)

func init() {
	buildCommands = append(buildCommands, &cobra.Command{
		Use: "man DIR", Short: "Write a man page for each command", Hidden: true, Args: cli.OneArgument("directory"),
		RunE: func(cmd *cobra.Command, args []string) error {
			cmd.Root().DisableAutoGenTag = true
			return doc.GenManTree(cmd.Root(), &doc.GenManHeader{Section: "8", Source: "mountgate"}, args[0])
		},
	})
}
