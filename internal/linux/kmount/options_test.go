package kmount

import (
	"slices"
	"testing"

	"golang.org/x/sys/unix"
)

func TestParseOptions(t *testing.T) {
	o, err := ParseOptions([]string{"ro", "NoAtime, nodev", `context="system_u:object_r:container_file_t:s0:c15,c25"`, "defaults", "x-systemd.y", "rw", "sync"})
	want := []option{{"context", "system_u:object_r:container_file_t:s0:c15,c25", true}, {key: "sync"}}
	if err != nil || o.set != unix.MOUNT_ATTR_NOATIME|unix.MOUNT_ATTR_NODEV || !slices.Equal(o.filesystem, want) {
		t.Errorf("got %+v, %v", o, err)
	}
	for _, bad := range [][]string{{"noatime,bind"}, {"logdev=/dev/x"}, make([]string, maxFlags+1), {"a\x00"}} {
		if _, err := ParseOptions(bad); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}
