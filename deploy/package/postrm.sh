#!/bin/sh
# By now the other version's files are in place. One that does not know onLoss
# would refuse the whole config, and open no gate after the next reboot.
set -e
config=/etc/mountgate/host.yaml
refuses() { mountgate host --validate 2>&1 | grep -qi 'unknown key "onloss"'; }
if [ "$1" = upgrade ] && refuses; then
	sed -E -i.before-downgrade 's/^([[:space:]-]*)(onloss[[:space:]]*:)/\1# \2/I' "$config"
	if refuses; then
		echo "mountgate: this version does not know onLoss. Take it out of $config NOW, or etcd will not start after a reboot." >&2
	else
		echo "mountgate: this version does not know onLoss, so it is commented out in $config. A lost member now only warns." >&2
	fi
fi
