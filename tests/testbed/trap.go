package testbed

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// harmless system calls change nothing that outlives the process, but for a
// write, which a flush or a rename always follows. Every other one is a step,
// so a new kind of step is covered without anyone listing it.
var harmless = []uint32{
	unix.SYS_FUTEX, unix.SYS_NANOSLEEP, unix.SYS_CLOCK_NANOSLEEP, unix.SYS_CLOCK_GETTIME, unix.SYS_SCHED_YIELD, unix.SYS_SCHED_GETAFFINITY,
	unix.SYS_EPOLL_PWAIT, unix.SYS_EPOLL_CTL, unix.SYS_EPOLL_CREATE1, unix.SYS_EVENTFD2, unix.SYS_PPOLL, unix.SYS_PIPE2, unix.SYS_DUP3,
	unix.SYS_RT_SIGRETURN, unix.SYS_RT_SIGACTION, unix.SYS_RT_SIGPROCMASK, unix.SYS_SIGALTSTACK, unix.SYS_TGKILL, unix.SYS_RESTART_SYSCALL,
	unix.SYS_MMAP, unix.SYS_MUNMAP, unix.SYS_MADVISE, unix.SYS_MPROTECT, unix.SYS_BRK, unix.SYS_PRCTL, unix.SYS_PRLIMIT64, unix.SYS_GETRANDOM,
	unix.SYS_CLONE, unix.SYS_WAITID, unix.SYS_WAIT4, unix.SYS_PIDFD_OPEN, unix.SYS_PIDFD_SEND_SIGNAL, unix.SYS_EXIT, unix.SYS_EXIT_GROUP,
	unix.SYS_GETPID, unix.SYS_GETTID, unix.SYS_GETUID, unix.SYS_UNAME, unix.SYS_GETCWD,
	unix.SYS_READ, unix.SYS_PREAD64, unix.SYS_WRITE, unix.SYS_LSEEK, unix.SYS_CLOSE, unix.SYS_FCNTL, unix.SYS_FLOCK, unix.SYS_FADVISE64,
	unix.SYS_NEWFSTATAT, unix.SYS_FSTAT, unix.SYS_STATX, unix.SYS_STATFS, unix.SYS_FSTATFS, unix.SYS_GETDENTS64, unix.SYS_READLINKAT,
	unix.SYS_FACCESSAT, unix.SYS_FACCESSAT2, unix.SYS_FGETXATTR, unix.SYS_OPENAT2, unix.SYS_OPEN_TREE, unix.SYS_FSOPEN,
	unix.SYS_GETXATTR, unix.SYS_LGETXATTR, unix.SYS_LISTXATTR, unix.SYS_LLISTXATTR, unix.SYS_GETEUID, unix.SYS_GETGID, unix.SYS_GETEGID,
	unix.SYS_SENDMSG, unix.SYS_ACCEPT4, unix.SYS_GETSOCKNAME, unix.SYS_SETSOCKOPT, unix.SYS_SOCKET, unix.SYS_CONNECT, unix.SYS_GETSOCKOPT, unix.SYS_GETPEERNAME,
}

// Trap kills a process just before its nth step. It works from outside, through
// seccomp, so the binary under test is the released one and has no failpoints.
type Trap struct {
	// Instead, if set, runs before that step, and the process then goes on.
	Instead func()
	// First, if set, runs just before the kill.
	First func()
	// Only, if set, is the path of the one program whose steps count.
	Only string

	mu            sync.Mutex
	stopAt, taken int
	at            string
}

// Arm starts the count.
func (t *Trap) Arm(n int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopAt, t.taken = n, 0
}

// Taken is how many steps the process has reached while the count ran.
func (t *Trap) Taken() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.taken
}

// Sprung ends the count. It names the step before which the process is killed, or is "".
func (t *Trap) Sprung() string {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.stopAt = 0
	return t.at
}

// count reports whether this step is the one to stop at.
func (t *Trap) count(n notification) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.taken >= t.stopAt {
		return false
	}
	if t.taken++; t.taken == t.stopAt {
		t.at = fmt.Sprint("system call ", n.call)
	}
	return t.taken == t.stopAt
}

// Start starts cmd under the trap.
func (t *Trap) Start(test T, cmd *exec.Cmd) *Process {
	test.Helper()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	Must(test, err)
	defer unix.Close(pair[0])
	wrapped := Helper("trap", append([]string{cmd.Path}, cmd.Args[1:]...)...)
	wrapped.SysProcAttr = cmd.SysProcAttr
	wrapped.ExtraFiles = []*os.File{os.NewFile(uintptr(pair[1]), "trap")}
	p := Start(test, wrapped)
	Must(test, wrapped.ExtraFiles[0].Close())
	control := make([]byte, unix.CmsgSpace(4))
	for err = unix.EINTR; err == unix.EINTR; {
		_, _, _, _, err = unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	}
	Must(test, err)
	messages, err := unix.ParseSocketControlMessage(control)
	Must(test, err)
	fds, err := unix.ParseUnixRights(&messages[0])
	Must(test, err)
	go t.watch(fds[0], p.Pid)
	return p
}

func init() {
	Helpers["trap"] = func(args []string) error {
		runtime.LockOSThread()
		filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
		for _, call := range harmless {
			filter = append(filter, unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ, Jf: 1, K: call}, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_ALLOW})
		}
		filter = append(filter, unix.SockFilter{Code: unix.BPF_RET, K: unix.SECCOMP_RET_USER_NOTIF})
		program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
		listener, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
		if errno != 0 {
			return errno
		}
		if err := unix.Sendmsg(3, []byte{0}, unix.UnixRights(int(listener)), nil, 0); err != nil {
			return err
		}
		return syscall.Exec(args[0], args, os.Environ())
	}
}

// The kernel's seccomp_notif and seccomp_notif_resp.
type (
	notification struct {
		id                        uint64
		thread, _, call, _        uint32
		_                         uint64
		arg0, arg1, arg2, _, _, _ uint64
	}
	outcome struct {
		id, _    uint64
		_, flags uint32
	}
)

func (t *Trap) watch(listener, pid int) {
	defer unix.Close(listener)
	for {
		poll := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
		if _, _ = unix.Poll(poll, -1); poll[0].Revents&unix.POLLHUP != 0 {
			return
		}
		var n notification
		if poll[0].Revents == 0 {
			continue
		} else if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&n))); errno != 0 {
			continue
		}
		if n.isStep(pid) && (t.Only == "" || n.isOf(t.Only)) && t.count(n) {
			if t.First != nil {
				t.First()
			}
			if t.Instead == nil {
				_, _ = unix.Kill(pid, unix.SIGKILL), unix.Kill(int(n.thread), unix.SIGKILL)
				return // whatever else it tries now fails
			}
			t.Instead()
		}
		v := outcome{id: n.id, flags: unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE}
		_, _, _ = unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&v)))
	}
}

func (n notification) isOf(program string) bool {
	want, _ := os.Stat(program)
	got, _ := os.Stat(fmt.Sprintf("/proc/%d/exe", n.thread))
	return os.SameFile(got, want)
}

func (n notification) isStep(pid int) bool {
	if unix.Access(fmt.Sprintf("/proc/%d/task/%d", pid, n.thread), unix.F_OK) != nil {
		// mkfs and its like make thousands of writes; their flushes are the steps.
		return slices.Contains([]uint32{unix.SYS_FSYNC, unix.SYS_FDATASYNC}, n.call)
	}
	switch n.call {
	case unix.SYS_OPENAT:
		return n.arg2&(unix.O_CREAT|unix.O_EXCL) == unix.O_CREAT|unix.O_EXCL || n.arg2&unix.O_TRUNC != 0
	case unix.SYS_FDATASYNC: // a file with no name ends with the process
		var file unix.Stat_t
		return unix.Stat(fmt.Sprintf("/proc/%d/fd/%d", pid, n.arg0), &file) != nil || file.Nlink > 0
	case unix.SYS_IOCTL:
		return !slices.Contains([]uint64{unix.FS_IOC_GETFLAGS, unix.LOOP_GET_STATUS64, unix.TCGETS}, n.arg1)
	}
	return true
}
