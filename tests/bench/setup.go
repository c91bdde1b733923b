package main

import (
	"fmt"
	"os"
	"strings"

	"github.com/mountgate/mountgate/tests/testbed"
)

// setup alternates a whole adopt, which is what setup does while etcd is down, with a plain copy to the same disk.
func setup(t testbed.T) {
	member := testbed.Dir(t)
	grow(t, member, 2<<30)
	var ours cost
	var theirs samples
	round := func(timed func(t testbed.T, disk *testbed.Disk, h *testbed.Host)) {
		testbed.Script(func(t testbed.T) {
			disk := testbed.NewDiskOfSize(t, 4<<30)
			h := testbed.NewHost(t, disk)
			testbed.Run(t, "sh", "-c", `mkdir -p "$1" && cp -alT "$0" "$1" && sync`, member, h.DataDir)
			timed(t, disk, h)
			h.Reboot()
			testbed.Must(t, os.Truncate(disk.File, 0))
		})
	}
	for range 5 {
		round(func(t testbed.T, _ *testbed.Disk, h *testbed.Host) {
			ours.run(t, h.Command("adopt", "etcd-main", "--yes").Args...)
		})
		round(func(t testbed.T, disk *testbed.Disk, h *testbed.Host) {
			to := testbed.Dir(t)
			disk.Mkfs("ext4").Mount(to)
			theirs.time(t, func() error {
				testbed.Run(t, "sh", "-c", `cp -a "$0" "$1" && sync`, h.DataDir, to)
				return nil
			})
			testbed.Unmount(t, to)
		})
	}
	fmt.Printf("%s MiB: format, copy and compare %s; cp -a and sync %s; %.2f times\n",
		strings.Fields(testbed.Run(t, "du", "-sm", member))[0], ours, theirs, ours.median()/theirs.median())
}
