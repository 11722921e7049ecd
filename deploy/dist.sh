#!/usr/bin/env bash
# Packs a plimsoll binary that runs on this machine as a tarball and, where dpkg-deb is, as a .deb.
#
#   dist.sh PLIMSOLL FOLDER
#
# MAINTAINER  who answers for the .deb, as "Name <address>"
# GZIP_LEVEL  1 to 9
set -euo pipefail

if [ $# -ne 2 ]; then
    echo "usage: $0 PLIMSOLL FOLDER" >&2
    exit 2
fi
plimsoll=$(realpath "$1")
mkdir -p "$2"
out=$(realpath "$2")
cd "$(dirname "$0")/.."
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
umask 022

version=$("$plimsoll" --version | cut -d ' ' -f 2)
level=${GZIP_LEVEL:-9}
# Equal contents give equal archives.
export SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
strip -o "$work/plimsoll" "$plimsoll"

# Fills a folder as it will be under a prefix, such as /usr.
lay_out() {
    local root=$1 prefix=$2 share=$1/share unit
    install -D "$work/plimsoll" "$root/bin/plimsoll"
    install -D -m 644 -t "$share/doc/plimsoll" LICENSE README.md
    cp -R docs examples "$share/doc/plimsoll/"
    mkdir -p "$root/lib/systemd/system" \
        "$share"/{bash-completion/completions,fish/vendor_completions.d,zsh/site-functions}
    for unit in deploy/systemd/*.service; do
        sed "s|/usr/local/bin/|$prefix/bin/|" "$unit" >"$root/lib/systemd/system/${unit##*/}"
    done
    "$plimsoll" completions bash >"$share/bash-completion/completions/plimsoll"
    "$plimsoll" completions fish >"$share/fish/vendor_completions.d/plimsoll.fish"
    "$plimsoll" completions zsh >"$share/zsh/site-functions/_plimsoll"
}

name=plimsoll-$version-$(uname -m)-linux
lay_out "$work/$name" /usr/local
tar --create --directory "$work" --sort=name --mtime="@$SOURCE_DATE_EPOCH" \
    --owner=0 --group=0 --numeric-owner "$name" | gzip "-$level" --no-name >"$out/$name.tar.gz"
made=("$name.tar.gz")

if command -v dpkg-deb >/dev/null; then
    deb=$work/deb architecture=$(dpkg --print-architecture)
    lay_out "$deb/usr" /usr
    mv "$deb"/usr/share/zsh/{site-functions,vendor-completions}
    ln -s LICENSE "$deb/usr/share/doc/plimsoll/copyright"
    install -D -t "$deb/DEBIAN" deploy/debian/{postinst,prerm}
    glibc=$(objdump -p "$plimsoll" | grep -oE 'GLIBC_[0-9.]+' | sort -V | tail -n 1)
    cat >"$deb/DEBIAN/control" <<CONTROL
Package: plimsoll
Version: $version
Architecture: $architecture
Maintainer: ${MAINTAINER:-The Plimsoll project}
Installed-Size: $(du -sk --apparent-size "$deb/usr" | cut -f 1)
Depends: libc6 (>= ${glibc#GLIBC_}), libgcc-s1, passwd
Suggests: nats-server (>= 2.10.23)
Section: admin
Priority: optional
Description: job balancer for a pool of Linux machines
 Plimsoll measures what jobs use, learns from that, and fills the machines
 without being told. This package has the command line and every service.
CONTROL
    made+=("plimsoll_${version}_$architecture.deb")
    dpkg-deb --root-owner-group -Zgzip "-z$level" --build "$deb" "$out/${made[1]}" >/dev/null
else
    echo "No .deb was made: dpkg-deb is not installed." >&2
fi

cd "$out"
# `make dist` builds them first.
for wheel in {,snakemake_executor_plugin_}"plimsoll-$version-py3-none-any.whl"; do
    [ ! -e "$wheel" ] || made+=("$wheel")
done
sha256sum "${made[@]}" | tee SHA256SUMS
