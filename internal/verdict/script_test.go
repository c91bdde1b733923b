package verdict

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/mountgate/mountgate/internal/record"
	_ "github.com/mountgate/mountgate/tests/seeded"
)

// sites take away the facts that each lacks.
var sites = map[string]func(*Peers, *Site){
	"host":   func(_ *Peers, s *Site) { s.RecordAway, s.FormerCluster, s.Wanted = "", "", false },
	"driver": func(p *Peers, s *Site) { *p, *s = Peers{}, Site{OnLoss: s.OnLoss, FormerCluster: s.FormerCluster} },
	"run":    func(_ *Peers, s *Site) { s.Wrapped, s.NewManifest = true, false },
}

// check runs one, and keeps the next record.
func (e *evidence) check(site string) Decision {
	peers, facts := e.peers, e.site
	sites[site](&peers, &facts)
	d := Decide(e.Mark, e.found, peers, facts)
	e.Mark = d.Next
	return d
}

func outcomeOf(d Decision) string {
	switch {
	case d.Add:
		return "added"
	case d.Reason != "":
		return string(d.Reason)
	case d.Wait != "":
		return "waits"
	case d.Join.ID != 0:
		return "joins"
	case d.Next.Tolerated != nil:
		return "tolerated"
	}
	return "open"
}

func TestTheTableOfVerdicts(t *testing.T) {
	script, err := os.ReadFile("testdata/verdicts.txt")
	if err != nil {
		t.Fatal(err)
	}
	for row := range strings.Lines(string(script)) {
		facts, outcomes, isRow := strings.Cut(strings.TrimSpace(row), "=> ")
		if !isRow {
			continue
		}
		for site := range sites {
			e := whole()
			for fact := range strings.SplitSeq(strings.TrimSpace(facts), ", ") {
				if fact == "then" {
					e.check(site)
				} else {
					e.add(t, fact)
				}
			}
			want, _, _ := strings.Cut(outcomes, ",")
			if _, own, differs := strings.Cut(outcomes, site+": "); differs {
				want, _, _ = strings.Cut(own, ",")
			}
			if d := e.check(site); outcomeOf(d) != want {
				t.Errorf("%s: %s: got %s %s%s, want %s", site, strings.TrimSpace(facts), outcomeOf(d), d.Found, d.Wait, want)
			} else if d.Reason != "" && d.Explain("etcd-main", Cures{}).Next == "" {
				t.Errorf("%s: %s: there is no cure", site, facts)
			}
		}
	}
}

// A member is followed through its life, under whatever honest peers say.
func TestOnlyALossIsHeld(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		e, site := whole(), rapid.SampledFrom([]string{"host", "driver", "run"}).Draw(t, "site")
		for range rapid.IntRange(1, 5).Draw(t, "checks") {
			now := &e.found.Log
			now.Position.Term += rapid.Uint64Range(0, 2).Draw(t, "elections")
			now.Position.Index += rapid.Uint64Range(0, 50).Draw(t, "commits")
			now.Last = now.Position.Index + rapid.Uint64Range(0, 5).Draw(t, "uncommitted")
			e.add(t, "peers silent")
			for _, fact := range rapid.SliceOfN(rapid.SampledFrom([]string{"running", "stopped", "new CA", "new manifest", "listed as a", "peers refuse"}), 0, 4).Draw(t, "facts") {
				e.add(t, fact)
			}
			e.add(t, fmt.Sprintf("leader c/%d/%d", rapid.Uint64Range(1, 20).Draw(t, "leader's term"), rapid.Uint64Range(0, now.Last).Draw(t, "match")))
			if d := e.check(site); outcomeOf(d) != "open" {
				t.Fatalf("%s for a member that lost nothing: %s", outcomeOf(d), d.Found)
			}
		}
		now := e.found.Position
		e.peers, e.site.NewManifest = Peers{}, false
		e.add(t, rapid.SampledFrom([]string{
			"wiped", "damaged", "member b", fmt.Sprintf("at %d/%d", now.Term-1, now.Index), fmt.Sprintf("at %d/%d", now.Term, now.Index-1),
		}).Draw(t, "loss"))
		for range 2 {
			if e.check(site).Reason == "" {
				t.Fatalf("a loss opens: %+v", e)
			}
		}
	})
}

func TestOnlyAnEtcdThatStartedOnALossIsStopped(t *testing.T) {
	for facts, want := range map[string]bool{
		"running, then, at 5/99":                          false,
		"running, then, at 5/99, restarted":               true,
		"running, then, member b, restarted":              true,
		"running, then, paused, at 5/99, restarted, then": false,
		"at 5/99, restarted":                              false, // as after an upgrade, with no start on record
	} {
		e := whole()
		for fact := range strings.SplitSeq(facts, ", ") {
			if fact == "then" {
				e.check("host")
			} else {
				e.add(t, fact)
			}
		}
		if got := e.check("host").StartedOnLoss; got != want {
			t.Errorf("%s: got %t", facts, got)
		}
	}
}

func TestDecideChangesNoRecordThatItIsGiven(t *testing.T) {
	e := whole()
	e.add(t, "leader c/5/103")
	e.Stale = &record.Stale{Birth: "first"}
	e.found.Running = false
	member, stale := e.Member, e.Stale
	if d := e.check("host"); d.Next.Member.Acknowledged != 103 || member.Acknowledged != 0 || d.Next.Stale == stale {
		t.Errorf("the last record was changed: %+v", member)
	}
}
