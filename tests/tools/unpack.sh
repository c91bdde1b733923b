#!/bin/sh
# Unpacks Debian packages into a directory, which installs nothing and starts no
# service, and keeps them there. A|B takes the first that this release of Debian has.
#
#   unpack.sh DIR PACKAGE...
set -eu
dir=$1
shift
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
$sudo apt-get update -qq

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
chmod 755 "$work"
mkdir "$work/root"
for package; do
	(cd "$work" && { apt-get download -qq "${package%|*}" 2>/dev/null || apt-get download -qq "${package#*|}"; })
done
for deb in "$work"/*.deb; do
	dpkg -x "$deb" "$work/root"
	mv "$deb" "$work/root"
done
rm -rf "$dir"
mkdir -p "$(dirname "$dir")"
mv "$work/root" "$dir"
touch "$dir"
