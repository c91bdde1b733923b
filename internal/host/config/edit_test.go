package config

import (
	"strings"
	"testing"

	"github.com/mountgate/mountgate/internal/state"
)

func TestANewDiskChangesNoOtherByte(t *testing.T) {
	const other = "  - {name: wal, device: /dev/sdb1, dataDir: /wal}\n"
	for _, typed := range []string{
		"  - name: main\n    device: OLD\n    dataDir: /data\n",
		"  - name: main # was OTHER\r\n    Device:   'OLD'  # é OTHER\r\n    dataDir: /data\r\n",
		"  - {id: é OTHER, name: main, DEVICE: \"OLD\", dataDir: /data}\n",
		"  - name: main\n    device:\n      OLD\n    dataDir: /data\n",
		"  - name: main\n    device: >-\n      OLD\n    dataDir: /data\n",
	} {
		with := func(device string) string {
			return "\ufeffvolumes:\n" + other + strings.NewReplacer("OLD", device, "OTHER", "/dev/sdb").Replace(typed)
		}
		text, _, err := WithDisk([]byte(with("/dev/sdb")), "/state", "main", state.DiskAt{Device: "/dev/sdc"})
		if string(text) != with("/dev/sdc") {
			t.Errorf("%q has become %q (%v)", typed, text, err)
		}
		for _, odd := range []string{"/dev/disk/by-path/pci-0000:00:1f.2-ata-1", "/dev/a, #b"} {
			if _, v, err := WithDisk([]byte(with("/dev/sdb")), "/state", "main", state.DiskAt{Device: odd}); v.Device != odd {
				t.Errorf("%q has not taken %s: %v", typed, odd, err)
			}
		}
	}
}
