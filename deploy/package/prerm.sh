#!/bin/sh
# Mounts, seals, links and records all stay: removing the package ungates nothing.
set -e
[ "$1" = remove ] || exit 0
if [ -d /run/systemd/system ]; then
	systemctl stop mountgate.service
fi
if grep -sL '"released": true' /var/lib/mountgate/host/configs/*.json | grep -q .; then
	echo "mountgate: this node's etcd is still gated, and will NOT START after the next reboot." >&2
	echo "mountgate: install the package again, and run 'mountgate release' before you remove it." >&2
fi
