#!/usr/bin/env bash
# Puts promtool, goreleaser, actionlint or coredns into bin/tools/NAME. It takes the one
# on PATH, else a package from conda-forge or Debian, else the makers' release.
#
# TOOL_SOURCE=download goes straight to the release. RELEASES_URL names a mirror of github.com.
set -euo pipefail

name=${1:?usage: fetch-tool.sh promtool|goreleaser|actionlint|coredns}
root=$(cd "$(dirname "$0")/.." && pwd)
out=${TOOLS_DIR:-$root/bin/tools}/$name
way_out="put $name on your PATH"
. "$root/hack/download.sh"

os=$(go env GOHOSTOS) arch=$(go env GOHOSTARCH) ending=tar.gz
case $name in
promtool)
	version=3.5.0 project=prometheus/prometheus packaged=from_debian sums=sha256sums.txt
	archive=prometheus-$version.$os-$arch member=$archive/promtool
	;;
goreleaser)
	version=2.11.2 project=goreleaser/goreleaser packaged=from_conda sums=checksums.txt
	archive=goreleaser_$(uname -s)_${arch/amd64/x86_64} member=goreleaser
	;;
actionlint)
	version=1.7.12 project=rhysd/actionlint packaged=from_conda sums=actionlint_${version}_checksums.txt
	archive=actionlint_${version}_${os}_$arch member=actionlint
	;;
coredns)
	version=1.8.4 project=coredns/coredns packaged=from_conda ending=tgz
	archive=coredns_${version}_${os}_$arch member=coredns sums=$archive.tgz.sha256
	;;
*) fail "$name is none of promtool, goreleaser, actionlint and coredns" ;;
esac

from_path() {
	program=$(command -v "$name")
}

from_conda() {
	local client
	client=$(find_conda) &&
		"$client" create -y -q -p "$work/env" --override-channels -c conda-forge "$name=$version" &&
		program=$work/env/bin/$name
}

# conda-forge's Prometheus has no promtool. This installs nothing, and needs no root.
from_debian() {
	command -v apt-get >/dev/null || return
	local package apt=(apt-get -qq -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o Debug::NoLocking=1 -o Acquire::Languages=none)
	mkdir -p "$work/lists/partial" "$work/cache"
	"${apt[@]}" update || return
	# Older releases have it in the server's package.
	for package in promtool prometheus; do
		if (cd "$work" && "${apt[@]}" download "$package" 2>/dev/null && dpkg-deb -x "$package"_*.deb package); then
			program=$work/package/usr/bin/promtool
			return
		fi
	done
	return 1
}

from_release() {
	local url=${RELEASES_URL:-https://github.com}/$project/releases/download/v$version
	fetch "$url/$archive.$ending" "$url/$sums"
	tar -xzf "$work/$archive.$ending" -C "$work" "$member"
	program=$work/$member
}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
if [ "${TOOL_SOURCE:-}" = download ] || ! { from_path || $packaged; }; then
	from_release
fi
mkdir -p "$out"
[ "$program" -ef "$out/$name" ] || install -m 755 "$program" "$out/$name"
touch "$out/.done"
