#!/bin/sh
# By now the other version's files are in place. One that does not know onLoss or
# backup would refuse the whole config, and open no gate after the next reboot.
set -e
config=/etc/mountgate/host.yaml
refuses() { mountgate host --validate 2>&1 | grep -qiE 'unknown key "(onloss|backup)"'; }
if [ "$1" = upgrade ] && refuses; then
	sed -E -i.before-downgrade 's/^([[:space:]-]*)((onloss|backup|dir|every|keep)[[:space:]]*:)/\1# \2/I' "$config"
	sync "$config"
	if mountgate host --validate >/dev/null; then
		echo "mountgate: this version knows neither onLoss nor backup, so they are commented out in $config. A lost member now only warns." >&2
	else
		echo "mountgate: this version knows neither onLoss nor backup. Take them out of $config NOW, or etcd will not start after a reboot." >&2
	fi
fi
