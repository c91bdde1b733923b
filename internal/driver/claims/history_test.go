package claims

import (
	"fmt"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/record"
	_ "github.com/mountgate/mountgate/tests/seeded"
)

// scene has a new, empty claim "a", and a cluster that had its members on the claims a, b and c.
type scene struct {
	claim    record.Claim
	entries  []Entry
	existing map[string]string
}

func newScene() scene {
	s := scene{claim: record.Claim{Name: "a", UID: "new"}, existing: map[string]string{"a": "new", "b": "b1", "c": "c1"}}
	for _, name := range []string{"a", "b", "c"} {
		s.entries = append(s.entries, Entry{Claim: record.Claim{Name: name, UID: name + "1"}, ClusterID: "x", MemberID: name, Listed: []string{"a", "b", "c"}, Index: 10, made: time.Unix(1, 0)})
	}
	return s
}

// later adds another entry for a claim's name.
func (s *scene) later(of int, change func(*Entry)) {
	e := s.entries[of]
	e.made = time.Unix(int64(len(s.entries)), 0)
	change(&e)
	s.entries = append(s.entries, e)
}

var scenes = map[string]struct {
	change func(*scene)
	holds  bool
}{
	"the other two have their members":   {func(*scene) {}, false},
	"the name has never had a member":    {func(s *scene) { s.claim.Name, s.existing = "d", nil }, false},
	"every claim is gone":                {func(s *scene) { s.existing = nil }, true},
	"a second claim is new":              {func(s *scene) { s.existing["b"] = "b2" }, true},
	"a second member is lost":            {func(s *scene) { s.entries[1].Lost = true }, true},
	"another node has found that":        {func(s *scene) { s.later(1, func(e *Entry) { e.Lost = true }) }, true},
	"it has been healed since, on that":  {func(s *scene) { s.entries[1].Lost = true; s.later(1, func(e *Entry) { e.Lost, e.Index = false, 20 }) }, false},
	"a second is of another cluster now": {func(s *scene) { s.later(1, func(e *Entry) { e.ClusterID, e.Index = "y", 1 }) }, true},
	"the cluster has grown to five":      {func(s *scene) { s.entries[2].Listed, s.entries[2].Index = []string{"a", "b", "c", "d", "e"}, 20 }, true},
	"it has shrunk to this member":       {func(s *scene) { s.entries[0].Listed, s.entries[0].Index = []string{"a"}, 20 }, true},
	"this very claim had the member":     {func(s *scene) { s.claim.UID = "a1" }, true},
	"mountgate run will ask the peers":   {func(s *scene) { s.entries[0].Channel = "." }, true},
}

func TestWhenAnEmptyClaimIsHeld(t *testing.T) {
	for name, c := range scenes {
		s := newScene()
		if c.change(&s); decide(s.claim, s.entries, s.existing).Holds != c.holds {
			t.Errorf("%s: want a hold to be %t", name, c.holds)
		}
	}
}

func TestAFurtherLossLiftsNoHold(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		s := newScene()
		for i := range rapid.IntRange(0, 4).Draw(t, "more entries") {
			s.later(rapid.IntRange(0, 2).Draw(t, "of"), func(e *Entry) {
				e.Index, e.Lost = uint64(20+i), rapid.Bool().Draw(t, "lost")
				if rapid.Bool().Draw(t, "on a new claim") {
					e.Claim.UID = fmt.Sprint(i)
					s.existing[e.Claim.Name] = e.Claim.UID
				}
			})
		}
		before := decide(s.claim, s.entries, s.existing)
		if shuffled := decide(s.claim, rapid.Permutation(s.entries).Draw(t, "order"), s.existing); shuffled.Holds != before.Holds {
			t.Fatal("the order of the entries counts")
		}
		delete(s.existing, rapid.SampledFrom([]string{"b", "c"}).Draw(t, "deleted"))
		if !decide(s.claim, s.entries, s.existing).Holds {
			t.Fatal("two of three claims are gone, and there is no hold")
		}
	})
}
