#!/usr/bin/env bash
# Fails if a program that compiles against the release's pkg/ would not against this one.
#
#   api.sh APIDIFF RELEASE_TREE
set -euo pipefail
cd "$(dirname "$0")/../.."
apidiff=$1 release=$2

released=$(mktemp)
trap 'rm -f "$released"' EXIT
for package in $(go list -C "$release" ./pkg/...); do
	(cd "$release" && "$apidiff" -w "$released" "$package")
	breaks=$("$apidiff" -incompatible "$released" "$package")
	if [ -n "$breaks" ]; then
		printf 'These changes to %s break its released API:\n%s\n' "$package" "$breaks" >&2
		exit 1
	fi
done
