package testbed

import (
	"os"

	"golang.org/x/sys/unix"
)

// OwnSystem gives the tests an /etc, a /usr/share and a /var/backups of their own, with no etcd
// in them, and a /run that shows no systemd. It is for TestMain, inside Main.
func OwnSystem(t T) {
	dir, err := os.MkdirTemp(os.Getenv(scratchEnv), "system")
	Must(t, err)
	Run(t, "sh", "-ec", `for path in /etc /usr/share /var/backups; do
	mkdir -p "$0$path/upper" "$0$path/work"
	mount -t overlay -o "lowerdir=$path,upperdir=$0$path/upper,workdir=$0$path/work" overlay "$path"
done
rm -rf /etc/kubernetes /etc/mountgate /etc/rancher
mkdir -p /etc/systemd/system
: >/etc/fstab`, dir)
	Must(t, unix.Mount("tmpfs", "/run", "tmpfs", 0, ""))
}
