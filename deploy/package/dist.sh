#!/usr/bin/env bash
# Builds a tarball and a .deb for each architecture, and their checksums, in dist/.
#
#   dist.sh VERSION ARCH...
set -euo pipefail
cd "$(dirname "$0")/../.."
version=$1
shift
# A Debian version starts with a digit; an untagged build sorts before every release.
[[ $version =~ ^v[0-9] ]] && number=${version#v} || number=0~$version

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022
mkdir -p dist
rm -f dist/mountgate_* dist/SHA256SUMS

# The man pages and the completions are the commands' own help.
share=$work/share
mkdir -p "$share"/{man/man8,bash-completion/completions,zsh/vendor-completions,fish/vendor_completions.d}
go build -tags man -o "$work/help" ./cmd/mountgate
"$work/help" man "$share/man/man8"
gzip -9n "$share"/man/man8/*
"$work/help" completion bash >"$share/bash-completion/completions/mountgate"
"$work/help" completion zsh >"$share/zsh/vendor-completions/_mountgate"
"$work/help" completion fish >"$share/fish/vendor_completions.d/mountgate.fish"

for arch; do
	name=mountgate_${number}_$arch
	mkdir "$work/$name"
	GOARCH=$arch make --no-print-directory build VERSION="$version" BINARY="$work/$name/mountgate"
	cp -r LICENSE README.md CHANGELOG.md docs deploy "$work/$name"
	tar -C "$work" --owner=0 --group=0 -czf "dist/$name.tar.gz" "$name"

	deb=$work/deb-$arch
	# In a directory of its own, which etcd's pod mounts for the readiness probe.
	install -D "$work/$name/mountgate" "$deb/usr/lib/mountgate/mountgate"
	mkdir -p "$deb/usr/bin" "$deb/usr/share" "$deb/usr/lib/systemd/system"
	cp -rT "$share" "$deb/usr/share"
	ln -s ../lib/mountgate/mountgate "$deb/usr/bin/mountgate"
	cp -r deploy/host "$deb/usr/share/mountgate"
	mv "$deb/usr/share/mountgate/"*.service "$deb/usr/lib/systemd/system"
	install -D -m 644 -t "$deb/usr/share/doc/mountgate" README.md CHANGELOG.md docs/*.md
	install -m 644 LICENSE "$deb/usr/share/doc/mountgate/copyright"
	mkdir "$deb/DEBIAN"
	for script in postinst prerm; do
		install "deploy/package/$script.sh" "$deb/DEBIAN/$script"
	done
	sed "s/@VERSION@/$number/; s/@ARCH@/$arch/" deploy/package/control >"$deb/DEBIAN/control"
	dpkg-deb --root-owner-group -Zgzip --build "$deb" "dist/$name.deb" >/dev/null
done
(cd dist && sha256sum mountgate_* | tee SHA256SUMS)
