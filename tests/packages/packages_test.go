//go:build e2e

// Package packages installs what make dist has built, each in a root of its own, in which the checkout cannot be seen.
package packages

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	. "github.com/mountgate/mountgate/tests/testbed"
)

func TestMain(m *testing.M) { Main(m.Run) }

// root is an overlay of this machine's files, with a disk for etcd.
type root struct {
	*testing.T
	dir  string
	disk *Disk
}

func newRoot(t *testing.T, packages ...string) *root {
	r, layers := &root{T: t, dir: Dir(t), disk: NewDiskOfSize(t, 1<<30)}, Dir(t)
	Run(t, "sh", "-ec", `mount -t tmpfs tmpfs "$1" && mkdir "$1/upper" "$1/work" "$1/lib"
mount -t overlay -o "lowerdir=/,upperdir=$1/upper,workdir=$1/work" overlay "$0"
mount --rbind /dev "$0/dev" && mount --make-rslave "$0/dev" && mount --bind /proc "$0/proc" && mount --bind /sys "$0/sys"
for empty in /run /var/lib/rpm "$2"; do mkdir -p "$0$empty" && mount -t tmpfs tmpfs "$0$empty"; done
rm -rf "$0/etc/mountgate" "$0/etc/kubernetes" "$0/var/lib/mountgate" && : >"$0/etc/fstab"
cp "$(command -v etcd)" "$0/usr/local/bin/etcd" && mkdir -p "$0/srv" "$0/packages"`, r.dir, layers, Root())
	NewDisk(t).Mkfs("ext4").Mount(r.dir + "/srv") // an overlay has no immutable flag
	Run(t, "cp", append(packages, r.dir+"/packages")...)
	return r
}

func (r *root) enter(argv ...string) *exec.Cmd {
	cmd := exec.Command("chroot", append([]string{r.dir}, argv...)...)
	cmd.Env = []string{"PATH=/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin", "DISK=" + r.disk.Path}
	return cmd
}

func (r *root) try(script string) (string, error) {
	out, err := r.enter("sh", "-ec", script).CombinedOutput()
	return strings.TrimSpace(string(out)), err
}

func (r *root) run(script string) string {
	r.Helper()
	out, err := r.try(script)
	if err != nil {
		r.Fatalf("%s: %v\n%s", script, err, out)
	}
	return out
}

func (r *root) fails(script string, parts ...string) {
	r.Helper()
	out, err := r.try(script)
	Equal(r, script+" fails: "+out, err != nil, true)
	Contains(r, out, parts...)
}

// openGate returns a running etcd behind it.
func (r *root) openGate() *Etcd {
	Write(r, r.dir+"/etc/mountgate/host.yaml", "volumes: [{name: etcd-main, device: "+r.disk.Path+", dataDir: /srv/etcd}]\n")
	r.run("mountgate host --once")
	cmd, url := EtcdCommand("/srv/etcd")
	etcd := ServeEtcd(r, r.enter(cmd.Args...), url)
	Must(r, etcd.Put("key", "first"))
	r.run("mountgate host --once")
	return etcd
}

// gatesAndGoes holds a wiped member, and can be removed only once that is retired.
func (r *root) gatesAndGoes(etcd *Etcd, remove string) {
	Equal(r, "the version", r.run("mountgate version"), Run(r, Binary(), "version"))
	r.run(`kubectl-mountgate --help && cd /usr/share && test -s man/man8/mountgate-retire.8.gz -o -n "$(grep -s man /etc/dpkg/dpkg.cfg.d/*)"
test -s mountgate/etcd-gate.conf -a -s mountgate/kubeadm-patches/etcd+strategic.yaml -a -s ../lib/systemd/system/mountgate-shutdown.service`)
	Contains(r, r.run("mountgate status"), "etcd-main: open")
	etcd.Expect(r, "key", "first")
	etcd.Stop()
	r.run("rm -r /srv/etcd/member")
	r.fails("mountgate host --once", "MemberMissing")
	r.fails("timeout 20 etcd --data-dir /srv/etcd", "operation not permitted")
	r.fails(remove, "still gated")
	r.run("mountgate retire etcd-main --local --yes && " + remove + " && test ! -e /usr/bin/mountgate -a ! -e /usr/lib/mountgate")
}

func TestTheRPMInstallsAndGates(t *testing.T) {
	r := newRoot(t, strings.TrimSuffix(DebIn(t, Root()), ".deb")+".rpm")
	const rpm = "rpm --dbpath /var/lib/rpm "
	r.fails(rpm+"-i /packages/*.rpm", "e2fsprogs is needed", "xfsprogs is needed") // this root has them from dpkg
	r.run(rpm + "-i --nodeps /packages/*.rpm && " + rpm + "-V --nodeps mountgate")
	etcd := r.openGate()
	r.run(rpm + "--reinstall --nodeps /packages/*.rpm") // which runs the scripts of an upgrade
	r.gatesAndGoes(etcd, rpm+"-e mountgate")
}

func TestTheDebUpgradesFromTheRelease(t *testing.T) {
	released, current := DebIn(t, ReleaseTree()), DebIn(t, Root())
	r := newRoot(t, released, current)
	r.run("dpkg -i /packages/" + filepath.Base(released))
	etcd := r.openGate()
	Contains(t, r.run("dpkg -i --refuse-downgrade /packages/"+filepath.Base(current)), "over (0~"+Release()+")")
	r.run("mountgate host --once")
	r.gatesAndGoes(etcd, "dpkg --remove mountgate")
}

func TestALaterCommitHasALaterVersion(t *testing.T) {
	repository, last := Dir(t), "0~"+Release()
	for day, tag := range []string{"", "", "v0.9.0", "", "v0.10.0-rc.1", "", "v0.10.0", ""} {
		date := fmt.Sprintf("2030-01-%02dT00:00:00Z", day+8)
		version := strings.ReplaceAll(Run(t, "sh", "-ec", `cd "$0" && git init -q && GIT_COMMITTER_DATE=$1 git -c user.name=test -c user.email= commit -q --allow-empty -m "$1"
[ -z "$2" ] || git tag "$2"; "$3"`, repository, date, tag, Root()+"/deploy/package/version.sh"), "-", "~")
		Run(t, "dpkg", "--compare-versions", version, "gt", last)
		Equal(t, "rpm's order of "+version+" and "+last, Run(t, "rpm", "--eval", fmt.Sprintf("%%{lua:print(rpm.vercmp(%q, %q))}", version, last)), "1")
		last = version
	}
}
