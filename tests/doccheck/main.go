// Command doccheck finds the manual's dead links, and each command or flag in it that the program does not have.
//
//	doccheck BINARY PAGE...
package main

import (
	"fmt"
	"log"
	"os"
	"path/filepath"
	"strings"
)

// maxPages keeps the manual short.
const maxPages = 21

func main() {
	program, err := newProgram(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var problems []string
	inManual := 0
	for _, page := range os.Args[2:] {
		text, err := os.ReadFile(page)
		if err != nil {
			problems = append(problems, err.Error())
		}
		for _, problem := range append(deadLinks(page, string(text)), program.unknownIn(string(text))...) {
			problems = append(problems, page+": "+problem)
		}
		if filepath.Dir(page) == "docs" {
			inManual++
		}
	}
	if inManual > maxPages {
		problems = append(problems, fmt.Sprintf("the manual has %d pages, and may have %d", inManual, maxPages))
	}
	if len(problems) > 0 {
		fmt.Println(strings.Join(problems, "\n"))
		os.Exit(1)
	}
}
