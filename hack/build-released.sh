#!/usr/bin/env bash
# Puts the released commit into bin/released: its source, and its syncer and
# plugin. `make test-compat` compares today's code with them. They are kept in a
# per-user cache, so that Go compiles them once for all checkouts.
set -euo pipefail
cd "$(dirname "$0")/.."

commit=0fa8bc43c5ed28e2d6c9838a073481f362165b8d

if ! [ "$(git rev-parse --show-toplevel 2>/dev/null)" -ef . ]; then
	echo "The compatibility checks build release ${commit:0:7} from Git's history, and $PWD is not a Git checkout. Run them in a clone." >&2
	exit 1
fi
if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
	echo "The compatibility checks build release ${commit:0:7}, which this clone lacks. Run: git fetch --unshallow" >&2
	exit 1
fi

cache=${XDG_CACHE_HOME:-$HOME/.cache}/kcp-syncer-tools/released-$commit
if [ ! -d "$cache" ]; then
	mkdir -p "$(dirname "$cache")"
	work=$(mktemp -d "$cache.XXXXXX")
	trap 'rm -rf "$work"' EXIT
	git archive --prefix=source/ "$commit" | tar -xf - -C "$work"
	mv "$work" "$cache"
fi
go -C "$cache/source" build -buildvcs=false -o "$cache/" ./cmd/...

mkdir -p bin
ln -sfn "$cache" bin/released
