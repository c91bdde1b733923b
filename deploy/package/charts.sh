#!/usr/bin/env bash
# Packs both charts into dist/, with the image of this version as their default, and adds their checksums.
#
#   charts.sh REPOSITORY
set -euo pipefail
cd "$(dirname "$0")/../.."
version=$(deploy/package/version.sh)
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
rm -f dist/*.tgz
for chart in chart etcd; do
	cp -r "deploy/$chart" "$work"
	# An image's tag may have no plus sign.
	sed -i "s|repository: localhost/mountgate\$|repository: $1|; s|tag: dev\$|tag: \"${version//+/_}\"|" "$work/$chart/values.yaml"
	grep -qF "repository: $1" "$work/$chart/values.yaml"
	bin/tools/k8s/bin/helm package "$work/$chart" --version "$version" --app-version "$version" --destination dist >/dev/null
done
(cd dist && sha256sum -- *.tgz | tee -a SHA256SUMS)
