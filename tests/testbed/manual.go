package testbed

import (
	"regexp"
	"strings"
)

var (
	heading    = regexp.MustCompile(`(?m)^##+ `)
	shellBlock = regexp.MustCompile("(?s)```(?:sh|text)\n(.*?)```")
	// An operator reads the plan of these, and answers.
	asking = regexp.MustCompile(`(?m)^(mountgate (rejoin|restore|undelete|defrag|move|retire|clean|setup --device)|kubectl mountgate restore)\b.*$`)
)

// CommandsOf returns the shell commands that the manual has under a heading, up to the next one.
func CommandsOf(t T, page, title string) (script string) {
	t.Helper()
	for _, section := range heading.Split(Read(t, Root()+"/docs/"+page), -1) {
		if strings.HasPrefix(section, title+"\n") {
			for _, block := range shellBlock.FindAllStringSubmatch(section, -1) {
				script += asking.ReplaceAllString(block[1], "$0 --yes")
			}
		}
	}
	if script == "" {
		t.Fatalf("%s has no commands under %q", page, title)
	}
	return script
}
