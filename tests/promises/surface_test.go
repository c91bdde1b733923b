// Package promises holds this binary to what the release offered, and to the state that it wrote.
package promises

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/container-storage-interface/spec/lib/go/csi"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) { Main(m.Run) }

func TestAllThatWasReleasedIsStillOffered(t *testing.T) {
	listed := strings.Split(strings.TrimSpace(Read(t, "testdata/released.txt")), "\n")
	AsRelease(t, func() {
		Equal(t, "what the release offers", "\n"+strings.Join(surface(t), "\n")+"\n", "\n"+strings.Join(listed, "\n")+"\n")
	})
	offered := surface(t)
	for _, line := range listed {
		if !slices.Contains(offered, line) {
			t.Errorf("no longer offered: %s", line)
		}
	}
}

// surface lists what the binary under test is seen to offer.
func surface(t *testing.T) []string {
	all := slices.Concat(flags(t), hostSurface(t), driverSurface(t))
	slices.Sort(all)
	return slices.Compact(all)
}

func flags(t *testing.T) (lines []string) {
	_, commands, _ := strings.Cut(Run(t, Binary(), "--help"), "Commands:")
	commands, _, _ = strings.Cut(commands, "\nFlags:")
	for _, command := range regexp.MustCompile(`(?m)^  ([a-z]+) +[A-Z]`).FindAllStringSubmatch(commands, -1) {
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

// series lists each metric of ours with the names of its labels, once those show that take a check or two.
func series(t *testing.T, of, address string) (lines []string) {
	for _, name := range []string{"mountgate_volume_refusal", "mountgate_volume_free_bytes", "mountgate_volume_warning", "mountgate_probe_duration_seconds"} {
		Eventually(t, name, func() error { return Expect(strings.Contains(Scrape(t, address), "\n"+name), true) })
	}
	for _, sample := range regexp.MustCompile(`(?m)^mountgate_\w+(\{.*\})?`).FindAllString(Scrape(t, address), -1) {
		lines = append(lines, "metric "+of+" "+regexp.MustCompile(`="[^"]*"`).ReplaceAllString(sample, ""))
	}
	return lines
}

func hostSurface(t *testing.T) (lines []string) {
	h := NewHost(t, NewDiskOfSize(t, 160<<20))
	for key, value := range map[string]string{
		"id": "x", "mountOptions": "[noatime]", "fsType": "xfs", "format": "never", "subdir": "x", "owner": "1:1", "fsUUID": "6dba0b33-5e0f-4b3e-9c53-0d1c1f0f6a7e",
	} {
		h.Configure("    " + key + ": " + value)
		if out, ok := h.Try("host", "--validate"); ok {
			lines = append(append(lines, "config "+key), fields(t, "host", out)...)
		}
	}
	h.Configure("  - {name: absent, device: /dev/absent, dataDir: " + h.Dir + "/absent}")
	address := fmt.Sprint("127.0.0.1:", Port())
	h.Args = []string{"--metrics-address", address, "--check-interval", "100ms"}
	defer h.Start().Kill()
	lines = append(lines, series(t, "host", address)...)
	Seed(t, h.DataDir, "kept")
	status, err := CLI(h.StateDir, "status", "-o", "json")
	Must(t, err)
	return slices.Concat(lines, []string{"config name", "config device", "config dataDir", "config manifest"}, fields(t, "status", status))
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
	lines = series(t, "csi", address)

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
		fields(t, "status", n.MustCLI("status", "-o", "json")), fields(t, "disks", n.MustCLI("disks", "-o", "json")))
}
