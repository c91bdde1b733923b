#!/bin/sh
# Installs those of the named Debian packages that are missing.
set -eu

if ! command -v dpkg-query >/dev/null; then
	echo "This is not Debian or Ubuntu; make sure that these are installed: $*" >&2
	exit 0
fi
for package; do
	shift
	dpkg-query -Wf '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || set -- "$@" "$package"
done
[ $# -gt 0 ] || exit 0

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}
echo "Installing $*"
as_root apt-get update -qq
as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$@" >/dev/null
