package filesystem

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"syscall"

	"github.com/google/uuid"
	mountutils "k8s.io/mount-utils"
	utilexec "k8s.io/utils/exec"
)

// MinSize is the smallest disk on which mkfs makes a filesystem with a journal.
func MinSize(fsType string) int64 {
	if fsType == XFS {
		return 300 * mib
	}
	return 16 * mib
}

// ext4Features is a closed list, so that a newer mke2fs adds nothing that
// Linux 5.12 cannot mount.
const ext4Features = "none,has_journal,ext_attr,resize_inode,dir_index,filetype,extent,64bit,flex_bg," +
	"sparse_super,large_file,huge_file,dir_nlink,extra_isize,metadata_csum"

// Make formats the device, whatever it holds, and discards nothing.
func Make(ctx context.Context, fsType, node string, size int64, id uuid.UUID) error {
	if fsType == XFS {
		args := []string{"-q", "-f", "-K", "-L", Label, "-m", "crc=1,finobt=1,bigtime=1,inobtcount=1,rmapbt=0,uuid=" + id.String()}
		// mkfs.xfs rejects the name of a feature that is newer than itself, even
		// to turn it off. Without arguments it fails and lists those it knows.
		usage, _ := exec.CommandContext(ctx, "mkfs.xfs").CombinedOutput()
		for _, f := range [][2]string{{"-i", "nrext64"}, {"-i", "exchange"}, {"-n", "parent"}, {"-m", "metadir"}} {
			if strings.Contains(string(usage), f[1]+"=") {
				args = append(args, f[0], f[1]+"=0")
			}
		}
		return run(ctx, "mkfs.xfs", append(args, node)...)
	}
	return run(ctx, "mkfs.ext4", append(Ext4Options(size), "-U", id.String(), node)...)
}

// Ext4Options are those of mkfs.ext4 for a disk of this size.
func Ext4Options(size int64) []string {
	// etcd has a few dozen files, and journals little but their lengths.
	const bytesPerInode, maxInodes, largeDisk = 16 << 10, 1 << 18, 64 << 30
	// Lazy initialisation would write in the background under a new etcd, and
	// on a loop device it punches holes in the file.
	options := []string{
		"-q", "-F", "-b", "4096", "-I", "256", "-N", fmt.Sprint(min(size/bytesPerInode, maxInodes)), "-m", "0", "-e", "remount-ro",
		"-O", ext4Features, "-E", "nodiscard,lazy_itable_init=0,lazy_journal_init=0", "-L", Label,
	}
	if size >= largeDisk {
		return append(options, "-J", "size=256")
	}
	return options
}

// Preen makes the repairs to an ext4 filesystem that need no human judgement.
func Preen(ctx context.Context, node string) error {
	err := run(ctx, "e2fsck", "-p", node)
	const repaired = 1 | 2
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode()&^repaired == 0 {
		return nil
	}
	return err
}

// Signature returns what blkid sees on the device: the kind of its contents, and
// of its partition table. Seeing neither does not mean that the device is blank.
func Signature(node string) (contents, table string, err error) {
	out, err := exec.Command("blkid", "-p", "-s", "TYPE", "-s", "PTTYPE", "-o", "export", node).Output()
	const nothingFound = 2
	if exit, ok := errors.AsType[*exec.ExitError](err); ok && exit.ExitCode() == nothingFound {
		return "", "", nil
	}
	for line := range strings.FieldsSeq(string(out)) {
		switch key, value, _ := strings.Cut(line, "="); key {
		case "TYPE":
			contents = value
		case "PTTYPE":
			table = value
		}
	}
	return contents, table, err
}

// Grow extends a mounted filesystem to the end of its device.
func Grow(node, mountpoint string) error {
	grown, err := mountutils.NewResizeFs(utilexec.New()).Resize(node, mountpoint)
	if err == nil && !grown {
		return fmt.Errorf("blkid sees no filesystem on %s", node)
	}
	return err
}

func run(ctx context.Context, name string, args ...string) error {
	cmd := exec.CommandContext(ctx, name, args...)
	// An orphaned mkfs would race with the retry that redoes it.
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	out, err := cmd.CombinedOutput()
	if err == nil {
		return nil
	}
	const keep = 1500 // a gRPC status and a Kubernetes event are short
	return fmt.Errorf("%s: %w: %s", name, err, strings.Join(strings.Fields(string(out[max(len(out)-keep, 0):])), " "))
}
