#!/usr/bin/env bash
# Prints the version of the checkout, such that a later commit's sorts later for dpkg and rpm, and is valid for Helm and krew.
#
#   on the tag v1.2.3       1.2.3
#   after that tag          1.2.3+20300102030405.g1a2b3c4, with the commit's time in UTC
#   before the first tag    0.0.0+20300102030405.g1a2b3c4
set -euo pipefail
tag=$(git describe --tags --abbrev=0 --match 'v[0-9]*' 2>/dev/null || echo v0.0.0)
if git describe --tags --exact-match --match "$tag" >/dev/null 2>&1; then
	echo "${tag#v}"
else
	echo "${tag#v}+$(TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=%cd.g%h)"
fi
