package channel

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/internal/linux/kmount"
)

// The driver is root, and the pod owns the directory. So nothing here follows a link out of it.

// Announced reports whether run has started an etcd in this data directory.
func Announced(dataDir *kmount.Dir) bool {
	_, err := unix.Fgetxattr(dataDir.Fd(), runXattr, nil)
	return err == nil
}

// Listen has run ask before each start of an etcd at or below the directory.
func Listen(top *kmount.Dir) error {
	if mark, err := top.Xattr(driverXattr); mark != nil || err != nil {
		return err
	}
	return top.SetXattr(driverXattr, []byte("1"))
}

// IsOpen reports whether Open has nothing to do.
func IsOpen(top *kmount.Dir) bool {
	dir, err := top.Sub(Dir)
	if err != nil {
		return false
	}
	dir.Close()
	mark, _ := top.Xattr(driverXattr)
	return mark != nil
}

// Open listens in a directory at or below the one that is shown. It makes that, and the channel's own, which run cannot once they are frozen.
func Open(shown *kmount.Dir, in string) (err error) {
	top := shown
	for name := range strings.SplitSeq(in, "/") {
		if top, err = makeBelow(top, name); err != nil {
			return err
		}
		defer top.Close()
	}
	dir, err := makeBelow(top, Dir)
	if err != nil {
		return err
	}
	dir.Close()
	return Listen(top)
}

// makeBelow opens a directory. If that is missing, it makes one that lets in whoever its parent does.
func makeBelow(parent *kmount.Dir, name string) (*kmount.Dir, error) {
	if dir, err := parent.Sub(name); !errors.Is(err, fs.ErrNotExist) {
		return dir, err
	}
	var like unix.Stat_t
	if err := errors.Join(unix.Fstat(parent.Fd(), &like), unix.Mkdirat(parent.Fd(), name, 0o700)); err != nil {
		return nil, &os.PathError{Op: "create", Path: parent.Path + "/" + name, Err: err}
	}
	dir, err := parent.Sub(name)
	if err != nil {
		return nil, err
	} else if err := errors.Join(dir.File.Chown(int(like.Uid), int(like.Gid)), unix.Fchmod(dir.Fd(), like.Mode&0o7777)); err != nil {
		dir.Close()
		return nil, err
	}
	return dir, nil
}

// Serve has answer reply to a request, if one is waiting.
func Serve(top *kmount.Dir, answer func(Request) (Reply, error)) error {
	pinned, err := top.Sub(Dir)
	if err != nil {
		return nil // nobody has asked
	}
	defer pinned.Close()
	dir, err := os.OpenRoot(pinned.Pinned())
	if err != nil {
		return err
	}
	defer dir.Close()
	request, _ := read[Request](dir, RequestFile) // whatever else lies there is no request
	if last, _ := read[Reply](dir, replyFile); request.ID == "" || request.ID == last.ID || !request.isSound() {
		return nil
	}
	reply, err := answer(request)
	if err != nil {
		return err
	}
	reply.ID = request.ID
	return write(dir, replyFile, reply)
}

func (r Request) isSound() bool {
	inside := func(path string) bool {
		return filepath.IsLocal(path) && path == filepath.Clean(path) && len(path) < 1024
	}
	return len(r.ID) < 100 && inside(r.Place.Data) && (r.Place.WAL == "" || inside(r.Place.WAL))
}
