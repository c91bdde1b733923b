package lab

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/google/uuid"
	"golang.org/x/sys/unix"

	"github.com/mountgate/mountgate/tests/testbed"
)

// What a machine's first process does before it becomes systemd.

const bootHelper = "boot"

func init() { testbed.Helpers[bootHelper] = boot }

// confined starts every process of a machine. The variable keeps systemd's shutdown away from devices.
var confined = []string{
	"env", "-i", "container=lab", "HOME=/root", "TERM=" + os.Getenv("TERM"), "PATH=/usr/local/bin:/usr/sbin:/usr/bin",
	"setpriv", "--bounding-set", "-sys_time,-sys_module,-sys_boot",
}

// booting keeps the first error of a row of steps, and takes none after it.
type booting struct{ err error }

func (b *booting) do(what string, step func() error) {
	if b.err == nil {
		if err := step(); err != nil {
			b.err = fmt.Errorf("%s: %w", what, err)
		}
	}
}

func (b *booting) mkdir(dir string) { b.do("mkdir", func() error { return os.MkdirAll(dir, 0o755) }) }

func (b *booting) mount(source, target, fsType string, flags uintptr, options string) {
	if _, err := os.Stat(target); err != nil {
		b.mkdir(target)
	}
	b.do("mount "+target, func() error { return unix.Mount(source, target, fsType, flags, options) })
}

func (b *booting) bind(source, target string) { b.mount(source, target, "", unix.MS_BIND, "") }

// readOnly changes one mount, and not its filesystem.
func (b *booting) readOnly(target string) {
	b.mount("", target, "", unix.MS_REMOUNT|unix.MS_BIND|unix.MS_RDONLY, "")
}

func boot(args []string) error {
	name, rootDisk, root, logs, share, disk, devices := args[0], args[1], args[2], args[3], args[4], args[5], Devices(args[6])
	_, _ = io.ReadAll(os.Stdin) // it ends once the network is there
	b := &booting{}
	b.mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "")
	b.mount(rootDisk, root, "ext4", 0, "")
	b.do("enter the root", func() error { return errors.Join(os.Chdir(root), unix.Sethostname([]byte(name))) })
	b.mount("tmpfs", "run", "tmpfs", 0, "mode=755")
	b.bind(logs, "var/log")
	b.mkdir("var/log/journal")
	b.bind(share, "share")
	b.programs()
	b.devices(disk)
	b.loopDevices(devices, rootDisk, disk)
	systemd := append([]string{"/usr/lib/systemd/systemd", "--unit=multi-user.target"}, b.kernel()...)
	b.do("change the root", func() error {
		return errors.Join(unix.PivotRoot(".", "."), unix.Unmount(".", unix.MNT_DETACH), os.Chdir("/"))
	})
	b.mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "")
	b.do("start systemd", func() error {
		env, err := exec.LookPath(confined[0])
		return errors.Join(err, syscall.Exec(env, slices.Concat(confined, systemd), nil))
	})
	return b.err
}

// programs gives the machine a copy of this one's packages, with none of their services.
func (b *booting) programs() {
	for _, dir := range []string{"usr", "var/lib/dpkg"} {
		layer := ".layers/" + filepath.Base(dir)
		b.mkdir(layer + "/upper")
		b.mkdir(layer + "/work")
		b.mount("overlay", dir, "overlay", 0, fmt.Sprintf("lowerdir=/%s,upperdir=%s/upper,workdir=%[2]s/work", dir, layer))
	}
	unwanted, _ := filepath.Glob("usr/lib/systemd/system/*.wants")
	for _, path := range append(unwanted, "usr/lib/systemd/system-generators", "usr/sbin/policy-rc.d") {
		b.do("remove", func() error { return os.RemoveAll(path) })
	}
	b.bind(".layers/local", "usr/local")
	b.bind(testbed.Root()+"/bin/tools", "opt/tools")
	b.readOnly("opt/tools")
}

// devices shows no real disk, console or kernel log.
func (b *booting) devices(disk string) {
	b.mount("tmpfs", "dev", "tmpfs", 0, "mode=755")
	b.mount("tmpfs", "dev/shm", "tmpfs", 0, "")
	b.mount("devpts", "dev/pts", "devpts", 0, "newinstance,ptmxmode=666")
	b.mkdir("." + filepath.Dir(DiskPath))
	defer unix.Umask(unix.Umask(0))
	for name, number := range map[string][2]uint32{
		"null": {1, 3}, "kmsg": {1, 3}, "console": {1, 3}, "zero": {1, 5}, "full": {1, 7},
		"random": {1, 8}, "urandom": {1, 9}, "tty": {5, 0}, "loop-control": {10, 237},
	} {
		b.do("make "+name, func() error {
			return unix.Mknod("dev/"+name, unix.S_IFCHR|0o666, int(unix.Mkdev(number[0], number[1])))
		})
	}
	for link, target := range map[string]string{
		"/dev/ptmx": "pts/ptmx", "/dev/fd": "/proc/self/fd", "/dev/stdin": "fd/0", "/dev/stdout": "fd/1", "/dev/stderr": "fd/2", DiskPath: disk,
	} {
		if target != "" {
			b.do("link", func() error { return os.Symlink(target, "."+link) })
		}
	}
}

func (b *booting) loopDevices(which Devices, own ...string) {
	for minor := range 512 {
		if node := fmt.Sprint("/dev/loop", minor); which == AllLoops || slices.Contains(own, node) {
			b.do("make "+node, func() error { return makeLoopNode(".", node) })
		}
	}
}

func makeLoopNode(root, node string) error {
	var minor uint32
	if _, err := fmt.Sscanf(node, "/dev/loop%d", &minor); err != nil {
		return err
	}
	return unix.Mknod(root+node, unix.S_IFBLK|0o600, int(unix.Mkdev(7, minor)))
}

// kernel keeps the machine from writing what it shares with this one, and returns systemd's options for its cgroups.
func (b *booting) kernel() (options []string) {
	b.mount("proc", "proc", "proc", 0, "")
	b.bind("proc/sys", "proc/sys")
	b.bind("proc/sys/net", "proc/sys/net")
	b.readOnly("proc/sys")
	for _, setting := range append(strings.Fields(testbed.KubeletSysctls), "kernel/random/boot_id="+uuid.NewString()) {
		name, value, _ := strings.Cut(setting, "=")
		file := "run/." + filepath.Base(name)
		b.do("write", func() error { return os.WriteFile(file, []byte(value+"\n"), 0o644) })
		b.bind(file, "proc/sys/"+name)
	}
	// A privileged pod can still mount it writable, as the file pool needs.
	b.mount("sysfs", "sys", "sysfs", 0, "")
	b.readOnly("sys")
	b.do("mount the cgroups", func() error {
		unified, err := testbed.MountCgroups(".")
		if !unified {
			options = []string{"systemd.unified_cgroup_hierarchy=0", "systemd.legacy_systemd_cgroup_controller=1"}
			b.readOnly("sys/fs/cgroup") // or systemd would add hierarchies, for the whole kernel
		}
		return err
	})
	return options
}
