#!/usr/bin/env bash
# Builds the commands pinned by one module under hack/tools into bin/tools/NAME.
# Binaries are kept in a per-user cache, keyed by everything that shapes them,
# so a second checkout does not link them again.
set -euo pipefail

name=${1:?usage: build-tool.sh NAME (a directory under hack/tools)}
root=$(cd "$(dirname "$0")/.." && pwd)
module=$root/hack/tools/$name
out=$root/bin/tools/$name

ldflags="-s -w"
version=k8s.io/component-base/version
case $name in
kcp-v0.11.0) ldflags+=" -checklinkname=0 -X $version.gitVersion=v1.24.3+kcp-v0.11.0 -X $version.gitMajor=1 -X $version.gitMinor=24" ;;
kcp-v0.26.0) ldflags+=" -X $version.gitVersion=v1.31.0+kcp-v0.26.0 -X $version.gitMajor=1 -X $version.gitMinor=31" ;;
kcp-v0.27.1) ldflags+=" -X $version.gitVersion=v1.31.6+kcp-v0.27.1 -X $version.gitMajor=1 -X $version.gitMinor=31" ;;
esac

key=$({ cat "$module/go.mod" "$module/go.sum"; go version; echo "$ldflags"; } | cksum | cut -d' ' -f1)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/kcp-syncer-tools/$name-$key

if [ ! -d "$cache" ]; then
	echo "Building $name from source; a kcp server takes about five minutes the first time."
	mkdir -p "$(dirname "$cache")"
	work=$(mktemp -d "$cache.XXXXXX")
	flags=(-gcflags=all=-dwarf=false -ldflags "$ldflags" -o "$work/")
	export CGO_ENABLED=0
	if [ "$name" = conformance ]; then go -C "$module" test -c -vet=off "${flags[@]}" k8s.io/kubernetes/test/e2e; fi
	go -C "$module" build "${flags[@]}" tool &
	build=$!
	trap 'kill $build 2>/dev/null || true; rm -rf "$work"' EXIT
	while kill -0 $build 2>/dev/null; do
		sleep 1
		if ((SECONDS % 30 == 0)); then echo "  still building $name (${SECONDS}s)"; fi
	done
	wait $build
	mv "$work" "$cache"
fi

mkdir -p "$out"
for file in "$cache"/*; do
	ln -f "$file" "$out/" 2>/dev/null || cp -f "$file" "$out/"
done
touch "$out/.done"
