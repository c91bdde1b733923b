#!/usr/bin/env bash
# Builds a tarball, a .deb and the kubectl plugin for each architecture, a krew manifest, and their checksums, in dist/.
# The manifest expects the plugin's archives at RELEASE_URL. SYSTEMS are those to build the plugin for.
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
rm -f dist/mountgate_* dist/kubectl-mountgate_* dist/SHA256SUMS
sed "s/@VERSION@/$([[ $version =~ ^v[0-9] ]] && echo "$version" || echo "v0.0.0-g$version")/" deploy/package/krew.yaml >dist/krew.yaml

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
	ln -s ../lib/mountgate/mountgate "$deb/usr/bin/kubectl-mountgate"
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

	for system in ${SYSTEMS-linux darwin}; do
		archive=kubectl-mountgate_${number}_${system}_$arch.tar.gz
		GOOS=$system GOARCH=$arch make --no-print-directory build VERSION="$version" PROGRAM=kubectl-mountgate BINARY="$work/kubectl-mountgate"
		tar --owner=0 --group=0 -czf "dist/$archive" LICENSE -C "$work" kubectl-mountgate
		cat >>dist/krew.yaml <<-EOF
			    - selector: {matchLabels: {os: $system, arch: $arch}}
			      uri: ${RELEASE_URL:-https://github.com/mountgate/mountgate/releases/download/$version}/$archive
			      sha256: $(sha256sum <"dist/$archive" | cut -d' ' -f1)
			      bin: kubectl-mountgate
		EOF
	done
done
(cd dist && sha256sum -- *mountgate_* | tee SHA256SUMS)
