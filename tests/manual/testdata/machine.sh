#!/bin/sh
# Gives the test a root disk of its own, with stand-ins for systemctl, crictl and dpkg.
#
#   machine.sh SCRATCH CHECKOUT BINARY
set -eu
scratch=$1 checkout=$2 binary=$3

for dir in etc usr; do
	mkdir -p "$scratch/$dir/upper" "$scratch/$dir/work"
	mount -t overlay -o "lowerdir=/$dir,upperdir=$scratch/$dir/upper,workdir=$scratch/$dir/work" overlay "/$dir"
done
mkdir -p "$scratch/lib"
mount --bind "$scratch/lib" /var/lib
mount --make-private /var/lib
mount --make-shared /var/lib
mount -t tmpfs tmpfs /run
rm -rf /etc/kubernetes /etc/mountgate /etc/rancher /etc/fstab
mkdir -p /etc/kubernetes/manifests /etc/systemd/system
: >/etc/fstab

install testdata/systemctl.sh /usr/local/bin/systemctl
ln -sf /bin/true /usr/local/bin/crictl
cat >/usr/local/bin/dpkg <<EOF
#!/bin/sh
ln -sf "$binary" /usr/bin/mountgate
cp -rT "$checkout/deploy/host" /usr/share/mountgate
EOF
chmod +x /usr/local/bin/dpkg
