package main

import (
	"cmp"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

var (
	fenced      = regexp.MustCompile("(?s)```(\\w*)\n(.*?)```")
	link        = regexp.MustCompile(`\]\(([^)\s]+)\)`)
	heading     = regexp.MustCompile(`(?m)^#+ (.*)$`)
	notInAnchor = regexp.MustCompile(`[^\pL\pN _-]`)
)

// deadLinks follows none that leaves the checkout.
func deadLinks(page, text string) (problems []string) {
	for _, match := range link.FindAllStringSubmatch(fenced.ReplaceAllString(text, ""), -1) {
		file, anchor, _ := strings.Cut(match[1], "#")
		if strings.Contains(file, "://") {
			continue
		}
		path := filepath.Join(filepath.Dir(page), cmp.Or(file, filepath.Base(page)))
		if _, err := os.Stat(path); err != nil || anchor != "" && !slices.Contains(anchorsOf(path), anchor) {
			problems = append(problems, "dead link "+match[1])
		}
	}
	return problems
}

// anchorsOf spells them as GitHub does.
func anchorsOf(path string) (anchors []string) {
	text, _ := os.ReadFile(path) // a directory has none
	for _, match := range heading.FindAllStringSubmatch(fenced.ReplaceAllString(string(text), ""), -1) {
		anchors = append(anchors, strings.ReplaceAll(notInAnchor.ReplaceAllString(strings.ToLower(match[1]), ""), " ", "-"))
	}
	return anchors
}
