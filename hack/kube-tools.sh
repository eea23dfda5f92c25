#!/usr/bin/env bash
# Puts a Kubernetes control plane, kubectl and Helm into bin/tools/kube. They
# come from the directory KUBE_BIN if that is set, else from conda-forge if a
# conda client is installed, else from the projects' own releases.
#
# With the argument "old" it puts an older Kubernetes into bin/tools/kube-old,
# for tests of clusters that differ. KUBE_OLD_BIN then stands for KUBE_BIN.
#
# KUBE_SOURCE=download skips conda. KUBE_URL, ETCD_URL and HELM_URL name mirrors.
set -euo pipefail

kube_version=1.34.3
etcd_version=3.6.5
helm_version=4.2.0
kube_programs=(kube-apiserver kube-controller-manager kube-scheduler kubectl)
programs=("${kube_programs[@]}" etcd helm)

root=$(cd "$(dirname "$0")/.." && pwd)
tools=${TOOLS_DIR:-$root/bin/tools}
out=$tools/kube
if [ "${1:-}" = old ]; then
	kube_version=1.31.4 out=$tools/kube-old KUBE_BIN=${KUBE_OLD_BIN:-}
fi

way_out="set KUBE_BIN to a directory that holds ${programs[*]}"
. "$root/hack/download.sh"

link_from() {
	local dir program
	dir=$(cd "$1" 2>/dev/null && pwd) || fail "$1 is not a directory"
	for program in "${programs[@]}"; do
		if [ -x "$dir/$program" ]; then
			ln -s "$dir/$program" "$stage/$program"
		elif [ "$program" = helm ] && command -v helm >/dev/null; then
			ln -s "$(command -v helm)" "$stage/helm"
		else
			fail "$dir has no $program; add it, or unset KUBE_BIN to have everything fetched"
		fi
	done
}

from_conda() {
	local env=$out-env verb=create
	[ -d "$env/conda-meta" ] && verb=install
	echo "Installing Kubernetes $kube_version and Helm $helm_version from conda-forge."
	"$1" "$verb" -y -q -p "$env" --override-channels -c conda-forge \
		"kubernetes-server=$kube_version" "kubernetes-client=$kube_version" "kubernetes-helm=$helm_version" etcd ||
		fail "$1 failed; set KUBE_SOURCE=download to use the official releases instead"
	link_from "$env/bin"
}

from_releases() {
	local os=${KUBE_OS:-$(go env GOOS)} arch program url name
	arch=$(go env GOARCH)
	[ "$os" = linux ] || fail "Kubernetes publishes its servers for Linux only; install micromamba, or set KUBE_BIN"
	for program in "${kube_programs[@]}"; do
		url=${KUBE_URL:-https://dl.k8s.io/release}/v$kube_version/bin/linux/$arch/$program
		fetch "$url" "$url.sha256"
		install -m 755 "$work/$program" "$stage/"
	done

	name=etcd-v$etcd_version-linux-$arch
	url=${ETCD_URL:-https://github.com/etcd-io/etcd/releases/download}/v$etcd_version
	fetch "$url/$name.tar.gz" "$url/SHA256SUMS"
	tar -xzf "$work/$name.tar.gz" -C "$work" "$name/etcd"
	install -m 755 "$work/$name/etcd" "$stage/"

	name=helm-v$helm_version-linux-$arch.tar.gz
	url=${HELM_URL:-https://get.helm.sh}/$name
	fetch "$url" "$url.sha256sum"
	tar -xzf "$work/$name" -C "$work" "linux-$arch/helm"
	install -m 755 "$work/linux-$arch/helm" "$stage/"
}

conda_client() {
	[ "${KUBE_SOURCE:-}" != download ] && find_conda
}

# Everything is staged, so a failure leaves no half-filled directory behind.
mkdir -p "$tools"
tools=$(cd "$tools" && pwd)
work=$(mktemp -d "$tools/kube.XXXXXX")
trap 'rm -rf "$work"' EXIT
stage=$work/stage
mkdir "$stage"

if [ -n "${KUBE_BIN:-}" ]; then
	[ "$KUBE_BIN" -ef "$out" ] && fail "KUBE_BIN must not be $out, which this script fills"
	link_from "$KUBE_BIN"
elif client=$(conda_client); then
	from_conda "$client"
else
	from_releases
fi

touch "$stage/.done"
rm -rf "$out"
mv "$stage" "$out"
