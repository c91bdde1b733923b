#!/bin/sh
# Restarting the daemon disturbs no etcd. Enabling it is left to the operator.
set -e
# dpkg names the step. rpm counts the versions that are installed.
case $1 in configure | [1-9]*) ;; *) exit 0 ;; esac
if [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart mountgate.service
fi
