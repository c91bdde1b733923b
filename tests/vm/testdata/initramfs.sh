#!/usr/bin/env bash
# Builds the guest's whole root out of this machine's programs and Debian's kernel modules.
#
#   initramfs.sh DIR CHECKOUT TEST-BINARY
set -euo pipefail
root=$1/root checkout=$2 test=$3
mkdir -p "$root"/{usr/{bin,lib,lib64},etc/{mountgate,systemd/system/etcd.service.d},proc,sys,dev,run,tmp,var/lib}
for link in bin:usr/bin sbin:usr/bin usr/sbin:bin lib:usr/lib lib64:usr/lib64 init:lib/systemd/systemd; do
	ln -s "${link#*:}" "$root/${link%:*}"
done

add() { # a program or library, at a path, with what it links
	install -D "$1" "$root$2"
	{ ldd "$1" 2>/dev/null || true; } | grep -o '/[^ ]*' | while read -r library; do install -D "$library" "$root$library"; done || true
}
for program in sh mount ip modprobe udevadm systemctl blkid mkfs.ext4 mkfs.xfs e2fsck resize2fs xfs_growfs cryptsetup etcd; do
	add "$(command -v $program)" /usr/bin/$program
done
for program in /lib/systemd/systemd /lib/systemd/systemd-executor /lib/udev/scsi_id /usr/lib/*/libkmod.so.2 /usr/lib/*/libgcc_s.so.1; do
	[ ! -e "$program" ] || add "$program" "$program"
done
add "$checkout/bin/mountgate" /usr/bin/mountgate
add "$test" /usr/bin/vm.test
ln -s ../../bin/udevadm "$root/usr/lib/systemd/systemd-udevd"
install -D -m 644 -t "$root/lib/udev/rules.d" /lib/udev/rules.d/60-{block,persistent-storage}.rules
cp -L /etc/os-release /etc/mke2fs.conf "$root/etc"
ln -s /proc/self/mounts "$root/etc/mtab"
echo guest >"$root/etc/hostname"
echo 127.0.0.1 localhost >"$root/etc/hosts"

modules=$(find "$checkout/bin/tools/kernel" -type d -path '*/lib/modules/*' -prune)
base=${modules%/lib/modules/*} version=${modules##*/}
[ -e "$modules/modules.dep" ] || depmod -b "$base" "$version"
wanted='crc32c_generic virtio_pci virtio_blk virtio_scsi sd_mod nvme ext4 xfs loop dm_crypt xts ecb aes_generic'
# shellcheck disable=SC2086 # a list of words
modprobe -d "$base" -S "$version" -a --show-depends $wanted 2>/dev/null | awk '/^insmod/ { print $2 }' |
	while read -r module; do install -D -m 644 "$module" "$root/lib/modules/${module#*/lib/modules/}"; done || true
cp "$modules"/modules.{builtin,order}* "$root/lib/modules/$version"
depmod -b "$root" "$version"

# The shipped units, among the least that lets them start.
units=$root/etc/systemd/system
cp "$checkout/deploy/host/mountgate.service" "$units"
cp "$checkout/deploy/host/etcd-gate.conf" "$units/etcd.service.d"
echo 'MOUNTGATE_FLAGS=--check-interval=1s' | install -D -m 644 /dev/stdin "$root/etc/default/mountgate"
for target in sysinit basic; do echo '[Unit]' >"$units/$target.target"; done
printf '[Unit]\nWants=test.service\n' >"$units/default.target"
printf '[Service]\nType=notify\nExecStart=/lib/systemd/systemd-udevd\n' >"$units/udev.service"
printf '[Service]\nType=notify\nExecStart=/usr/bin/etcd --data-dir /var/lib/etcd --log-level error\nStandardOutput=tty\n' >"$units/etcd.service"
cat >"$units/test.service" <<EOF
[Unit]
Wants=udev.service
After=udev.service
[Service]
StandardOutput=tty
Environment=MOUNTGATE_TEST_GUEST=1 MOUNTGATE_TEST_SCRATCH=/tmp MOUNTGATE_TEST_BINARY=/usr/bin/mountgate
ExecStart=sh -c 'modprobe -qa $wanted; ip link set lo up; udevadm trigger -s block; udevadm settle; vm.test -test.v -test.run \$\$RUN; echo "guest: exit \$\$?"'
PassEnvironment=RUN
EOF
(cd "$root" && find . | cpio --quiet -o -H newc >../initramfs)
