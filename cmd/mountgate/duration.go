package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/mountgate/mountgate/internal/words"
)

// durationFlag is pflag's own, which knows no unit above hours.
type durationFlag struct{ pflag.Value }

func (f durationFlag) Set(text string) error {
	d, err := words.ParseDuration(text)
	if err != nil {
		return err
	}
	return f.Value.Set(d.String())
}

// acceptDays has every flag that takes a duration read it as the config does.
func acceptDays(root *cobra.Command) {
	for _, cmd := range root.Commands() {
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if f.Value.Type() == "duration" {
				f.Value = durationFlag{f.Value}
			}
		})
	}
}
