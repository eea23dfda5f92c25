#!/usr/bin/env bash
# Puts what the real node of `make test-node` needs into bin/tools/node: a Debian
# disk with containerd, its kernel, busybox, and the kubelet, kube-proxy and CoreDNS.
# It installs QEMU and mmdebstrap if they are missing, so it needs Debian or
# Ubuntu on amd64, and root or sudo. The disk is kept in a per-user cache.
#
# KUBE_SOURCE=download skips conda. KUBE_URL and RELEASES_URL name mirrors.
set -euo pipefail

kube_version=1.34.3
coredns_version=1.8.4
packages=linux-image-cloud-amd64,containerd,runc,containernetworking-plugins,iptables,conntrack,iproute2,kmod,mount,busybox-static

root=$(cd "$(dirname "$0")/.." && pwd)
out=$root/bin/tools/node
way_out="install micromamba, or name a mirror in KUBE_URL and RELEASES_URL"
. "$root/hack/download.sh"

as_root() {
	if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

install_missing() {
	command -v qemu-system-x86_64 mmdebstrap ip mkfs.ext4 | awk 'END { exit NR != 4 }' && [ -f "$keyring" ] && return
	command -v apt-get >/dev/null || fail "install qemu-system-x86_64, mmdebstrap, ip, mkfs.ext4 and $keyring"
	as_root apt-get update -qq
	as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
		qemu-system-x86 mmdebstrap debian-archive-keyring iproute2 e2fsprogs
}

# The mount namespace takes mmdebstrap's mounts with it, also after an interrupt.
build_disk() {
	echo "Building the node's disk, which takes a few minutes the first time."
	local tree=$work/tree made=$work/made
	mkdir "$made"
	as_root unshare --mount mmdebstrap --quiet --mode=root --variant=essential --keyring="$keyring" --include="$packages" bookworm "$tree"
	as_root install -m 755 "$root/test/framework/servers/machine/boot.sh" "$tree/boot.sh"
	as_root cp -L "$tree/vmlinuz" "$tree/initrd.img" "$tree/bin/busybox" "$made/"
	as_root mkfs.ext4 -q -d "$tree" "$made/disk.img" 4G >/dev/null
	as_root chown -R "$(id -u)" "$made"
	mv "$made" "$cache"
}

from_conda() {
	"$1" create -y -q -p "$work/env" --override-channels -c conda-forge "kubernetes-node=$kube_version" "coredns=$coredns_version" ||
		fail "$1 failed; set KUBE_SOURCE=download to use the official releases instead"
	install -m 755 "$work"/env/bin/{kubelet,kube-proxy,coredns} "$out/"
}

from_releases() {
	local program url
	for program in kubelet kube-proxy; do
		url=${KUBE_URL:-https://dl.k8s.io/release}/v$kube_version/bin/linux/amd64/$program
		fetch "$url" "$url.sha256"
	done
	url=${RELEASES_URL:-https://github.com}/coredns/coredns/releases/download/v$coredns_version/coredns_${coredns_version}_linux_amd64.tgz
	fetch "$url" "$url.sha256"
	tar -xzf "$work/${url##*/}" -C "$work" coredns
	install -m 755 "$work"/{kubelet,kube-proxy,coredns} "$out/"
}

[ "$(uname -sm)" = "Linux x86_64" ] || fail "the real node needs Linux on amd64"
PATH=$PATH:/usr/sbin:/sbin
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
install_missing

key=$({ echo "$packages"; cat "$root/test/framework/servers/machine/boot.sh"; } | cksum | cut -d' ' -f1)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kcp-syncer-tools/node-$key
mkdir -p "$(dirname "$cache")" "$out"
work=$(mktemp -d "$cache.XXXXXX")
trap 'rm -rf --one-file-system "$work" 2>/dev/null || as_root rm -rf --one-file-system "$work"' EXIT

[ -d "$cache" ] || build_disk
ln -sf "$cache"/* "$out/"
if [ "${KUBE_SOURCE:-}" != download ] && client=$(find_conda); then
	from_conda "$client"
else
	from_releases
fi
touch "$out/.done"
