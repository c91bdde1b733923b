#!/bin/sh
# Fills a machine's empty root disk. Its /usr comes at each boot.
#
#   install.sh ROOT NAME POD_SUBNET
set -eu
root=$1 name=$2 subnet=$3
here=$(dirname "$0")
umask 022
cp -r "$here/etc" "$root"
cp "$here/../../e2e/testdata/containerd.toml" "$root/etc"
sed "s|10.88.0.0/16|$subnet|" "$here/../../e2e/testdata/cni.conflist" >"$root/etc/cni.conflist"

cd "$root"
mkdir -p root mnt var/lib var/cache etc/kubernetes/manifests etc/systemd/system/multi-user.target.wants .layers/local/bin
mkdir -m 1777 tmp var/tmp
ln -s ../run var/run
# CNI flushes nothing, and cannot read what a power cut leaves of its files.
ln -s /run/cni-state var/lib/cni
for dir in bin sbin lib lib64; do
	ln -s "usr/$dir" "$dir"
done
for file in adduser.conf alternatives debian_version group ld.so.cache login.defs mke2fs.conf nsswitch.conf os-release pam.d passwd security; do
	[ ! -e "/etc/$file" ] || cp -a "/etc/$file" etc
done
echo "$name" >etc/hostname
echo "127.0.0.1 localhost $name" >etc/hosts
tr -d - </proc/sys/kernel/random/uuid >etc/machine-id
touch etc/fstab etc/resolv.conf
ln -s /proc/self/mounts etc/mtab

ln -s /dev/null etc/systemd/system/systemd-journald-audit.socket
for unit in containerd kubelet fstab; do
	ln -s "../$unit.service" etc/systemd/system/multi-user.target.wants
done
for program in debian/usr/bin/containerd debian/usr/bin/containerd-shim-runc-v2 debian/usr/bin/ctr debian/usr/sbin/runc crictl etcdctl etcdutl; do
	ln -s "/opt/tools/$program" .layers/local/bin
done
