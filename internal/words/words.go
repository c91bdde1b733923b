// Package words spells sizes, times and commands as an operator does.
package words

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/xhit/go-str2duration/v2"
)

// Size spells a number of bytes.
func Size(bytes int64) string {
	switch {
	case bytes >= 1<<30:
		return fmt.Sprintf("%.1f GiB", float64(bytes)/(1<<30))
	case bytes >= 1<<20:
		return fmt.Sprintf("%d MiB", bytes>>20)
	}
	return fmt.Sprintf("%d KiB", bytes>>10)
}

var plainWord = regexp.MustCompile(`^[\w/.:,@+=-]+$`)

// Quote makes text one word of a shell.
func Quote(text string) string {
	if plainWord.MatchString(text) {
		return text
	}
	return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'"
}

// Command spells a command on a volume so that it is safe to paste in a shell.
func Command(verb, id string, flags ...string) string {
	args := append([]string{id}, flags...)
	if strings.HasPrefix(id, "-") {
		args = append(args[1:], "--", id)
	}
	line := "mountgate " + verb
	for _, arg := range args {
		line += " " + Quote(arg)
	}
	return line
}

// OneLine sorts the lines of joined errors, so that the same trouble has the same words.
func OneLine(err error) string {
	return strings.Join(slices.Sorted(strings.SplitSeq(err.Error(), "\n")), "; ")
}

// InBrackets is a cause to put after a sentence, or "" if there is none.
func InBrackets(err error) string {
	if err == nil {
		return ""
	}
	return " (" + OneLine(err) + ")"
}

// Plain keeps what a peer has said from steering the terminal.
func Plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}

// ParseDuration reads a length of time as Go does, and days and weeks too, in either letter case.
func ParseDuration(text string) (time.Duration, error) {
	d, err := str2duration.ParseDuration(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return 0, errors.New("give a number and a unit, such as 90s, 30m, 12h or 7d")
	}
	return d, nil
}

// Count spells a number of things.
func Count(n int, thing string) string {
	switch {
	case n == 1:
		return "1 " + thing
	case strings.HasSuffix(thing, "sh"):
		return fmt.Sprint(n, " ", thing, "es")
	}
	return fmt.Sprint(n, " ", thing, "s")
}

// List spells names as a sentence does: a, b and c.
func List(names []string, conjunction string) string {
	if last := len(names) - 1; last > 0 {
		return strings.Join(names[:last], ", ") + " " + conjunction + " " + names[last]
	}
	return strings.Join(names, "")
}
