#!/usr/bin/env bash
# Makes the named programs available in .tools/bin, which git ignores.
#
# etcd, opa and alertmanager are built from their modules in tools/. Others come from
# KUBEBUILDER_ASSETS or PATH, else from conda-forge or Debian, else
# (kube-apiserver only) from setup-envtest.
set -euo pipefail

root=$(cd "$(dirname "$0")/.." && pwd)
tools=$root/.tools
kubernetes=1.34
mkdir -p "$tools/bin"

# build NAME MODULE PACKAGE
build() {
  if [[ ! -x $tools/bin/$1 || $root/tools/$2/go.mod -nt $tools/bin/$1 ]]; then
    echo "Building $1 (the first time takes a few minutes)" >&2
    go build -C "$root/tools/$2" -o "$tools/bin/$1" "$3"
    touch "$tools/bin/$1"
  fi
}

# link NAME PATH fails unless PATH is a program.
link() {
  [[ -f $2 && -x $2 ]] && ln -sf "$(cd "$(dirname "$2")" && pwd -P)/$(basename "$2")" "$tools/bin/$1"
}

# from_machine NAME
from_machine() {
  link "$1" "${KUBEBUILDER_ASSETS:-/nonexistent}/$1" || link "$1" "$(command -v "$1" || true)"
}

# beside NAME OTHER takes a program from the package that another has come in.
beside() {
  link "$1" "$(dirname "$(readlink "$tools/bin/$2" || echo /nonexistent/)")/$1"
}

# from_conda NAME PACKAGE
from_conda() {
  local installer
  installer=$(command -v micromamba || command -v mamba || command -v conda) || return 1
  echo "Installing $2 from conda-forge into .tools" >&2
  rm -rf "${tools:?}/conda-$1"
  "$installer" create --yes --quiet --prefix "$tools/conda-$1" --override-channels --channel conda-forge "$2" >&2 &&
    link "$1" "$tools/conda-$1/bin/$1"
}

# from_debian NAME PACKAGE unpacks a package without installing it, so that no service starts.
from_debian() {
  local folder=$tools/debian-$2
  command -v apt-get >/dev/null || return 1
  echo "Unpacking Debian's $2 into .tools" >&2
  rm -rf "$folder" && mkdir "$folder"
  (cd "$folder" && apt-get download --quiet "$2" >&2 && dpkg-deb --extract ./*.deb .) && link "$1" "$folder/usr/bin/$1"
}

from_envtest() {
  echo "Installing kube-apiserver with setup-envtest into .tools" >&2
  link kube-apiserver "$(go tool -C "$root/tools/envtest" setup-envtest use "$kubernetes" --bin-dir "$tools/envtest" -p path)/kube-apiserver"
}

get() {
  case $1 in
  kube-apiserver) from_machine "$1" || from_conda "$1" "kubernetes-server=$kubernetes" || from_envtest ;;
  redis-server) from_machine "$1" || link "$1" "$(command -v valkey-server || true)" || from_conda "$1" redis-server ;;
  kube-controller-manager) beside "$1" kube-apiserver || from_machine "$1" || from_conda "$1" "kubernetes-server=$kubernetes" ;;
  valkey-server) from_machine "$1" || from_conda "$1" "$1" ;;
  # conda-forge's Prometheus has no promtool.
  prometheus | promtool) from_machine "$1" || beside "$1" prometheus || from_debian "$1" prometheus ;;
  helm) from_machine "$1" || from_conda "$1" kubernetes-helm ;;
  # Some installs of kubectl are only a wrapper, so the pinned one comes first.
  kubectl) from_conda "$1" "kubernetes-client=$kubernetes" || from_machine "$1" ;;
  # The linter's findings differ between versions, so the pinned one comes first.
  golangci-lint) from_conda "$1" golangci-lint=2.12 || from_machine "$1" ;;
  *) return 1 ;;
  esac
}

missing=()
for name in "$@"; do
  case $name in
  # conda-forge's etcd is 3.4, which cannot report a watch's progress.
  etcd) build etcd etcd go.etcd.io/etcd/server/v3 ;;
  # Debian's Alertmanager runs only once it is installed, and the modules after 0.31 lack their built web page.
  alertmanager) build alertmanager alertmanager github.com/prometheus/alertmanager/cmd/alertmanager ;;
  opa) build opa opa github.com/open-policy-agent/opa ;;
  *) [[ -x $tools/bin/$name ]] || get "$name" || missing+=("$name") ;;
  esac
done
if ((${#missing[@]})); then
  echo "Missing: ${missing[*]}. Put it on PATH with your package manager, or install micromamba, and try again." >&2
  exit 1
fi
