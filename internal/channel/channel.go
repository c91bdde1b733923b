// Package channel is how mountgate run, in a pod, speaks to the CSI driver on its node. run has etcd's
// settings and reaches the peers; the driver has the node's record of the member, and can freeze its directory.
//
// The channel is two files in a directory at the top of the volume or, for a pod that sees only a part of
// that, in etcd's data directory. So a pod needs no further
// mount, and can speak only of a volume that it has. Files keep no filesystem busy, as a socket would.
// An extended attribute says that each side is there, because a wipe leaves it.
package channel

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/etcddir"
	"github.com/mountgate/mountgate/internal/record"
	"github.com/mountgate/mountgate/pkg/mounter"
)

// The names on the volume. run keeps its own record in a Dir too.
const (
	Dir         = "mountgate"
	RequestFile = "request.json"
	replyFile   = "reply.json"

	runXattr    = "user.mountgate.run"
	driverXattr = "user.mountgate.driver"
)

// Request asks for the node's record of the member, as of now.
type Request struct {
	ID string `json:"id"`
	// Place is where etcd keeps its member, below the directory that has the channel.
	Place etcddir.Place `json:"place"`
	// Recovery, if set, is to be saved. So is Mark, unless the one that had this Tag has changed meanwhile.
	Recovery *record.Recovery `json:"recovery,omitempty"`
	Mark     *record.Mark     `json:"mark,omitempty"`
	Tag      string           `json:"tag,omitempty"`
	// Event, if set, is to be shown on the pod.
	Event *Event `json:"event,omitempty"`
}

// Event is one of Kubernetes.
type Event struct {
	Reason  string `json:"reason"`
	Message string `json:"message"`
	Warning bool   `json:"warning,omitempty"`
}

// Reply answers the request with this ID.
type Reply struct {
	ID       string          `json:"id"`
	Mark     record.Mark     `json:"mark"`
	Recovery record.Recovery `json:"recovery"`
	// Conflict means that nothing was saved, because of the Tag. Unsaved is the error of the node's disk, if any.
	Conflict bool   `json:"conflict,omitempty"`
	Unsaved  string `json:"unsaved,omitempty"`
	// Accept is the command that ends a hold.
	Accept string `json:"accept"`
	// FormerCluster is as in record.Pod.
	FormerCluster string `json:"formerCluster,omitempty"`
	// Verdict is the driver's own, or nil.
	Verdict *mounter.Refusal `json:"verdict,omitempty"`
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
	draft := name + "." + rand.Text() // a command such as accept may answer at the same moment as the driver
	f, err := dir.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	if err = errors.Join(f.Chmod(0o644), json.NewEncoder(f).Encode(message), f.Close()); err == nil {
		err = dir.Rename(draft, name)
	}
	if err != nil {
		_ = dir.Remove(draft) // err has the cause
	}
	return err
}

// Shared leaves out the node's policy, and what rests on how the driver names the files.
func Shared(m record.Mark) record.Mark {
	m.Accepted, m.Lost, m.Warned, m.Starts = "", false, false, record.Starts{}
	return m
}

// Tag changes whenever what is Shared of a mark does.
func Tag(m record.Mark) string {
	text, _ := json.Marshal(Shared(m))
	return fmt.Sprintf("%.8x", sha256.Sum256(text))
}
