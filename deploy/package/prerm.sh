#!/bin/sh
# A gated etcd needs mountgate at every boot, so the package stays until each volume is released or retired.
set -e
# dpkg names the step. rpm counts the versions that will be left.
case $1 in remove | 0) ;; *) exit 0 ;; esac
# The daemon's flags may name another config or state directory. The file is systemd's, and no shell script.
grep -s '^MOUNTGATE_FLAGS=' /etc/default/mountgate | tail -n 1 | cut -d = -f 2- | tr -d "\"'" |
	xargs /usr/bin/mountgate host --check-removal || exit 1
if [ -d /run/systemd/system ]; then
	systemctl stop mountgate.service mountgate-shutdown.service
fi
