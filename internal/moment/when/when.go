// Package when reads a moment as an operator types it. It builds for any system.
package when

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/mountgate/mountgate/internal/words"
)

// When is a revision, a time, or zero. It is the value of a flag.
type When struct {
	Revision int64
	Time     time.Time
	// Typed is the flag's text.
	Typed string
}

// IsZero reports whether none was given.
func (w When) IsZero() bool { return w.Revision == 0 && w.Time.IsZero() }

// String can be read again, in any zone and at any later time.
func (w When) String() string {
	switch {
	case w.Revision != 0:
		return fmt.Sprint(w.Revision)
	case w.IsZero():
		return ""
	}
	return w.Time.Format(time.RFC3339Nano)
}

// Type is for a flag's help.
func (*When) Type() string { return "WHEN" }

// Set reads a flag.
func (w *When) Set(text string) (err error) {
	*w, err = Parse(text, time.Now())
	w.Typed = text
	return err
}

var errForm = errors.New(`give a revision, a time such as "2030-01-02 15:04:05" or 2030-01-02T15:04:05Z, or "10m ago"`)

var (
	longUnit        = regexp.MustCompile(`(s)ec(?:ond)?s?|(m)in(?:ute)?s?|(h)(?:ou)?rs?|(d)ays?|(w)eeks?`)
	monthsOrMinutes = regexp.MustCompile(`^[\s\d.]+M\s+ago`)
	// A date, a time of day and a zone. Go's own layouts would take any letters for a zone, and as UTC.
	clock = regexp.MustCompile(`^(?:(\d{4}-\d\d-\d\d)[t ])?(\d\d?:\d\d)(:\d\d(?:[.,]\d+)?)? ?(z|utc|gmt|[+-]\d\d(?::?\d\d)?)?(?: utc)?$`)
)

// Parse takes a time with no zone for one in now's, and a time with no date for one of today.
func Parse(text string, now time.Time) (When, error) {
	if monthsOrMinutes.MatchString(text) {
		return When{}, errors.New("a capital M may mean months or minutes; write min for minutes, or give days, as in \"30d ago\"")
	}
	text = strings.Join(strings.Fields(strings.ToLower(text)), " ")
	if revision, err := strconv.ParseUint(text, 10, 63); err == nil && revision > 0 {
		return When{Revision: int64(revision)}, nil
	}
	if length, isAgo := strings.CutSuffix(text, " ago"); isAgo {
		d, err := words.ParseDuration(strings.ReplaceAll(longUnit.ReplaceAllString(length, "$1$2$3$4$5"), " ", ""))
		if err != nil || d < 0 {
			return When{}, errForm
		}
		return When{Time: now.Add(-d)}, nil
	}
	part := clock.FindStringSubmatch(text)
	if part == nil {
		return When{}, errForm
	}
	date, zone, seconds := part[1], zoneOf(part[4], now.Location()), part[3]
	if date == "" {
		date = now.In(zone).Format(time.DateOnly)
	}
	if seconds == "" {
		seconds = ":00"
	}
	wall, err := time.Parse(time.DateTime, date+" "+part[2]+seconds)
	if err != nil {
		return When{}, errForm
	}
	return inZone(wall, zone)
}

func zoneOf(text string, local *time.Location) *time.Location {
	if text == "" {
		return local
	} else if !strings.ContainsAny(text, "+-") {
		return time.UTC
	}
	digits := strings.ReplaceAll(text, ":", "") + "00"
	hours, _ := strconv.Atoi(digits[:3])
	minutes, _ := strconv.Atoi(digits[:1] + digits[3:5])
	return time.FixedZone("", hours*3600+minutes*60)
}

// inZone refuses what a clock in that zone has shown twice, or never.
func inZone(wall time.Time, zone *time.Location) (When, error) {
	var found []time.Time
	for _, near := range []time.Duration{-24 * time.Hour, 24 * time.Hour} {
		_, offset := wall.Add(near).In(zone).Zone()
		t := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		if t.Format(time.DateTime) == wall.Format(time.DateTime) && (len(found) == 0 || !t.Equal(found[0])) {
			found = append(found, t)
		}
	}
	switch len(found) {
	case 0:
		return When{}, errors.New("the clocks were put forward past that time; give it in UTC, with a Z at its end")
	case 2:
		return When{}, fmt.Errorf("the clocks were put back, so that time came twice; give %s or %s", When{Time: found[0]}, When{Time: found[1]})
	}
	return When{Time: found[0]}, nil
}

// UTC spells a time so that it can be pasted as a WHEN.
func UTC(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Both spells it in UTC, and in the local zone if that is another.
func Both(t time.Time) string {
	if _, offset := t.Local().Zone(); offset != 0 {
		return UTC(t) + " (" + t.Local().Format("2006-01-02 15:04:05 MST") + " here)"
	}
	return UTC(t)
}

// Later returns the later of two times.
func Later(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
