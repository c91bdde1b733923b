#!/bin/sh
# Restarting the daemon disturbs no etcd. Enabling it is left to the operator.
set -e
if [ "$1" = configure ] && [ -d /run/systemd/system ]; then
	systemctl daemon-reload
	systemctl try-restart mountgate.service
fi
