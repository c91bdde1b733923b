package etcd

import (
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/etcddir"
)

var twoMembers = Roster{"a=http://a:2380,b=https://[::1]:2380"}

func TestAPodIsSetToJoin(t *testing.T) {
	for _, container := range []string{
		`{command: [etcd, --data-dir=/d, --initial-cluster=a=x, --initial-cluster-token=t]}`,
		`{command: [etcd], args: [--data-dir, /d, -initial-cluster, a=x, --initial-cluster-state, new, --initial-cluster-token=t]}`,
		`{name: etcd, args: [--data-dir=/d, --initial-cluster-token=t]}`,
		`{command: [etcd, --data-dir=/d, --initial-cluster-token=t], env: [{name: ETCD_INITIAL_CLUSTER, valueFrom: {fieldRef: {fieldPath: x}}}]}`,
		`{command: [sh, -c, "exec etcd --data-dir=/d --initial-cluster a=x --initial-cluster-token=t"]}`,
	} {
		edited, err := twoMembers.InPod("pod", []byte("\uFEFF# kept\r\nspec: {containers: [{name: sidecar, command: [sleep]}, "+container+"]}\r\n"), nil)
		s, readErr := FromPod("pod", edited, nil)
		if text := string(edited); err != nil || readErr != nil || !s.Joins(twoMembers) || !strings.Contains(text, "# kept") || !strings.Contains(text, "--initial-cluster-token=t") {
			t.Errorf("%s gives %v, %v:\n%s", container, err, readErr, edited)
		}
	}
}

func TestAUnitIsSetToJoin(t *testing.T) {
	dir := t.TempDir()
	write := func(name string, text []byte) {
		if err := os.WriteFile(filepath.Join(dir, name), text, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	write("etcd.service", []byte("[Service]\nEnvironment=ETCD_INITIAL_CLUSTER=a=x ETCD_DATA_DIR=/d\nExecStart=/usr/bin/etcd \\\n  --name %H $MORE\n"))
	_ = os.Mkdir(dir+"/etcd.service.d", 0o700)
	for _, roster := range []Roster{{"a=http://old:2380"}, twoMembers} {
		_, dropIn, err := Systemd{dir}.Joining("etcd.service", roster, ReadFile)
		write("etcd.service.d/"+JoinDropIn, dropIn)
		s, readErr := Systemd{dir}.FromUnit("etcd.service", ReadFile)
		if err != nil || readErr != nil || !s.Joins(roster) || strings.Count(string(dropIn), "--initial-cluster=") != 1 || !strings.Contains(string(dropIn), "%H $MORE") {
			t.Errorf("got %v, %v:\n%s", err, readErr, dropIn)
		}
	}
}

func TestAUnitThatCannotBeSetToJoin(t *testing.T) {
	const passesOn, variables = "#!/bin/sh\nexec /opt/etcd \"$@\"\n", "ETCD_DATA_DIR=/d\nETCD_INITIAL_CLUSTER=a=x\n"
	for name, c := range map[string]struct{ start, script, env, dropIn, edits string }{
		"a script that is given flags":      {start: "DIR/etcd --data-dir /d --initial-cluster a=x", script: passesOn, edits: JoinDropIn},
		"a script that is given variables":  {start: "DIR/etcd", script: passesOn, env: variables, edits: "env"},
		"a script that is given both":       {start: "DIR/etcd --initial-cluster-state new", script: passesOn, env: variables},
		"a script that is given neither":    {start: "DIR/etcd", script: passesOn, env: "ETCD_DATA_DIR=/d"},
		"a script that has its own members": {start: "DIR/etcd", script: "#!/bin/sh\nexport ETCD_INITIAL_CLUSTER=a=y\n", env: variables},
		"a variable on the command line":    {start: "/usr/bin/env ETCD_INITIAL_CLUSTER=a=x /opt/etcd --data-dir /d"},
		"a later drop-in":                   {start: "/opt/etcd", dropIn: "[Service]\nExecStart=\nExecStart=/opt/etcd --data-dir /d"},
	} {
		dir := t.TempDir()
		_ = os.Mkdir(dir+"/etcd.service.d", 0o700)
		unit := strings.ReplaceAll("[Service]\nEnvironmentFile=DIR/env\nExecStart="+c.start, "DIR", dir)
		for file, text := range map[string]string{"etcd.service": unit, "etcd": c.script, "env": c.env, "etcd.service.d/zzz.conf": c.dropIn} {
			_ = os.WriteFile(filepath.Join(dir, file), []byte(text), 0o700)
		}
		path, content, err := Systemd{dir}.Joining("etcd.service", twoMembers, ReadFile)
		if err == nil {
			_ = os.WriteFile(path, content, 0o600)
		}
		s, _ := Systemd{dir}.FromUnit("etcd.service", ReadFile)
		if (err != nil) != (c.edits == "") || err == nil && (filepath.Base(path) != c.edits || !s.Joins(twoMembers)) {
			t.Errorf("%s: got %v, and in %q:\n%s", name, err, path, content)
		}
	}
}

// FuzzRoster gives a peer any name and URL. They must stay one member's name and URL.
func FuzzRoster(f *testing.F) {
	f.Add("b", "http://b:2380")
	f.Add("$(HOME)\n%h, x=y", "http://b:2380")
	f.Add("a", "http://b:2380")
	f.Add("b", "http://b:2380 --force-new-cluster")
	special := regexp.MustCompile(`[\s$%"';#\\]`)
	f.Fuzz(func(t *testing.T, name, url string) {
		roster, err := RosterOf([]etcddir.Peer{{ID: 1, PeerURLs: []string{"http://a:2380"}}, {ID: 2, Name: name, PeerURLs: []string{url}}}, 1, "a")
		if err != nil {
			return
		}
		edited, err := roster.InPod("pod", []byte("spec: {containers: [{command: [etcd, --name=a, --data-dir=/d]}]}"), nil)
		s, _ := FromPod("pod", edited, nil)
		if err != nil || special.MatchString(roster.String()) || !slices.Equal(s.Peers(), []string{url}) {
			t.Fatalf("got %v:\n%s", err, edited)
		}
	})
}
