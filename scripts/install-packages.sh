#!/usr/bin/env bash
# Installs whichever of Tenon's build dependencies, and of the packages given, are missing.
# For Debian and Ubuntu. GCC 16 and CMake 4.4 must be on the path already.
set -euo pipefail

packages=(
  ninja-build ccache
  libprotobuf-dev protobuf-compiler libhwy-dev libfmt-dev libcli11-dev nlohmann-json3-dev
  libxxhash-dev libgtest-dev libgmock-dev libboost-context-dev
  "$@"
)

if ! command -v apt-get >/dev/null; then
  echo "This system has no apt-get. The build needs its equivalents of: ${packages[*]}" >&2
  exit 0
fi

missing=()
for package in "${packages[@]}"; do
  if [[ $(dpkg-query --show --showformat='${Status}\n' "$package" 2>&1) != *"ok installed"* ]]; then
    missing+=("$package")
  fi
done
if ((${#missing[@]} == 0)); then
  exit 0
fi

echo "Installing ${missing[*]}" >&2
as_root=()
if ((EUID != 0)); then
  as_root=(sudo)
fi
# A broken third-party source fails the update, but need not stop the installation.
"${as_root[@]}" apt-get update || true
"${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
  apt-get install --yes --no-install-recommends "${missing[@]}"
