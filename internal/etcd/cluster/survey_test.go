package cluster

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// letters has one for each member: it Serves, Lacks data, Cannot be asked, or is Down.
func letters(v View) (text string) {
	for _, m := range v.Members {
		switch {
		case m.LacksData:
			text += "L"
		case m.Status.Err == nil:
			text += "S"
		case CannotAsk(m.Status.Err):
			text += "C"
		default:
			text += "D"
		}
	}
	return text
}

func TestWhatASurveySees(t *testing.T) {
	stop := func(m *fakeMember) { m.noClientPort, m.noPeerPort = true, true }
	for name, c := range map[string]struct {
		fault       func(m []*fakeMember)
		full, quick string
	}{
		"none":                  {func([]*fakeMember) {}, "SSS", "SSS"},
		"one is down":           {func(m []*fakeMember) { stop(m[1]) }, "SDS", "SDS"},
		"all are down":          {func(m []*fakeMember) { stop(m[0]); stop(m[1]); stop(m[2]) }, "", "DDD"},
		"one is out of reach":   {func(m []*fakeMember) { m[1].noClientPort = true }, "SCS", "SCS"},
		"one has no leader":     {func(m []*fakeMember) { m[1].leader = 0 }, "SDS", "SDS"},
		"one's disk hangs":      {func(m []*fakeMember) { m[1].hangs = true }, "SDS", "SDS"},
		"one is corrupt":        {func(m []*fakeMember) { m[1].alarms = []string{"memberID:2 alarm:CORRUPT "} }, "SDS", "SDS"},
		"one lacks revisions":   {func(m []*fakeMember) { m[1].revision = 7 }, "SSS", "SLS"},
		"ours has started anew": {func(m []*fakeMember) { m[0].leader, m[0].list, m[0].revision = 1, m[0].list[:1], 900 }, "DSS", "DSS"},
	} {
		for quick, want := range map[bool]string{false: c.full, true: c.quick} {
			t.Run(fmt.Sprint(name, ", quick ", quick), func(t *testing.T) {
				t.Parallel()
				members, q := newCluster(t, 3), Query{ClusterID: hex(ourCluster), Quick: quick}
				c.fault(members)
				for _, m := range members {
					m.start(t)
					q.PeerURLs = append(q.PeerURLs, m.PeerURLs...)
				}
				v := Survey(t.Context(), members[0].settings(), q)
				if got := letters(v); got != want || (v.CannotAsk != nil) != slices.Contains([]byte(want), 'C') {
					t.Errorf("got %s, want %s; cannot ask: %v; trouble: %v", got, want, v.CannotAsk, v.Trouble)
				}
				if !quick && v.Source.MemberID == members[0].ID {
					t.Error("the list is that of this node's own member")
				}
			})
		}
	}
}

func TestAnEndpointIsNotBlamedForBeingNoPeerPort(t *testing.T) {
	m := newCluster(t, 3)
	m[1].noPeerPort, m[2].noPeerPort, m[2].noClientPort = true, true, true
	m[1].start(t)
	m[2].start(t)
	v := Survey(t.Context(), m[0].settings(), Query{PeerURLs: m[2].PeerURLs, Endpoints: m[1].ClientURLs})
	if said := fmt.Sprint(v.Trouble); strings.Contains(said, m[1].ClientURLs[0]) || !strings.Contains(said, m[2].PeerURLs[0]) {
		t.Errorf("the trouble is: %s", said)
	}
}

func TestHowManyVotersCanBeSpared(t *testing.T) {
	statuses := map[rune]Status{'S': {}, 'D': {Err: ErrSilent}, 'C': {Err: ErrAuth}, 'l': {Err: ErrSilent}}
	for members, want := range map[string]int{
		"S": 0, "SS": 0, "SSS": 1, "SSD": 0, "SDD": -1, "SSSl": 1, "SSSSS": 2,
		"SSC": 0, "SCC": 0, "SCD": 0, "CDD": -1,
	} {
		var v View
		for i, letter := range members {
			v.Members = append(v.Members, Member{Peer: etcddir.Peer{ID: uint64(i + 1), IsLearner: letter == 'l'}, Status: statuses[letter]})
		}
		if _, _, got := v.Spare(); got != want {
			t.Errorf("%s: got %d, want %d", members, got, want)
		}
	}
}

func TestAlarmsAreReadFromAStatus(t *testing.T) {
	got := alarmsIn([]string{"etcdserver: no leader", "memberID:255 alarm:NOSPACE ", "alarm:CORRUPT"})
	if want := []Alarm{{"NOSPACE", "ff"}, {"CORRUPT", "0"}}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
