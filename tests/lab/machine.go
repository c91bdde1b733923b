package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"

	. "github.com/mountgate/mountgate/tests/testbed"
)

// DiskPath is the name under which a machine sees the disk that is plugged in.
const DiskPath = "/dev/disk/by-id/nvme-etcd"

// Machine is one of the lab's.
type Machine struct {
	*Lab
	Name, IP string
	// Disk is the one that is plugged in, or nil.
	Disk *Disk

	number int
	root   *Disk
	logs   string // its /var/log, which no power cut harms
	// While it is on:
	init    *Process
	cgroups []string
}

func (m *Machine) podSubnet() string { return fmt.Sprintf("10.244.%d.0/24", m.number) }

// On reports whether the machine has power.
func (m *Machine) On() bool { return m.init != nil && m.init.Alive() }

// Path returns the way to one of a running machine's files from outside.
func (m *Machine) Path(inside string) string {
	return fmt.Sprint("/proc/", m.init.Pid, "/root", inside)
}

// Reinstall makes it a new machine with the old name and address, and boots it.
func (m *Machine) Reinstall() {
	m.PowerCut()
	m.Disk = m.NewDisk()
	m.root = NewDiskOfSize(m.Lab, 6<<30).Mkfs("ext4").With(func(root string) {
		Run(m, "sh", Root()+"/tests/lab/testdata/install.sh", root, m.Name, m.podSubnet())
	})
	m.Boot()
}

// Boot turns the power on, and waits for systemd to take commands.
func (m *Machine) Boot() {
	m.Helper()
	Equal(m, m.Name+" is on", m.On(), false)
	var err error
	m.cgroups, err = MakeCgroups(m.Name)
	Must(m, err)
	helper := Helper(bootHelper, m.Name, m.root.Path, Dir(m), m.logs, m.Share, m.diskNode(), string(m.devices))
	argv := InCgroups(m.cgroups, helper.Args)
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = helper.Env
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Cloneflags: unix.CLONE_NEWNS | unix.CLONE_NEWNET | unix.CLONE_NEWPID | unix.CLONE_NEWUTS}
	wired, err := cmd.StdinPipe()
	Must(m, err)
	m.init = Start(m, cmd)
	m.wire()
	Must(m, wired.Close())
	Eventually(m, m.Name+" to boot", func() error {
		if !m.init.Alive() {
			m.Fatalf("%s did not boot: %s", m.Name, m.init.Log())
		} else if _, err := os.Stat(m.Path("/run/systemd/private")); err != nil {
			return err
		}
		return Expect(Read(m, fmt.Sprint("/proc/", m.init.Pid, "/comm")), "systemd\n")
	})
	m.Run("systemctl start systemd-journal-flush containerd")
}

func (m *Machine) wire() {
	pid := fmt.Sprint(m.init.Pid)
	Run(m, "ip", "link", "add", m.Name, "master", bridge, "up", "type", "veth", "peer", "name", "eth0", "netns", pid)
	script := []string{
		"ip link set lo up",
		fmt.Sprintf("ip link set eth0 address 02:00:00:00:00:%02x up", m.number),
		"ip address add " + m.IP + "/24 dev eth0",
		"ip route add default via " + lanIP,
		"echo 1 >/proc/sys/net/ipv4/ip_forward",
	}
	for other := 1; other <= 3; other++ {
		if other != m.number {
			script = append(script, fmt.Sprintf("ip route add 10.244.%d.0/24 via 10.77.0.%[1]d", other))
		}
	}
	Run(m, "nsenter", "--target", pid, "--net", "sh", "-ec", strings.Join(script, "\n"))
}

// Connect plugs the machine's cable in, or pulls it.
func (m *Machine) Connect(connected bool) {
	m.Helper()
	Run(m, "ip", "link", "set", m.Name, map[bool]string{true: "up", false: "down"}[connected])
}

// Reboot has systemd stop every unit first.
func (m *Machine) Reboot() {
	m.Helper()
	m.Shutdown()
	m.Boot()
}

// Shutdown is the first half of Reboot.
func (m *Machine) Shutdown() {
	m.Helper()
	_, _ = m.Try("systemctl poweroff") // which may end this very command
	m.Until(m.Name+" to shut down", func() error { return Expect(m.init.Alive(), false) })
	m.clearAway()
}

// PowerCut loses every write that has not been flushed.
func (m *Machine) PowerCut() { PowerCut(m) }

// PowerCut takes the power from several machines at once.
func PowerCut(machines ...*Machine) {
	machines = slices.DeleteFunc(slices.Clone(machines), func(m *Machine) bool { return m.init == nil })
	// No answer gets out from here on, and no disk is written once it is shut down.
	for _, m := range machines {
		_ = exec.Command("ip", "link", "set", m.Name, "down").Run() // a failed boot has none
	}
	for _, m := range machines {
		m.shutDown(m.root, m.Disk)
		m.init.Kill()
	}
	for _, m := range machines {
		m.clearAway()
	}
}

// shutDown stops the filesystems of these disks, and of no other, wherever the machine has them mounted.
func (m *Machine) shutDown(disks ...*Disk) {
	table, err := os.Open(fmt.Sprint("/proc/", m.init.Pid, "/mountinfo"))
	if err != nil {
		return // it is off already
	}
	defer table.Close()
	mounts, _ := mountinfo.GetMountsFromReader(table, nil)
	var dirs []*os.File
	for _, disk := range disks {
		for _, mount := range mounts {
			if disk != nil && mount.Source == disk.Path {
				if dir := openOn(disk, m.Path(mount.Mountpoint)); dir != nil {
					dirs = append(dirs, dir)
					break
				}
			}
		}
	}
	for _, dir := range dirs {
		Shutdown(m, fmt.Sprint("/proc/self/fd/", dir.Fd()))
		_ = dir.Close()
	}
}

// openOn opens a directory, if that lies on the disk.
func openOn(disk *Disk, path string) *os.File {
	dir, err := os.Open(path)
	if err != nil {
		return nil
	}
	var opened, device unix.Stat_t
	if unix.Fstat(int(dir.Fd()), &opened) != nil || unix.Stat(disk.Path, &device) != nil || opened.Dev != device.Rdev {
		_ = dir.Close()
		return nil
	}
	return dir
}

// clearAway removes what outlives the machine's processes.
func (m *Machine) clearAway() {
	m.init = nil
	_ = exec.Command("ip", "link", "delete", m.Name).Run() // it may have gone with the namespace
	Must(m, RemoveCgroups(m.cgroups))
	m.root.UntilFree()
	if m.Disk != nil {
		m.Disk.UntilFree()
	}
}

func (m *Machine) diskNode() string {
	if m.Disk == nil {
		return ""
	}
	return m.Disk.Path
}

// Plug puts a disk in the empty slot. There is no udev, so it arrives with its link.
func (m *Machine) Plug(disk *Disk) {
	m.Helper()
	Equal(m, "the disk in "+m.Name, m.diskNode(), "")
	if m.Disk = disk; m.On() {
		if m.devices == OwnDisks {
			Must(m, makeLoopNode(m.Path(""), disk.Path))
		}
		Must(m, os.Symlink(disk.Path, m.Path(DiskPath)))
	}
}

// Unplug pulls the disk, which kills its filesystem if that is mounted.
func (m *Machine) Unplug() *Disk {
	m.Helper()
	disk := m.Disk
	if m.Disk = nil; m.On() {
		Must(m, os.Remove(m.Path(DiskPath)))
		m.shutDown(disk)
		if m.devices == OwnDisks {
			Must(m, os.Remove(m.Path(disk.Path)))
		}
	}
	return disk
}

// Command returns a command that runs as the machine's root, with the manual's variables.
func (m *Machine) Command(argv ...string) *exec.Cmd {
	enter := []string{"--target", fmt.Sprint(m.init.Pid), "--mount", "--net", "--pid", "--uts", "--ipc", "--cgroup"}
	return exec.Command("nsenter", slices.Concat(enter, confined, []string{"bash", "--login", "-c", `exec "$@"`, "bash"}, argv)...)
}

// Try runs a shell script on the machine, and returns its output.
func (m *Machine) Try(script string) (string, error) {
	// kubeadm's longest commands have several waits.
	out, err := m.Command("timeout", fmt.Sprint(3*Patience.Seconds()), "bash", "-ec", script).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("on %s: %s: %w\n%s", m.Name, script, err, out)
	}
	return strings.TrimSpace(string(out)), err
}

// Run is Try for a script that must succeed.
func (m *Machine) Run(script string) string {
	m.Helper()
	out, err := m.Try(script)
	Must(m, err)
	return out
}

// Write puts a file on the machine.
func (m *Machine) Write(path, content string) {
	m.Helper()
	Write(m, m.Path(filepath.Clean(path)), content)
}
