package status

import (
	"errors"
	"testing"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// These tables spell states and reasons as the JSON has them, since monitors match on that.

func volume(id string, state mounter.State, warnings ...mounter.Reason) mounter.Report {
	r := mounter.Report{ID: id, State: state}
	for _, reason := range warnings {
		r.Warnings = append(r.Warnings, mounter.Warning{Reason: reason})
	}
	return r
}

func refused(r mounter.Report, reason mounter.Reason) mounter.Report {
	r.Refusal = &mounter.Refusal{Reason: reason}
	return r
}

func withEtcd(r mounter.Report, running bool) mounter.Report {
	r.Member = &etcddir.Member{Running: running}
	return r
}

type reports = []mounter.Report

func TestLine(t *testing.T) {
	for name, c := range map[string]struct {
		reports reports
		want    string
	}{
		"no volume":                    {nil, ""},
		"open":                         {reports{volume("a", "open")}, "a: open"},
		"not checked yet":              {reports{volume("a", "")}, "a: unchecked"},
		"shut":                         {reports{refused(volume("a", "shut"), "WrongDisk")}, "a: shut (WrongDisk)"},
		"a refusal outranks a verdict": {reports{refused(volume("a", "shut", "MemberStale"), "WrongDisk")}, "a: shut (WrongDisk)"},
		"a refusal that is over":       {reports{refused(volume("a", "open"), "WrongDisk")}, "a: open"},
		"a verdict that only warns":    {reports{volume("a", "open", "SlowDisk", "MemberStale")}, "a: open (MemberStale)"},
		"another warning":              {reports{volume("a", "open", "SlowDisk")}, "a: open"},
		"two volumes":                  {reports{volume("b", "idle"), volume("a", "open")}, "b: idle; a: open"},
	} {
		if got := Line(c.reports); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}

func TestProblem(t *testing.T) {
	serves := func(volume string) error {
		return map[string]error{"down": errors.New("no leader"), "odd": errors.New("\x1b[2J")}[volume]
	}
	shut := func(id string) mounter.Report { return refused(volume(id, "shut"), "DiskBlank") }
	for name, c := range map[string]struct {
		host, csi reports
		want      string
	}{
		"no volume":                       {},
		"host: serves":                    {host: reports{volume("a", "open", "SlowDisk")}},
		"host: released":                  {host: reports{volume("down", "released")}},
		"host: does not serve":            {host: reports{volume("a", "open"), volume("down", "open")}, want: "down: open, but etcd does not serve: no leader"},
		"host: an error with escapes":     {host: reports{volume("odd", "open")}, want: `odd: open, but etcd does not serve: "\x1b[2J"`},
		"host: shut":                      {host: reports{shut("down")}, want: "down: shut (DiskBlank)"},
		"host: idle":                      {host: reports{volume("a", "idle")}, want: "a: idle"},
		"host: staged":                    {host: reports{volume("a", "staged")}, want: "a: staged"},
		"host: not checked yet":           {host: reports{volume("a", "")}, want: "a: unchecked"},
		"host: serves under a verdict":    {host: reports{volume("a", "open", "MemberStale")}, want: "a: open (MemberStale)"},
		"csi: no pod uses it":             {csi: reports{volume("a", "idle"), volume("b", "staged")}},
		"csi: holds no etcd":              {csi: reports{volume("a", "open")}},
		"csi: its etcd is not asked":      {csi: reports{withEtcd(volume("down", "open"), true)}},
		"csi: its etcd does not run":      {csi: reports{withEtcd(volume("a", "open"), false)}, want: "a: open, but etcd does not run"},
		"csi: shut":                       {csi: reports{shut("a")}, want: "a: shut (DiskBlank)"},
		"csi: runs under a verdict":       {csi: reports{withEtcd(volume("a", "open", "MemberMissing"), true)}, want: "a: open (MemberMissing)"},
		"the host's comes first":          {host: reports{shut("b")}, csi: reports{shut("a")}, want: "b: shut (DiskBlank)"},
		"a claim beside a host that runs": {host: reports{volume("a", "open")}, csi: reports{volume("b", "idle"), shut("c")}, want: "c: shut (DiskBlank)"},
	} {
		if got := (Document{HostVolumes: c.host, Volumes: c.csi}).Problem(serves); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
