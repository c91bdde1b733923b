package words

import (
	"errors"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// ParseDuration reads a length of time as Go does, and days and weeks too, in either letter case.
func ParseDuration(text string) (time.Duration, error) {
	d, err := str2duration.ParseDuration(strings.ToLower(strings.TrimSpace(text)))
	if err != nil {
		return 0, errors.New("give a number and a unit, such as 90s, 30m, 12h or 7d")
	}
	return d, nil
}
