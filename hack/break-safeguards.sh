#!/usr/bin/env bash
# Shows that the fault tests can fail. It builds the syncer with one safeguard
# broken at a time, and requires a named test to catch that, for the right
# reason, on both generations of kcp. The source tree and bin/syncer stay as they are.
#
# Usage: hack/break-safeguards.sh [SAFEGUARD...]
set -euo pipefail
cd "$(dirname "$0")/.."

safeguards=(uid-precondition live-read parking finalizer-first finalizer-last)

# Each safeguard names its test and the failure to expect, and makes its edits.
describe() {
  case $1 in
  uid-precondition)
    test=TestStaleViewsDeleteNothing part=a_namesake_in_the_cluster expect='services "taken" not found'
    break_line internal/kube/client.go 'Preconditions: &preconditions, ' ''
    ;;
  live-read)
    test=TestStaleViewsDeleteNothing part=empty_lists expect='the copy of a live source was deleted'
    break_line pkg/syncer/upstream/requests.go 'if retry.Gone(err, key.Name) {' 'if _, cached := sh.Get(key); !cached || retry.Gone(err, key.Name) {'
    ;;
  parking)
    test=TestMissingRouteIsParkedAndRecovers part= expect='want at most one a second'
    break_line pkg/syncer/retry/gates.go 'if gate.probing || time.Now().Before(gate.due) {' 'if false {'
    break_line pkg/syncer/retry/queue.go 'case errors.As(err, &parked):' 'case false:'
    ;;
  finalizer-first)
    test=TestAwkwardLifecycles part=the_finalizer_comes_first expect='a copy was made before its source had the finalizer'
    break_line pkg/syncer/upstream/finalizer.go 'held, err := s.patch(ctx, patch, true)' \
      'time.AfterFunc(time.Second, func() { _, _ = s.patch(ctx, patch, true) }); held, err := s, error(nil)'
    break_line pkg/syncer/upstream/finalizer.go '"slices"' '"slices"; "time"'
    ;;
  finalizer-last)
    test=TestAwkwardLifecycles part=the_finalizer_goes_last expect='a finalizer was released while its copy existed'
    break_line internal/lifecycle/facts.go 'return c == Unseen ||' 'return c == Terminating || c == Unseen ||'
    ;;
  *)
    echo "There is no safeguard \"$1\". Choose from: ${safeguards[*]}" >&2
    exit 2
    ;;
  esac
}

# break_line replaces text, which must occur just once, in a copy of a file.
break_line() {
  local file=$1 old=$2 new=$3 copy=$dir/${1//\//-} text
  if [[ ! -f $copy ]]; then
    cp "$file" "$copy"
    replaced+=("\"$PWD/$file\": \"$copy\"")
  fi
  if [[ $(grep -cF -- "$old" "$copy") != 1 ]]; then
    echo "$file no longer has exactly one \"$old\": update $0" >&2
    exit 2
  fi
  text=$(<"$copy")
  printf '%s\n' "${text/"$old"/"$new"}" >"$copy"
}

# caught reports whether the test failed on that generation of kcp, and for the expected reason.
caught() {
  grep -F "\"Test\":\"$test/$1" "$dir/test.json" >"$dir/$1.json" &&
    grep -qF '"Action":"fail"' "$dir/$1.json" && grep -qF -- "${expect//\"/\\\"}" "$dir/$1.json"
}

(($# > 0)) || set -- "${safeguards[@]}"
status=0
for safeguard; do
  dir=$PWD/.test/broken/${safeguard//[^a-z-]/} replaced=()
  rm -rf "$dir" && mkdir -p "$dir"
  describe "$safeguard"
  (IFS=, && echo "{\"Replace\": {${replaced[*]}}}") >"$dir/overlay.json"
  go build -overlay "$dir/overlay.json" -o "$dir/syncer" ./cmd/syncer
  SYNCER_BIN=$dir/syncer go test -tags e2e -count=1 -timeout 20m -json -run "^$test\$/.${part:+/^$part\$}" ./test/e2e >"$dir/test.json" || true
  for generation in v0.11 current; do
    if caught "$generation"; then
      echo "caught  $safeguard on $generation by $test${part:+/$part}: $expect"
    else
      echo "MISSED  $safeguard on $generation by $test${part:+/$part}: see $dir/test.json"
      status=1
    fi
  done
done
exit $status
