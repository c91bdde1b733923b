package channel

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"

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

// Open is Listen, and makes the channel's directory, which run cannot once top is frozen.
func Open(top *kmount.Dir) error {
	if err := Listen(top); err != nil {
		return err
	}
	dir, err := MakeBelow(top, Dir)
	if err == nil {
		dir.Close()
	}
	return err
}

// MakeBelow opens a directory. If that is missing, it makes one that lets in whoever its parent does.
func MakeBelow(parent *kmount.Dir, name string) (*kmount.Dir, error) {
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
		return err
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
	return len(r.ID)+len(r.Invited) < 100 && inside(r.Place.Data) && (r.Place.WAL == "" || inside(r.Place.WAL))
}
