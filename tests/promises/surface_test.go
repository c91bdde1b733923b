// Package promises holds this binary to what the release offered, and to the state that it wrote.
package promises

import (
	"context"
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "8") // these tests mostly wait for etcd
	Main(m.Run)
}

const releasedList = "testdata/released.txt"

var update = flag.Bool("update", false, "write "+releasedList+" from the released binary")

func TestAllThatWasReleasedIsStillOffered(t *testing.T) {
	if *update {
		AsRelease(t, func() { Write(t, releasedList, strings.Join(surface(t), "\n")+"\n") })
	}
	t.Parallel()
	offered := surface(t)
	for _, line := range strings.Split(strings.TrimSpace(Read(t, releasedList)), "\n") {
		if !slices.Contains(offered, line) {
			t.Errorf("no longer offered: %s", line)
		}
	}
}

// The list is only as good as the probes below, and goes stale with a new release.
func TestTheListHasAllThatTheReleasesManualShows(t *testing.T) {
	t.Parallel()
	listed := Read(t, releasedList)
	has := func(page, pattern string) {
		if !regexp.MustCompile("(?m)^" + pattern).MatchString(listed) {
			t.Errorf("%s shows what %s lacks: %s", filepath.Base(page), releasedList, pattern)
		}
	}
	pages, _ := filepath.Glob(ReleaseTree() + "/docs/*.md")
	for _, page := range append(pages, ReleaseTree()+"/README.md") {
		for _, call := range regexp.MustCompile("(?m)(?:^|`)mountgate ([a-z][a-z-]+)(.*?)(?:`|$| -- | && | \\| | #)").FindAllStringSubmatch(Read(t, page), -1) {
			for _, flag := range regexp.MustCompile(` --[a-z-]+`).FindAllString(call[2], -1) {
				has(page, "flag "+call[1]+flag+"( |$)")
			}
		}
	}
	page := ReleaseTree() + "/docs/metrics.md"
	for _, name := range regexp.MustCompile(`mountgate_\w+`).FindAllString(Read(t, page), -1) {
		has(page, `metric \w+ `+name)
	}
	page = ReleaseTree() + "/docs/host.md"
	_, config, _ := strings.Cut(Read(t, page), "## The config\n")
	rows := regexp.MustCompile("(?m)^\\| `[^|]+").FindAllString(config, -1)
	Equal(t, "the page has a table of keys", len(rows) > 0, true)
	for _, key := range regexp.MustCompile(`\w+`).FindAllString(strings.Join(rows, ""), -1) {
		has(page, "config "+key+"[:\n]")
	}
}

// surface lists what the binary under test is seen to offer.
func surface(t *testing.T) []string {
	all := slices.Concat(flags(t), configKeys(t), hostSurface(t), memberSurface(t), driverSurface(t))
	slices.Sort(all)
	return slices.Compact(all)
}

func flags(t *testing.T) (lines []string) {
	commands, _, _ := strings.Cut(Run(t, Binary(), "--help"), "\nFlags:")
	for _, command := range regexp.MustCompile(`(?m)^  ([a-z-]+) +[A-Z]`).FindAllStringSubmatch(commands, -1) {
		_, help, _ := strings.Cut(Run(t, Binary(), command[1], "--help"), "Flags:")
		for _, flag := range regexp.MustCompile(`(?m)^ +(?:(-\w), )?(--[\w-]+)`).FindAllStringSubmatch(help, -1) {
			lines = append(lines, strings.TrimSpace(fmt.Sprint("flag ", command[1], " ", flag[2], " ", flag[1])))
		}
	}
	return lines
}

// fields lists each leaf of a JSON document, with its type.
func fields(t *testing.T, command, document string) (lines []string) {
	var walk func(path string, value any)
	walk = func(path string, value any) {
		switch value := value.(type) {
		case map[string]any:
			for key, inner := range value {
				walk(path+"."+key, inner)
			}
		case []any:
			for _, inner := range value {
				walk(path+"[]", inner)
			}
		case nil:
		default:
			lines = append(lines, fmt.Sprintf("json %s %s %T", command, path, value))
		}
	}
	var top any
	Must(t, json.Unmarshal([]byte(document), &top))
	walk("", top)
	return lines
}

// series lists each metric of ours with the names of its labels, once the late ones show, which take a check or two.
func series(t *testing.T, of, address string, late ...string) (lines []string) {
	for _, name := range late {
		Eventually(t, name, func() error { return Expect(strings.Contains(Scrape(t, address), "\nmountgate_"+name), true) })
	}
	for _, sample := range regexp.MustCompile(`(?m)^mountgate_\w+(\{.*\})?`).FindAllString(Scrape(t, address), -1) {
		lines = append(lines, "metric "+of+" "+regexp.MustCompile(`="[^"]*"`).ReplaceAllString(sample, ""))
	}
	return lines
}

var lateSeries = []string{"volume_refusal", "volume_free_bytes", "volume_warning", "probe_duration_seconds"}

func configKeys(t *testing.T) (lines []string) {
	h := NewHost(t, nil)
	for _, setting := range []string{
		"id: x", "mountOptions: [noatime]", "fsType: xfs", "format: never", "subdir: x", "owner: 1:1", "fsUUID: 6dba0b33-5e0f-4b3e-9c53-0d1c1f0f6a7e",
		"onLoss: warn", "onLoss: hold", "onLoss: rejoin", "backup: {dir: /backups}", "backup: {dir: /backups, every: 30m, keep: 3}",
	} {
		h.Configure("    " + setting)
		if _, ok := h.Try("host", "--validate"); ok {
			lines = append(lines, "config "+setting)
		}
	}
	return append(lines, "config name", "config device", "config dataDir", "config manifest") // every Host has these
}

// memberSurface is what shows only beside an etcd that runs and is backed up.
func memberSurface(t *testing.T) []string {
	m, address := NewQuorum(t, QuorumOptions{Size: 1}).Members[0], fmt.Sprint("127.0.0.1:", Port())
	defer m.PowerOff()
	m.Settings = []string{"    backup: {dir: " + Dir(t) + "}"}
	m.Reconfigure()
	m.Do("backup", "etcd-main")
	m.Args = []string{"--metrics-address", address, "--check-interval", "100ms"}
	m.Start()
	lines := series(t, "host", address, "cluster_voters", "backup_interval_seconds", "volume_free_bytes")
	// A warning comes only with a slow disk.
	lines = slices.DeleteFunc(lines, func(line string) bool { return strings.Contains(line, "_warning") })
	cluster, err := CLI(m.StateDir, "status", "--cluster", "-o", "json")
	Must(t, err)
	return append(lines, fields(t, "status --cluster", cluster)...)
}

func hostSurface(t *testing.T) []string {
	h := NewHost(t, NewDiskOfSize(t, 160<<20))
	h.Configure("  - {name: absent, device: /dev/absent, dataDir: " + h.Dir + "/absent}")
	address := fmt.Sprint("127.0.0.1:", Port())
	h.Args = []string{"--metrics-address", address, "--check-interval", "100ms"}
	defer h.Start().Kill()
	lines := series(t, "host", address, lateSeries...)
	Seed(t, h.DataDir, "kept")
	return append(lines, statusFields(t, h.StateDir)...)
}

// statusFields waits for a member's mark, which shows only once a check has recorded it.
func statusFields(t *testing.T, stateDir string) (lines []string) {
	Eventually(t, "the mark", func() error {
		status, err := CLI(stateDir, "status", "-o", "json")
		Must(t, err)
		lines = fields(t, "status", status)
		return Expect(slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, ".mark.") }), true)
	})
	return lines
}

func driverSurface(t *testing.T) (lines []string) {
	n, address := NewNode(t), fmt.Sprint("127.0.0.1:", Port())
	n.Args = []string{"--metrics-address", address, "--check-interval", "100ms", "--disk", n.Dir + "/by-id/*"}
	for _, name := range []string{"a", "b"} {
		Link(t, NewDiskOfSize(t, 160<<20).Path, n.Dir+"/by-id/"+name)
	}
	n.Restart()
	defer n.Kill()
	v, err := n.Create("a", "", 1, map[string]string{"pool": "disks", "rotational": "any", "fsType": "ext4", "format": "blank", "subdir": "x", "owner": "0:0"})
	Must(t, err)
	Seed(t, v.Up().Target, "kept")
	Refused(t, n.Volume("wrong", "", NewDisk(t).Mkfs("ext4")).Stage(), "WrongDisk")
	lines = series(t, "csi", address, lateSeries...)

	ofNode, err := n.NodeGetCapabilities(context.Background(), &csi.NodeGetCapabilitiesRequest{})
	Must(t, err)
	for _, c := range ofNode.GetCapabilities() {
		lines = append(lines, "rpc node "+c.GetRpc().GetType().String())
	}
	ofController, err := n.ControllerGetCapabilities(context.Background(), &csi.ControllerGetCapabilitiesRequest{})
	Must(t, err)
	for _, c := range ofController.GetCapabilities() {
		lines = append(lines, "rpc controller "+c.GetRpc().GetType().String())
	}

	Must(t, os.Mkdir(n.Dir+"/check", 0o700))
	check, _ := exec.Command(Binary(), "check", n.Dir+"/check", "-o", "json", "--max-time", "200ms").Output() // a slow disk exits 2
	return slices.Concat(lines, fields(t, "check", string(check)),
		statusFields(t, n.StateDir), fields(t, "disks", n.MustCLI("disks", "-o", "json")))
}
