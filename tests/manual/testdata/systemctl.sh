#!/bin/sh
# Notes which units are enabled and started, for the test to act on, and waits while a stopped one's etcd runs.
for unit; do :; done
case $1 in
enable) touch "/etc/systemd/$unit.enabled" "/run/$unit.started" ;;
disable) rm -f "/etc/systemd/$unit.enabled" "/run/$unit.started" ;;
start) touch "/run/$unit.started" ;;
stop) rm -f "/run/$unit.started" ;;
esac
while [ ! -e "/run/$unit.started" ] && [ -e "/run/$unit.running" ]; do sleep 0.05; done
