package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/tests/testbed"
)

func TestEachKindOfMistakeIsFound(t *testing.T) {
	p, err := newProgram(testbed.Binary())
	testbed.Must(t, err)
	page := t.TempDir() + "/page.md"
	for text, mistakes := range map[string]int{
		"[a](#a-title) [b](page.md) [c](https://example.org/none) `mountgate history list --from X` `restore --alone` `--yes`": 0,
		"```sh\nkubectl mountgate defrag etcd -n x && mountgate run -- etcd --name a # --none\n```":                            0,
		"[a](#none) [b](none.md) [c](page.md#none)":                                                                            3,
		"`mountgate none` `mountgate history none` `kubectl mountgate retire` `--none` `restore --none`":                       5,
		"```sh\ntrue && mountgate rejoin etcd-main --alone\n```":                                                               1,
	} {
		testbed.Write(t, page, "## A `title`\n\n"+text)
		found := append(deadLinks(page, text), p.unknownIn(text)...)
		testbed.Equal(t, fmt.Sprint(text, found), len(found), mistakes)
	}
}

func TestEachPageThatAMessageNamesExists(t *testing.T) {
	named := testbed.Run(t, "grep", "-rhI", `\.md\b`, "--exclude=*_test.go", "--exclude-dir=testdata", testbed.Root()+"/cmd", testbed.Root()+"/internal", testbed.Root()+"/pkg", testbed.Root()+"/deploy")
	pages := strings.Fields(testbed.Run(t, "ls", testbed.Root(), testbed.Root()+"/docs"))
	for _, page := range regexp.MustCompile(`[\w-]+\.md\b`).FindAllString(named, -1) {
		testbed.Equal(t, page+" exists", slices.Contains(pages, page), true)
	}
}
