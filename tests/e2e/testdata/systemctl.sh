#!/bin/sh
# Stands in for systemctl, since systemd is not process 1 here. The test carries out the request.
echo "$@" >/run/systemctl.new
mv /run/systemctl.new /run/systemctl.request
while [ -e /run/systemctl.request ]; do sleep 0.1; done
