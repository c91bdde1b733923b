package promises

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/mountgate/mountgate/pkg/mounter"
)

// A driver stages and publishes a volume, and later takes it down again.
func Example() {
	dir, device := exampleNode() // a scratch directory and a blank loop device
	ctx, stop := context.WithTimeout(context.Background(), time.Minute)
	defer stop()

	gate, err := mounter.New(mounter.Options{StateDir: dir + "/state", DeviceWait: time.Minute})
	if err != nil {
		log.Panic(err)
	}
	volume := mounter.Volume{ID: "etcd-main", Devices: []string{device}, Staging: dir + "/staging"}
	target := mounter.Target{Path: dir + "/pod"}
	if err := errors.Join(gate.Stage(ctx, volume), gate.Publish(ctx, volume, target)); err != nil {
		log.Panic(err)
	}
	entries, _ := os.ReadDir(target.Path)
	fmt.Println("published, with", len(entries), "entries")

	// The same disk is not another volume's.
	err = gate.Stage(ctx, mounter.Volume{ID: "etcd-events", Devices: []string{device}, Staging: dir + "/other"})
	if refusal, ok := errors.AsType[*mounter.Refusal](err); ok {
		fmt.Println(refusal.Volume, "refused:", refusal.Reason)
	}

	if err := errors.Join(gate.Unpublish(ctx, volume.ID, target.Path), gate.Unstage(ctx, volume.ID, volume.Staging)); err != nil {
		log.Panic(err)
	}
	// Output:
	// published, with 0 entries
	// etcd-events refused: WrongDisk
}
