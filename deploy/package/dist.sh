#!/usr/bin/env bash
# Builds a tarball, a .deb, an .rpm and the kubectl plugin for each architecture, a krew manifest, and their checksums, in dist/.
# The manifest expects the plugin's archives at RELEASE_URL. SYSTEMS are those to build the plugin for.
#
#   dist.sh VERSION ARCH...
set -euo pipefail
cd "$(dirname "$0")/../.."
version=$1
shift
number=$(deploy/package/version.sh)
checkout=$PWD

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p dist
rm -f dist/mountgate_* dist/kubectl-mountgate_* dist/SHA256SUMS
sed "s/@VERSION@/v$number/" deploy/package/krew.yaml >dist/krew.yaml

# The man pages and the completions are the commands' own help.
mkdir -p "$work/help/man8"
go build -tags man -o "$work/helper" ./cmd/mountgate
"$work/helper" man "$work/help/man8"
gzip -9n "$work"/help/man8/*
for shell in bash zsh fish; do
	"$work/helper" completion $shell >"$work/help/$shell"
done

for arch; do
	name=mountgate_${number}_$arch
	mkdir "$work/$name"
	GOARCH=$arch make --no-print-directory build VERSION="$version" BINARY="$work/$name/mountgate"
	cp -r LICENSE README.md CHANGELOG.md docs deploy "$work/$name"
	tar -C "$work" --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"

	# To both package managers, ~ sorts before the end, as a release candidate must.
	for packager in deb rpm; do
		(cd "$work/$name" && ARCH=$arch PACKAGE_VERSION=${number//-/\~} "$checkout/bin/tools/nfpm" package \
			--config deploy/package/nfpm.yaml --packager $packager --target "$checkout/dist/$name.$packager" >/dev/null)
	done

	for system in ${SYSTEMS-linux darwin}; do
		archive=kubectl-mountgate_${number}_${system}_$arch.tar.gz
		GOOS=$system GOARCH=$arch make --no-print-directory build VERSION="$version" PROGRAM=kubectl-mountgate BINARY="$work/kubectl-mountgate"
		tar --owner=0 --group=0 -czf "dist/$archive" LICENSE -C "$work" kubectl-mountgate
		cat >>dist/krew.yaml <<-EOF
			    - selector: {matchLabels: {os: $system, arch: $arch}}
			      uri: ${RELEASE_URL:-https://github.com/mountgate/mountgate/releases/download/v$number}/$archive
			      sha256: $(sha256sum <"dist/$archive" | cut -d' ' -f1)
			      bin: kubectl-mountgate
		EOF
	done
done
(cd dist && sha256sum -- *mountgate_* krew.yaml | tee SHA256SUMS)
