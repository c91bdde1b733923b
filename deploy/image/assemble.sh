#!/usr/bin/env bash
# Makes an image archive out of this machine's own programs, with no daemon and
# no registry. ctr, podman, docker and skopeo all read it.
#
#   assemble.sh ARCHIVE NAME:TAG PROGRAM...
#
# The first program is the entry point. PATH=NAME installs one under another name.
set -euo pipefail
archive=$1 name=$2
shift 2
PATH=$PATH:/usr/sbin:/sbin

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/root
umask 022
mkdir -p "$root"/{etc,tmp,usr/local/bin}
ln -s /proc/self/mounts "$root/etc/mtab"
[ ! -e /etc/mke2fs.conf ] || cp /etc/mke2fs.conf "$root/etc"

entry=$(basename "${1#*=}")
for program; do
	source=$(command -v "${program%=*}") || { echo "$0: ${program%=*} is not installed" >&2; exit 1; }
	install "$source" "$root/usr/local/bin/$(basename "${program#*=}")"
	# ldd fails on a static program, and omits the loader of one that needs no library.
	{ ldd "$source" 2>/dev/null || true; ldd /bin/sh | grep /ld-; } | awk '{ for (i = 1; i <= NF; i++) if ($i ~ /^\//) print $i }' |
		while read -r library; do install -D "$library" "$root$library"; done
done

tar -C "$root" --sort=name --owner=0 --group=0 --mtime=@0 -cf "$work/layer.tar" .
cat >"$work/config.json" <<EOF
{"architecture": "$(go env GOHOSTARCH)", "os": "linux",
 "config": {"Entrypoint": ["$entry"], "Env": ["PATH=/usr/local/bin"]},
 "rootfs": {"type": "layers", "diff_ids": ["sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)"]}}
EOF
echo "[{\"Config\": \"config.json\", \"RepoTags\": [\"$name\"], \"Layers\": [\"layer.tar\"]}]" >"$work/manifest.json"
mkdir -p "$(dirname "$archive")"
tar -C "$work" -cf "$archive" manifest.json config.json layer.tar
