#!/usr/bin/env bash
# Prints the checkout's version: v1.2.3, v1.2.3-4-gabc1234 or abc1234, followed
# by -dirty if it differs from that commit. Without Git it prints nothing.
set -euo pipefail
cd "$(dirname "$0")/.."

# An unpacked archive may lie inside some other repository.
[ "$(git rev-parse --show-toplevel 2>/dev/null)" -ef . ] || exit 0
version=$(git describe --tags --match 'v[0-9]*' --always 2>/dev/null) || exit 0
# Unlike `git describe --dirty`, this counts new files, which the compiler reads too.
[ -z "$(git status --porcelain --untracked-files=normal)" ] || version+=-dirty
# A tag may hold characters that mean something to a shell.
echo "${version//[^A-Za-z0-9.+_-]/_}"
