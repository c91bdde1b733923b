package testbed

import (
	"context"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fs"
	"github.com/hanwen/go-fuse/v2/fuse"
)

// Fault is how a faulty disk misbehaves.
type Fault string

// The faults.
const (
	Healthy    Fault = "healthy"
	ReadsFail  Fault = "reads-fail"  // while writes work
	SparesFail Fault = "spares-fail" // only the first MiB can be read
	Hangs      Fault = "hangs"
	WritesHang Fault = "writes-hang" // while reads work
	Slow       Fault = "slow"        // each flush takes 20 ms
)

// FaultyDisk is a loop device on a file that a FUSE server passes through.
type FaultyDisk struct {
	*Disk
	control string
}

// NewFaultyDisk returns a blank disk that is healthy for now.
func NewFaultyDisk(t T) *FaultyDisk {
	t.Helper()
	dir := Dir(t)
	// The name lets the sweep find the loop device even after the mount is gone.
	name := filepath.Base(os.Getenv(scratchEnv)) + ".img"
	file, mountpoint := filepath.Join(dir, "disk.img"), filepath.Join(dir, "fuse")
	Must(t, os.WriteFile(file, nil, 0o600))
	Must(t, os.Truncate(file, DiskSize))
	Must(t, os.Mkdir(mountpoint, 0o755))
	d := &FaultyDisk{control: filepath.Join(dir, "fault")}
	// In a process of its own, the server cannot deadlock with the test that uses it.
	Start(t, Helper("fuse", file, mountpoint, name, d.control))
	Eventually(t, "the FUSE server", func() error { return syscall.Access(filepath.Join(mountpoint, name), 0) })
	d.Disk = DiskOf(t, filepath.Join(mountpoint, name))
	d.File = file
	t.Cleanup(func() { d.Set(Healthy) })
	return d
}

// Set changes how the disk behaves from now on.
func (d *FaultyDisk) Set(fault Fault) {
	Must(d.t, os.Symlink(string(fault), d.control+".new"))
	Must(d.t, os.Rename(d.control+".new", d.control))
}

func init() {
	Helpers["fuse"] = func(args []string) error {
		f, err := os.OpenFile(args[0], os.O_RDWR, 0)
		if err != nil {
			return err
		}
		root := &fs.Inode{}
		server, err := fs.Mount(args[1], root, &fs.Options{
			MountOptions: fuse.MountOptions{DirectMountStrict: true},
			OnAdd: func(ctx context.Context) {
				root.AddChild(args[2], root.NewPersistentInode(ctx, &faultyFile{file: f, control: args[3]}, fs.StableAttr{}), false)
			},
		})
		if err == nil {
			server.Wait()
		}
		return err
	}
}

type faultyFile struct {
	fs.Inode
	file    *os.File
	control string
}

// fault returns the present fault, once the disk does not hang.
func (f *faultyFile) fault() Fault {
	for {
		if fault, _ := os.Readlink(f.control); Fault(fault) != Hangs {
			return Fault(fault)
		}
		time.Sleep(10 * time.Millisecond)
	}
}

func (*faultyFile) Getattr(_ context.Context, _ fs.FileHandle, out *fuse.AttrOut) syscall.Errno {
	out.Mode, out.Size = 0o600, DiskSize
	return 0
}

func (*faultyFile) Open(context.Context, uint32) (fs.FileHandle, uint32, syscall.Errno) {
	return nil, fuse.FOPEN_DIRECT_IO, 0
}

func (f *faultyFile) Read(_ context.Context, _ fs.FileHandle, dest []byte, offset int64) (fuse.ReadResult, syscall.Errno) {
	if fault := f.fault(); fault == ReadsFail || fault == SparesFail && offset >= 1<<20 {
		return nil, syscall.EIO
	}
	return fuse.ReadResultFd(f.file.Fd(), offset, len(dest)), 0
}

func (f *faultyFile) Write(_ context.Context, _ fs.FileHandle, data []byte, offset int64) (uint32, syscall.Errno) {
	for f.fault() == WritesHang {
		time.Sleep(10 * time.Millisecond)
	}
	n, err := f.file.WriteAt(data, offset)
	return uint32(n), fs.ToErrno(err)
}

func (f *faultyFile) Fsync(context.Context, fs.FileHandle, uint32) syscall.Errno {
	if f.fault() == Slow {
		time.Sleep(20 * time.Millisecond)
	}
	return 0
}
