// Package channel is how mountgate run, in a pod, speaks to the CSI driver on its node. run has etcd's
// settings and reaches the peers; the driver has the node's record of the member, and can freeze its directory.
//
// The channel is two files in a directory at the top of the volume or, for a pod that sees only a part of
// that, in etcd's data directory. So a pod needs no further
// mount, and can speak only of a volume that it has. Files keep no filesystem busy, as a socket would.
// An extended attribute says that each side is there, because a wipe leaves it.
package channel

import (
	"encoding/json"
	"errors"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// The names on the volume. run keeps its own record in a Dir too.
const (
	Dir         = "mountgate"
	RequestFile = "request.json"
	replyFile   = "reply.json"

	runXattr    = "user.mountgate.run"
	driverXattr = "user.mountgate.driver"
)

// Request asks for the driver's verdict on what the volume holds now.
type Request struct {
	ID string `json:"id"`
	// Place is where etcd keeps its member, below the directory that has the channel.
	Place etcddir.Place `json:"place"`
	// Replacing means that run is giving the volume a new member, and needs the directory thawed for it.
	Replacing bool `json:"replacing,omitempty"`
	// Invited is that member's id, once the cluster has added it.
	Invited string `json:"invited,omitempty"`
}

// Reply answers the request with this ID.
type Reply struct {
	ID string `json:"id"`
	// Verdict is "" if there is none. Why says what was found.
	Verdict string `json:"verdict,omitempty"`
	Why     string `json:"why,omitempty"`
	// Accepted means that an operator has let etcd start on what the volume holds.
	Accepted bool `json:"accepted,omitempty"`
	// The rest is the recorded member.
	MemberID  string           `json:"memberID,omitempty"`
	ClusterID string           `json:"clusterID,omitempty"`
	Position  etcddir.Position `json:"position"`
	PeerURLs  []string         `json:"peerURLs,omitempty"`
}

// read takes only a small, plain file: the pod may have put anything there.
func read[T any](dir *os.Root, name string) (message T, _ error) {
	if info, err := dir.Lstat(name); err != nil {
		return message, err
	} else if !info.Mode().IsRegular() {
		return message, errors.New(name + " is no plain file")
	}
	f, err := dir.OpenFile(name, os.O_RDONLY|unix.O_NONBLOCK, 0)
	if err != nil {
		return message, err
	}
	defer f.Close()
	err = json.NewDecoder(io.LimitReader(f, 64<<10)).Decode(&message)
	return message, err
}

// write flushes nothing: a message is of no use after a reboot.
func write[T any](dir *os.Root, name string, message T) error {
	_ = dir.Remove(name + ".new") // there may be none
	f, err := dir.OpenFile(name+".new", os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	if err := errors.Join(f.Chmod(0o644), json.NewEncoder(f).Encode(message), f.Close()); err != nil {
		return err
	}
	return dir.Rename(name+".new", name)
}
