package faults

import (
	"fmt"
	"os"
	"testing"

	"google.golang.org/grpc/codes"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// diskNode lists the disks under names of their own.
func diskNode(t *testing.T, disks map[string]*Disk) (node *Node, byID string) {
	byID = Dir(t)
	for name, disk := range disks {
		Link(t, disk.Path, byID+"/"+name)
	}
	return StartNode(t, "--disk", byID+"/*"), byID
}

var fromDisks = map[string]string{"pool": "Disks"}

func TestDiskPoolChoice(t *testing.T) {
	t.Parallel()
	dirty, used := NewDiskOfSize(t, 40<<20), NewDiskOfSize(t, 40<<20).Mkfs("ext4")
	dirty.Poke(1<<20, []byte("x"))
	small := NewDiskOfSize(t, 50<<20).Spinning()
	node, _ := diskNode(t, map[string]*Disk{
		"a-large": NewDiskOfSize(t, 90<<20).SolidState(), "b-small": small, "b-alias": small, "c-tiny": NewDiskOfSize(t, 20<<20).SolidState(),
		"d-medium": NewDiskOfSize(t, 60<<20).SolidState(), "dirty": dirty, "used": used,
	})
	solid := map[string]string{"pool": "disks", "rotational": "False"}
	Equal(t, "MiB free", capacity(node, fromDisks)>>20, 220)
	Equal(t, "solid-state MiB free", capacity(node, solid)>>20, 170)
	before := dirty.Sum() + used.Sum()
	for _, c := range []struct {
		name       string
		parameters map[string]string
		disk       string
	}{{"a", solid, "d-medium"}, {"b", fromDisks, "b-alias"}, {"a", solid, "d-medium"}, {"c", fromDisks, "a-large"}} {
		v, err := node.Create(c.name, "", 30<<20, c.parameters)
		Must(t, err)
		Contains(t, Run(t, "readlink", v.Context["devicePath"]), c.disk)
	}
	_, err := node.Create("d", "", 30<<20, fromDisks)
	Code(t, err, codes.ResourceExhausted, "mountgate disks")
	Contains(t, node.MustCLI("disks"), "it is blank", "it is not blank", "did not make", "it holds volume disk-")
	Equal(t, "the disks that are not blank", dirty.Sum()+used.Sum(), before)
}

func TestDiskPoolRace(t *testing.T) {
	t.Parallel()
	node, _ := diskNode(t, map[string]*Disk{"a": NewDisk(t), "b": NewDisk(t), "c": NewDisk(t)})
	var results []<-chan error
	for i := range 3 {
		results = append(results, background(func() error {
			_, err := node.Create(fmt.Sprint(i), "", 1, fromDisks)
			return err
		}))
	}
	for _, result := range results {
		Must(t, <-result)
	}
	Equal(t, "free", capacity(node, fromDisks), 0)
}

func TestDiskPoolLife(t *testing.T) {
	eachFS(t, func(r rig) {
		blank := r.disk.Sum()
		node, byID := diskNode(r.T, map[string]*Disk{"old-name": r.disk})
		v, err := node.Create("a", r.fs, 1, fromDisks)
		Must(r, err)
		v.Up().Fill()
		Code(r, v.Expand(2*DiskSize), codes.OutOfRange)
		Code(r, v.Delete(), codes.FailedPrecondition)

		// After a reboot a blank disk has its name, and the records are gone.
		node.Reboot()
		node.LoseRecords()
		newcomer := NewDisk(r)
		Link(r, newcomer.Path, byID+"/old-name")
		Link(r, r.disk.Path, byID+"/new-name")
		newcomer.Untouched(func() {
			v.Up().ShowsOwnData().Down()
			Must(r, os.Remove(byID+"/new-name"))
			Code(r, v.Delete(), codes.Unavailable, "not here to be erased")
			Link(r, r.disk.Path, byID+"/new-name")
			Must(r, v.Delete())
			Must(r, v.Delete())
		})
		Equal(r, "the erased disk", r.disk.Sum(), blank)
		Equal(r, "free", capacity(node, fromDisks), 2*DiskSize)
	})
}
