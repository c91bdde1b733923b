package when

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"
)

func berlinNow(t testing.TB) time.Time {
	zone, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	return time.Date(2030, 1, 2, 15, 0, 0, 0, zone)
}

func TestEachSpellingOfAMoment(t *testing.T) {
	const want = "2030-01-02T13:50:00Z"
	for _, text := range []string{
		want, "2030-01-02t13:50:00z", " 2030-01-02  13:50:00 UTC\r", "2030-01-02 13:50 GMT", "2030-01-02 14:50:00", "2030-01-02T14:50", "14:50", "14:50:00,000",
		"2030-01-02T08:20:00-05:30", "2030-01-02 15:50:00 +0200", "2030-01-02 15:50+02", "2030-01-02 13:50:00 +0000 UTC", "13:50Z",
		"10m ago", "10M AGO", "10 minutes ago", "10 min ago", "600s ago", "0 hours 10 minutes ago",
	} {
		if got, err := Parse(text, berlinNow(t)); err != nil || got.Revision != 0 || UTC(got.Time) != want {
			t.Errorf("%q gives %v and %v", text, got, err)
		}
	}
	if got, err := Parse("9120", berlinNow(t)); err != nil || got != (When{Revision: 9120}) {
		t.Errorf("a revision gives %v and %v", got, err)
	}
}

func TestWhatIsNoMoment(t *testing.T) {
	for text, want := range map[string]string{
		"": "give a revision", "0": "give a revision", "-5": "give a revision", "10m": "give a revision", "-10m ago": "give a revision", "2030-01-02": "give a revision",
		"2030-02-30 10:00": "give a revision", "25:00": "give a revision", "2030-01-02 14:50 CET": "give a revision", "01/02/2030 10:00": "give a revision",
		"2030-10-27 02:30": "2030-10-27T02:30:00+02:00 or 2030-10-27T02:30:00+01:00", "2030-03-31 02:30": "put forward", "6M ago": "months or minutes",
	} {
		if got, err := Parse(text, berlinNow(t)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q gives %v and %v", text, got, err)
		}
	}
}

func FuzzWhen(f *testing.F) {
	for _, text := range []string{"12", "1h5m ago", "2030-01-02T13:50:00.5+01:00", "3:04"} {
		f.Add(text)
	}
	now := berlinNow(f)
	f.Fuzz(func(t *testing.T, text string) {
		first, err := Parse(text, now)
		if _, offset := first.Time.Zone(); err != nil || first.IsZero() || offset%60 != 0 {
			return
		}
		if again, err := Parse(first.String(), now.AddDate(1, 0, 0).UTC()); err != nil || again.Revision != first.Revision || !again.Time.Equal(first.Time) {
			t.Fatalf("%q is spelled %q, which gives %v and %v", text, first, again, err)
		}
	})
}
