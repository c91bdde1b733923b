package historycmd

import (
	"context"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/mountgate/mountgate/internal/cli"
	"github.com/mountgate/mountgate/internal/history"
	"github.com/mountgate/mountgate/internal/history/changelog"
	"github.com/mountgate/mountgate/internal/history/kubekey"
	"github.com/mountgate/mountgate/internal/moment/summary"
	"github.com/mountgate/mountgate/internal/moment/when"
	"github.com/mountgate/mountgate/internal/outcome"
)

func addRegistry(cmd *cobra.Command, registry *kubekey.Registry) {
	cmd.Flags().StringVar((*string)(registry), "etcd-prefix", string(kubekey.Default), "the API server's flag of that name")
}

// changeList is the JSON of history changes. With --keys, each change is a line of JSON instead.
type changeList struct {
	Timeline string             `json:"timeline"`
	Changes  []*changelog.Group `json:"changes"`
	Gaps     []summary.Span     `json:"gaps,omitempty"`
}

func changesCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use: "changes [VOLUME]", Short: "Show what was made, changed and deleted, and when",
		Long:    "Show what was made, changed and deleted, and when: for Kubernetes by kind and\nnamespace, and else by key. It never shows a value.",
		Example: "  mountgate history changes --since \"1h ago\"\n  mountgate history changes --prefix /registry/secrets/shop/ --keys",
	}
	var q changelog.Query
	cmd.Flags().StringVar(&q.Prefix, "prefix", "", "only the keys that begin with this")
	cmd.Flags().StringVar(&q.Namespace, "namespace", "", "only this namespace of Kubernetes")
	cmd.Flags().Var(&q.Since, "since", "leave out what is earlier")
	cmd.Flags().Var(&q.Until, "until", "leave out what is later")
	each := cmd.Flags().Bool("keys", false, "show each change by itself, with its key")
	addRegistry(cmd, &q.Registry)
	return reads(cmd, func(ctx context.Context, r reading) error {
		if q.Until.Revision != 0 && q.Until.Revision < q.Since.Revision || !q.Until.Time.IsZero() && q.Until.Time.Before(q.Since.Time) {
			return outcome.WrongCall.Errorf("--until is before --since; swap them")
		}
		t, err := r.ChooseAround(r.timeline, q.Until)
		if err != nil {
			return err
		}
		groups, lines := changelog.Groups{}, changelog.Printer{JSON: r.json, Head: t.Head()}
		visit := groups.Add
		if *each {
			visit, r.Progress = lines.Print, nil
		}
		found := changeList{Timeline: t.ID}
		if found.Gaps, err = q.Each(ctx, r.Reader, t, visit); err != nil {
			return err
		}
		noteWhatIsLeftOut(r, t, q, found.Gaps)
		switch found.Changes = groups.Sorted(); {
		case *each:
			lines.End()
			return nil
		case r.json:
			return cli.PrintJSON(found)
		}
		return changelog.PrintGroups(found.Changes)
	})
}

func noteWhatIsLeftOut(r reading, t history.Timeline, q changelog.Query, gaps []summary.Span) {
	for _, gap := range gaps {
		r.Say(fmt.Sprintf("No change was kept from %s.", gap))
	}
	if window := t.Summary().Window(); len(r.Timelines) > 1 && q.Since.Revision < window.First && q.Since.Time.Before(window.From) {
		r.Say(fmt.Sprintf("This is timeline %s, which begins at %s. For another, add --timeline. They are listed by: mountgate history list", t.ID, when.UTC(window.From)))
	}
}
