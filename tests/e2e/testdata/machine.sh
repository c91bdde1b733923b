#!/bin/sh
# Turns the test's namespaces into a machine of their own.
#
#   machine.sh SCRATCH CHECKOUT SYSCTLS
set -eu
scratch=$1 checkout=$2 sysctls=$3

overlay() {
	layer=$(mktemp -d -p "$scratch")
	mkdir "$layer/upper" "$layer/work"
	mount -t overlay -o "lowerdir=$1,upperdir=$layer/upper,workdir=$layer/work" overlay "$2"
}
# /usr and dpkg's database are copies, so that the package can be installed.
mkdir -p "$scratch/lib/dpkg" "$scratch/log"
overlay /etc /etc
overlay /usr /usr
overlay /var/lib/dpkg "$scratch/lib/dpkg"
mount --rbind "$scratch/lib" /var/lib
mount --bind "$scratch/log" /var/log
mount -t tmpfs tmpfs /run
install testdata/systemctl.sh /usr/local/sbin/systemctl
rm -rf /etc/resolv.conf /etc/kubernetes /etc/mountgate
: >/etc/resolv.conf
mkdir -p /etc/kubernetes/manifests /run/cni-conf
cp testdata/cni.conflist /run/cni-conf
ln -s "$checkout/bin/tools/debian/usr/lib/cni" /run/cni-bin

for setting in $sysctls; do
	file=$(mktemp -p /run)
	echo "${setting#*=}" >"$file"
	mount --bind "$file" "/proc/sys/${setting%=*}"
done

# A fixed address keeps the bridge from taking a new one with each pod.
ip link add cni0 address 02:00:00:00:00:01 type bridge
ip addr add 10.88.0.1/16 dev cni0
ip link set cni0 up
ip route add default dev cni0
# The API server and DNS answer on their Services' addresses, so no kube-proxy is needed.
ip addr add 10.96.0.1/32 dev lo
ip addr add 10.96.0.10/32 dev lo
mount --make-rshared /
