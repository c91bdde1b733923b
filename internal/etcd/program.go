package etcd

import (
	"cmp"
	"context"
	"os/exec"
	"os/user"
	"regexp"
	"strconv"
	"time"

	"github.com/mountgate/mountgate/internal/etcddir"
)

// What runs, and as whom.

var (
	inTag    = regexp.MustCompile(`:v?(3\.\d+)(?:[.@-][^/]*)?$`)
	inOutput = regexp.MustCompile(`etcd Version: (\S+)`)
)

// Version goes by the tag of a pod's image, or asks a unit's program.
func (s Settings) Version(ctx context.Context) etcddir.Version {
	match := inTag.FindStringSubmatch(s.Image)
	if s.Program != "" && scriptOf(s.Program) == nil { // a script may ignore the flag, and start etcd
		ctx, stop := context.WithTimeout(ctx, 5*time.Second)
		defer stop()
		ask := exec.CommandContext(ctx, s.Program, "--version")
		out, _ := ask.Output()
		match = inOutput.FindStringSubmatch(string(out))
	}
	if match == nil {
		return etcddir.Version{}
	}
	return etcddir.ParseVersion(match[1])
}

// Owner returns whom etcd runs as, if its settings say.
func (s Settings) Owner() (uid, gid int, known bool) {
	u := &user.User{Uid: s.User, Gid: "0"}
	if named, err := user.Lookup(s.User); err == nil {
		u = named
	}
	g := cmp.Or(s.Group, u.Gid)
	if named, err := user.LookupGroup(s.Group); err == nil {
		g = named.Gid
	}
	uid, uidErr := strconv.Atoi(u.Uid)
	gid, gidErr := strconv.Atoi(g)
	return uid, gid, uidErr == nil && gidErr == nil
}
