package words

import (
	"strconv"
	"strings"
	"unicode"
)

// Plain keeps what a peer has said from steering the terminal.
func Plain(text string) string {
	if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
		return strconv.Quote(text)
	}
	return text
}
