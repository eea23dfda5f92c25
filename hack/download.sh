# Shared by the scripts that fetch programs. They set work, a scratch directory,
# and way_out, which says what to do when a download fails.

fail() {
	echo "$(basename "$0" .sh): $*" >&2
	exit 1
}

find_conda() {
	command -v micromamba || command -v mamba || command -v conda
}

sha256() {
	if command -v sha256sum >/dev/null; then sha256sum "$1"; else shasum -a 256 "$1"; fi | cut -d' ' -f1
}

get() {
	curl -fsSL --retry 2 -o "$2" "$1" || fail "cannot download $1; $way_out"
}

# fetch URL SUMS_URL downloads into $work. The sums are one bare digest, or
# lines of "DIGEST  NAME".
fetch() {
	local name=${1##*/} want got
	echo "Downloading $1"
	get "$1" "$work/$name"
	get "$2" "$work/sums"
	want=$(tr -d '\r*' <"$work/sums" | awk -v name="$name" 'NF == 1 || $2 == name { print tolower($1); exit }')
	got=$(sha256 "$work/$name")
	[ "$got" = "$want" ] || fail "checksum mismatch for $name: got $got, but $2 says ${want:-nothing about it}"
}
